// How nfsrdma.hpp makes an operation of a C function and its twin. Not for programs. SPDX-License-Identifier:
// MIT
#pragma once

#include <nfsrdma/values.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <coroutine>
#include <exception>
#include <memory>
#include <mutex>
#include <stop_token>
#include <tuple>

// clang-format off: most of what follows is tables, with a function to a line.
namespace nfsrdma::inline v1::detail {

inline Error error_of(int64_t outcome) { return {static_cast<int>(-outcome), nfsrdma_error()}; }

template <class T = void>
Result<T> check(int64_t outcome) {
    if (outcome < 0) return error_of(outcome);
    if constexpr (std::is_void_v<T>) return std::monostate();
    else return static_cast<T>(outcome);
}

inline int to_int(int64_t number) { return static_cast<int>(std::clamp<int64_t>(number, INT_MIN, INT_MAX)); }

struct RawClient {
    ~RawClient() { if (raw != nullptr) nfsrdma_disconnect(raw); }

    nfsrdma_client* raw = nullptr;
    std::mutex mutex;
    Result<> unreported; // the first failure of a close that had no caller
};
using SharedClient = std::shared_ptr<RawClient>;

template <class Raw, int (*Close)(Raw*)>
struct Opened {
    Opened(SharedClient owner, Raw* opened) : parent(std::move(owner)), raw(opened) {}
    ~Opened() {
        if (raw == nullptr) return;
        Result<> closed = check(Close(raw));
        const std::lock_guard lock(parent->mutex);
        if (parent->unreported) parent->unreported = std::move(closed);
    }

    SharedClient parent;
    std::atomic<Raw*> raw;
};
using OpenedFile = Opened<nfsrdma_file, nfsrdma_close>;
using OpenedDir = Opened<nfsrdma_dir, nfsrdma_closedir>;

// Two kinds of argument: a file that the call frees, and the place for a result, which comes last.
struct Closing : std::shared_ptr<OpenedFile> {};
template <class Raw>
struct Out { Raw raw{}; };

template <class Holder>
auto* native(const std::shared_ptr<Holder>& holder) { return holder ? +holder->raw : nullptr; }

// C would cut a name short at a NUL, and so act on another file.
inline bool has_nul(const std::string& text) { return text.find('\0') != std::string::npos; }
bool has_nul(const auto&) { return false; }
inline Error nul_error() { return {EINVAL, "a name contains a NUL character"}; }

// What C takes for each argument that an operation keeps.
auto lower(auto& plain) { return std::tuple(plain); }
template <class Holder>
auto lower(std::shared_ptr<Holder>& holder) { return std::tuple(native(holder)); }
template <class Element>
auto lower(std::span<Element>& span) { return std::tuple(span.data(), span.size()); }
template <class Raw>
auto lower(Out<Raw>& out) { return std::tuple(&out.raw); }
inline auto lower(Out<Lock>& out) { return std::tuple(&out.raw.type, &out.raw.offset, &out.raw.length); }
inline auto lower(Closing& file) { return std::tuple(file ? file->raw.exchange(nullptr) : nullptr); }
inline auto lower(std::string& text) { return std::tuple(text.c_str()); }
inline auto lower(std::array<Time, 2>& times) { return std::tuple(times.data()); }
inline auto lower(Vectors& vectors) { return std::tuple(vectors.data(), to_int(std::ssize(vectors))); }

// What a result from C becomes.
auto lift(const auto& plain, const SharedClient&) { return plain; }
inline auto lift(nfsrdma_file* raw, const SharedClient& owner) { return std::make_shared<OpenedFile>(owner, raw); }
inline auto lift(nfsrdma_dir* raw, const SharedClient& owner) { return std::make_shared<OpenedDir>(owner, raw); }
inline std::optional<Entry> lift(const nfsrdma_dirent* raw, const SharedClient&) {
    if (raw == nullptr) return {};
    return Entry{raw->name, raw->fileid, raw->attributes ? std::optional(*raw->attributes) : std::nullopt};
}
inline std::vector<Export> lift(nfsrdma_export* raw, const SharedClient&) {
    const std::unique_ptr<nfsrdma_export, void (*)(nfsrdma_export*)> list(raw, nfsrdma_free_exports);
    std::vector<Export> exports;
    for (const nfsrdma_export* each = raw; each != nullptr; each = each->next) {
        exports.push_back({each->path, {}});
        for (const auto* name = each->clients; *name != nullptr; ++name) exports.back().clients.emplace_back(*name);
    }
    return exports;
}

// One use of a C function or its twin, with the arguments. The first of them is the handle.
template <class T, auto Blocking, auto Twin, class... Arguments>
struct Call {
    using Outcome = Result<T>;
    static constexpr bool closes = (std::is_same_v<Arguments, Closing> || ...);

