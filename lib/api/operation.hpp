// Makes a blocking function and its asynchronous twin from one coroutine.
//
// The coroutine's parameters say what becomes of the C arguments. A reference is a pointer that may not be
// NULL, and an open file stays open for as long. A std::string is copied, and the first names the subject of
// an error. Anything else is made from its argument.
#pragma once

#include "lib/api/handles.hpp"

namespace nfsrdma::api {

// A Job gives what the C function returns. After an Action, that is 0.
using Job = io::Task<uint64_t>;
using Action = io::Task<void>;

// As a parameter, it lets the coroutine run on a client that has no mount.
struct NeedsNoMount {};

struct Completion {
    nfsrdma_callback callback = nullptr;
    void* user_data = nullptr;
};

// For a job whose result is the number of its parts that failed, and which has a message for them.
inline Error partial_failure(const Error& first, int count) {
    return {first.layer(), -count, first.message()};
}

namespace detail {

struct Invocation {
    nfsrdma_client& client;
    ThreadState& thread;
    io::TimePoint deadline;
    bool needs_mount = true;
    const char* subject = nullptr;
    std::array<nfsrdma_file*, 2> files{};
};

// With a completion it returns at once.
Result<uint64_t> dispatch(const Invocation& invocation, Job job, const Completion* completion);
Result<uint64_t> dispatch(const Invocation& invocation, Action action, const Completion* completion);

template <class Parameter, class Argument>
bool note(Invocation& invocation, Argument argument) {
    if constexpr (std::is_same_v<Parameter, nfsrdma_file&>) {
        invocation.files[invocation.files[0] == nullptr ? 0 : 1] = argument;
    } else if constexpr (std::is_same_v<Parameter, std::string>) {
        if (invocation.subject == nullptr) invocation.subject = argument;
    } else if constexpr (!std::is_reference_v<Parameter>) {
        if (std::is_same_v<Parameter, NeedsNoMount>) invocation.needs_mount = false;
        return true;
    }
    if constexpr (std::is_pointer_v<Argument>) return argument != nullptr;
}

template <class Parameter, class Argument>
Parameter convert(Argument argument) {
    if constexpr (std::is_reference_v<Parameter>) {
        return *argument;
    } else {
        return static_cast<Parameter>(argument);
    }
}

template <class Made, class Handle, class... Parameters, class... Arguments>
int64_t invoke(const Completion* completion, Made (*make_job)(Handle&, Parameters...), Handle* handle,
               Arguments... arguments) noexcept {
    try {
        nfsrdma_client* client = client_of(handle);
        if (const Result<void> usable = check_usable(client); !usable) return fail(usable.error());
        Invocation invocation{*client, client->home(), deadline_for(*client)};
        if (!(note<Handle&>(invocation, handle) && ... && note<Parameters>(invocation, arguments)))
            return fail(null_argument());
        const Result<uint64_t> result =
            dispatch(invocation, make_job(*handle, convert<Parameters>(arguments)...), completion);
        return result ? static_cast<int64_t>(*result) : fail(result.error(), invocation.subject);
    } catch (const std::exception& error) {
        return fail(error);
    }
}

} // namespace detail

template <class Returned = int>
Returned block(auto make_job, auto... arguments) noexcept {
    return static_cast<Returned>(detail::invoke(nullptr, make_job, arguments...));
}

int submit(const Completion& completion, auto make_job, auto... arguments) noexcept {
    return static_cast<int>(detail::invoke(&completion, make_job, arguments...));
}

// For what is no operation, since it never waits, but must run on the loop. `body` gives the result.
int on_loop(nfsrdma_client* client, std::initializer_list<const void*> required,
            const std::function<Result<uint64_t>()>& body) noexcept;

} // namespace nfsrdma::api

#define NFSRDMA_WITH_COMPLETION(...) (__VA_ARGS__, nfsrdma_callback callback, void* user_data)
// Defines `name` and name_async. The rest are the coroutine and its arguments.
#define DEFINE_TWINS(Returned, name, parameters, ...)      \
    Returned name parameters {                             \
        return block<Returned>(__VA_ARGS__);               \
    }                                                      \
    int name##_async NFSRDMA_WITH_COMPLETION parameters {  \
        return submit({callback, user_data}, __VA_ARGS__); \
    }
