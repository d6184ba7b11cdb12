#include "rpc/io/offload.hpp"

#include <pthread.h>

#include <csignal>
#include <system_error>

namespace nfsrdma::io {

Result<std::thread> start_thread(const char* name, std::function<void()> body) {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    Result<std::thread> thread = Error(Layer::system, ENOMEM);
    try {
        thread = std::thread(std::move(body));
        pthread_setname_np(thread->native_handle(), name);
    } catch (const std::exception&) {
        thread = Error::from_errno("cannot start a thread", EAGAIN);
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    return thread;
}

} // namespace nfsrdma::io
