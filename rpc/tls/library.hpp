// Shares OpenSSL with a host program, which may use it too, fork, or exit at any time.
#pragma once

#include <shared_mutex>

#include "rpc/io/intrusive.hpp"
#include "rpc/io/result.hpp"

namespace nfsrdma::tls {

template <auto release>
struct Releaser {
    void operator()(auto* object) const { release(object); }
};
template <class T, auto release>
using Owned = std::unique_ptr<T, Releaser<release>>;

// OpenSSL shuts down in an exit handler if the host program used it first. Sessions that are established go
// on after that, but there can be no new one.
bool has_shut_down();

// Held around whatever touches OpenSSL's global state, which records do not. A fork waits for it, or the
// child would inherit locks that nobody releases. So does the shutdown.
using LibraryLock = std::shared_lock<std::shared_mutex>;
Result<LibraryLock> lock_library();

// Once OpenSSL has shut down, its objects can only be left.
void free_unless_shut_down(auto&... owned) {
    const auto lock = lock_library();
    ((lock ? owned.reset() : (void)owned.release()), ...);
}

// Takes the errors of its lifetime off the thread's queue, where the host program would find them.
class ErrorScope : io::NonMovable {
public:
    ErrorScope();
    ~ErrorScope();
};

// The reason for the thread's latest error, in OpenSSL's words.
std::string last_reason();

} // namespace nfsrdma::tls