    bool is_valid() const {
        return std::apply([](auto&... each) { return !(detail::has_nul(each) || ...); }, arguments);
    }
    auto lowered() {
        return std::apply([](auto&... each) { return std::tuple_cat(detail::lower(each)...); }, arguments);
    }
    const SharedClient& parent() const {
        if constexpr (requires { std::get<0>(arguments)->parent; }) return std::get<0>(arguments)->parent;
        else return std::get<0>(arguments);
    }

    Outcome block() { return is_valid() ? finish(std::apply(Blocking, lowered())) : nul_error(); }
    Result<> start(nfsrdma_callback callback, void* user_data) {
        if (!is_valid()) return nul_error();
        return check(std::apply(Twin, std::tuple_cat(lowered(), std::tuple(callback, user_data))));
    }
    Outcome finish(int64_t outcome) {
        if constexpr (std::is_void_v<T> || std::is_integral_v<T>) return check<T>(outcome);
        else if (outcome < 0) return error_of(outcome);
        else return T(detail::lift(std::get<sizeof...(Arguments) - 1>(arguments).raw, parent()));
    }

    std::tuple<Arguments...> arguments;
};

// Lives in the coroutine's frame, so waiting allocates nothing.
template <class Call>
class [[nodiscard]] Awaiter {
public:
    Awaiter(Call call, std::stop_token token) : call_(std::move(call)), token_(std::move(token)) {}
    // Some coroutine types move what they await, before it starts.
    Awaiter(Awaiter&& other) noexcept : call_(std::move(other.call_)), token_(std::move(other.token_)) {}
    // The library would go on to write into a frame that is gone.
    ~Awaiter() { if (waiter_) std::terminate(); }

    bool await_ready() {
        // A close starts all the same, since the file's destructor would block.
        if (!Call::closes && token_.stop_requested()) outcome_ = Error{ECANCELED, "the operation was cancelled"};
        return outcome_.has_value();
    }

    bool await_suspend(std::coroutine_handle<> waiter) {
        // Another thread may be in service(), and must not resume the coroutine before this is done.
        const std::lock_guard lock(starting_);
        if (Result<> started = call_.start(on_completion, this); !started) {
            outcome_ = started.error();
            return false;
        }
        waiter_ = waiter;
        if (token_.stop_possible()) on_stop_.emplace(token_, Cancel{call_.parent()->raw, this});
        return true;
    }

    typename Call::Outcome await_resume() { return std::move(*outcome_); }

private:
    struct Cancel {
        nfsrdma_client* client;
        const void* user_data;
        void operator()() const noexcept { nfsrdma_cancel(client, user_data); }
    };

    static void on_completion(int64_t outcome, void* user_data) noexcept {
        Awaiter& self = *static_cast<Awaiter*>(user_data);
        std::unique_lock lock(self.starting_);
        self.outcome_.emplace(self.call_.finish(outcome));
        // This waits for a cancellation in progress, which could hit the next operation at this address.
        self.on_stop_.reset();
        lock.unlock();
        std::exchange(self.waiter_, nullptr).resume();
    }

    Call call_;
    std::stop_token token_;
    std::mutex starting_;
    std::coroutine_handle<> waiter_;
    std::optional<std::stop_callback<Cancel>> on_stop_;
    std::optional<typename Call::Outcome> outcome_;
};

template <class Call>
class [[nodiscard]] Operation {
public:
    explicit Operation(Call call) : call_(std::move(call)) {}
    Operation(Operation&&) noexcept = default;

    typename Call::Outcome wait() { return Call(std::move(call_)).block(); }
    Awaiter<Call> operator co_await() { return cancel_on({}); }
    Awaiter<Call> cancel_on(std::stop_token token) { return {std::move(call_), std::move(token)}; }

private:
    Call call_;
};

template <class T, auto Blocking, auto Twin, class... Arguments>
auto operation(Arguments... arguments) {
    return Operation(Call<T, Blocking, Twin, Arguments...>{{std::move(arguments)...}});
}

template <class Holder>
class Handle {
public:
    Handle() = default;
    explicit Handle(std::shared_ptr<Holder> holder) : holder_(std::move(holder)) {}

    explicit operator bool() const noexcept { return holder_ != nullptr; }
    // For the C functions. This object still owns it.
    auto* native() const noexcept { return detail::native(holder_); }

protected:
    std::shared_ptr<Holder> holder_;
};

struct MoveOnly {
    MoveOnly() = default;
    MoveOnly(MoveOnly&&) = default;
    MoveOnly& operator=(MoveOnly&&) = default;
};

} // namespace nfsrdma::inline v1::detail
