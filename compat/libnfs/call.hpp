// Runs one of libnfs's operations, which is written once, as a coroutine, for both of its forms.
//
// In the blocking form each step is a blocking call of libnfsrdma, so the coroutine never suspends and any
// thread may run one. In the asynchronous form each step is that call's twin, and nfs_service() resumes it.
#pragma once

#include <coroutine>
#include <memory>
#include <optional>
#include <utility>

#include "compat/libnfs/context.hpp"
#include "compat/libnfs/open_file.hpp"

namespace nfsrdma::libnfs {

// Who started an operation. A blocking one's callback only stores its output, and runs only on success.
struct Caller {
    nfs_context* context;
    nfs_cb callback;
    void* user_data;
    bool blocks;
};

struct Outcome {
    Outcome(int result, void* output = nullptr) : status(result), data(output) {}

    int status;
    void* data; // lasts for the callback, so it may be a local of the coroutine
};

class Call {
public:
    // Gives a count or a negative errno. Unless it may fail, a failure ends the operation instead.
    struct Step {
        bool await_ready() const { return !is_pending && (call->result_ >= 0 || call->may_fail_); }
        void await_suspend(std::coroutine_handle<>) const { is_pending ? call->detach() : call->abandon(); }
        int await_resume() const { return call->result_; }

        Call* call;
        bool is_pending;
    };

    explicit Call(const Caller& caller) : context(*caller.context), caller_(caller) {}

    bool blocks() const { return caller_.blocks; }
    nfsrdma_client* client() const { return context.client; }
    int refuse(int code, const char* message) const { return context.fail(-code, message); }

    Step must(auto function, auto twin, auto... arguments) {
        return step(false, function, twin, arguments...);
    }
    Step attempt(auto function, auto twin, auto... arguments) {
        return step(true, function, twin, arguments...);
    }

    // For the coroutine and its awaiters. The frame owns the call, which is gone once this has ended it.
    int run(std::coroutine_handle<> coroutine);
    void detach() { early_status_ = nullptr; }
    void resume() const { coroutine_.resume(); }
    void end(Outcome outcome);

    nfs_context& context;

private:
    Step step(bool may_fail, auto function, auto twin, auto... arguments) {
        may_fail_ = may_fail;
        result_ = context.check(blocks() ? function(arguments...) : twin(arguments..., on_step, this));
        return {this, !blocks() && result_ == 0};
    }

    static void on_step(int64_t result, void* call);
    void abandon();

    Caller caller_;
    std::coroutine_handle<> coroutine_;
    int* early_status_ = nullptr; // for the starter, until the first suspension
    int result_ = 0;
    bool may_fail_ = false;
};

struct Job {
    struct promise_type {
        Job get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_always initial_suspend() const noexcept { return {}; }
        std::suspend_never final_suspend() const noexcept { return {}; }
        void return_value(Outcome outcome) const { call->end(outcome); }
        void unhandled_exception() const { call->end(call->refuse(ENOMEM, "out of memory")); }

        std::unique_ptr<Call> call;
    };

    std::coroutine_handle<promise_type> coroutine;
};

inline Caller asynchronous(nfs_context* nfs, nfs_cb callback, void* user_data) {
    return {nfs, callback, user_data, false};
}

inline Caller blocking(nfs_context* nfs) {
    return {nfs, [](int, nfs_context*, void*, void*) {}, nullptr, true};
}

// A handle is itself the callback's data; anything else is pointed to.
template <class Output>
Caller blocking(nfs_context* nfs, Output* output) {
    const nfs_cb store = [](int, nfs_context*, void* data, void* place) {
        if constexpr (std::is_pointer_v<Output>) {
            *static_cast<Output*>(place) = static_cast<Output>(data);
        } else {
            *static_cast<Output*>(place) = *static_cast<Output*>(data);
        }
    };
    return {nfs, output != nullptr ? store : nullptr, output, true};
}

int check_caller(const Caller& caller);
int check_path(nfs_context& nfs, const char* path);
int check_file(nfs_context& nfs, const nfsfh* file);

// The edge of every operation, which lets no exception out.
int launch(const Caller& caller, auto check, auto make_job) noexcept {
    if (const int status = check_caller(caller); status < 0) return status;
    try {
        if (const int status = check(); status < 0) return status;
        auto call = std::make_unique<Call>(caller);
        const Job job = make_job(*call);
        return (job.coroutine.promise().call = std::move(call))->run(job.coroutine);
    } catch (const std::exception&) {
        return caller.context->fail(-ENOMEM, "out of memory");
    }
}

// What pointers among the arguments point to lasts only until the operation's first step.
int start(const Caller& caller, auto operation, auto... arguments) {
    return launch(caller, [] { return 0; }, [&](Call& call) { return operation(call, arguments...); });
}

int start_at(const Caller& caller, auto operation, const char* path, auto... arguments) {
    return launch(
        caller, [&] { return check_path(*caller.context, path); },
        [&](Call& call) { return operation(call, call.context.absolute(path), arguments...); });
}

int start_on(const Caller& caller, auto operation, nfsfh* file, auto... arguments) {
    return launch(
        caller, [&] { return check_file(*caller.context, file); },
        [&](Call& call) { return operation(call, file->shared_from_this(), arguments...); });
}

// An operation that is one call of libnfsrdma.
template <auto function, auto twin, class... Arguments>
Job at_path(Call& call, std::string path, Arguments... arguments) {
    co_await call.must(function, twin, call.client(), path.c_str(), arguments...);
    co_return 0;
}

template <auto function, auto twin, class... Arguments>
Job on_file(Call& call, std::shared_ptr<nfsfh> file, Arguments... arguments) {
    Turn turn(call, *file);
    co_await turn.wait();
    co_await call.must(function, twin, file->handle, arguments...);
    co_return 0;
}

// For the operations that the two sonames spell in different ways.
Job open_file(Call& call, std::string path, int flags, int mode);
Job create_file(Call& call, std::string path, int flags, int mode);
// With an offset, the position is left alone.
using Offset = std::optional<uint64_t>;
inline constexpr Offset at_position;
// With no memory, the callback gets the data in a buffer of the context's.
Job read_in_turn(Call& call, std::shared_ptr<nfsfh> file, void* bytes, uint64_t count, Offset offset);
Job write_in_turn(Call& call, std::shared_ptr<nfsfh> file, const void* bytes, uint64_t count, Offset offset);

} // namespace nfsrdma::libnfs

#define TWINS(name) nfsrdma_##name, nfsrdma_##name##_async

// Both forms of an operation: its name, its own parameters in parentheses, a starter and that one's
// arguments.
#define UNWRAP(...) __VA_ARGS__
#define DEFINE_ASYNCHRONOUS(name, parameters, starter, ...)                                   \
    int name##_async(nfs_context* nfs, UNWRAP parameters, nfs_cb callback, void* user_data) { \
        return starter(asynchronous(nfs, callback, user_data), __VA_ARGS__);                  \
    }
#define DEFINE_TWINS(name, parameters, starter, ...) \
    int name(nfs_context* nfs, UNWRAP parameters) {  \
        return starter(blocking(nfs), __VA_ARGS__);  \
    }                                                \
    DEFINE_ASYNCHRONOUS(name, parameters, starter, __VA_ARGS__)
#define DEFINE_TWINS_GIVING(Output, name, parameters, starter, ...) \
    int name(nfs_context* nfs, UNWRAP parameters, Output* output) { \
        return starter(blocking(nfs, output), __VA_ARGS__);         \
    }                                                               \
    DEFINE_ASYNCHRONOUS(name, parameters, starter, __VA_ARGS__)
