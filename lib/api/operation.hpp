// Makes a blocking function and its asynchronous twin from one coroutine.
//
// The coroutine's parameters say what becomes of the C arguments. A reference is a pointer that may not be
// NULL, and an open file stays open for as long. A std::string is copied, and the first names the subject of
// an error. Anything else is made from its argument.
#pragma once

#include "lib/api/handles.hpp"

namespace nfsrdma::api {

// Gives what the C function returns.
using Job = io::Task<uint64_t>;

enum class Needs : uint8_t { mount, nothing };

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
    Needs needs;
    const char* subject = nullptr;
    std::array<nfsrdma_file*, 2> files{};
};

// With a completion it returns at once.
Result<uint64_t> dispatch(const Invocation& invocation, Job job, const Completion* completion);

template <class Parameter, class Argument>
bool note(Invocation& invocation, Argument argument) {
    if constexpr (std::is_same_v<Parameter, nfsrdma_file&>) {
        invocation.files[invocation.files[0] == nullptr ? 0 : 1] = argument;
    } else if constexpr (std::is_same_v<Parameter, std::string>) {
        if (invocation.subject == nullptr) invocation.subject = argument;
    } else if constexpr (!std::is_reference_v<Parameter>) {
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

template <class Handle, class... Parameters, class... Arguments>
int64_t invoke(Needs needs, const Completion* completion, Job (*make_job)(Handle&, Parameters...),
               Handle* handle, Arguments... arguments) noexcept {
    try {
        nfsrdma_client* client = client_of(handle);
        if (const Result<void> usable = check_usable(client); !usable) return fail(usable.error());
        Invocation invocation{*client, needs};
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

template <class Returned = int, Needs needs = Needs::mount>
Returned block(auto make_job, auto... arguments) noexcept {
    return static_cast<Returned>(detail::invoke(needs, nullptr, make_job, arguments...));
}

template <Needs needs = Needs::mount>
int submit(const Completion& completion, auto make_job, auto... arguments) noexcept {
    return static_cast<int>(detail::invoke(needs, &completion, make_job, arguments...));
}

// For what is no operation, since it never waits, but must run on the loop. `body` gives the result.
int on_loop(nfsrdma_client* client, std::initializer_list<const void*> required,
            const std::function<Result<uint64_t>()>& body) noexcept;

} // namespace nfsrdma::api
