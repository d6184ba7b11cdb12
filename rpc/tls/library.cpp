#include "rpc/tls/library.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>

#include <atomic>
#include <mutex>

namespace nfsrdma::tls {
namespace {

constinit std::atomic<bool> is_gone = false;

// Never destroyed, since files are still written after the destructors have run.
std::shared_mutex& users() {
    static auto* mutex = new std::shared_mutex;
    return *mutex;
}

void on_shutdown() {
    const std::scoped_lock lock(users());
    is_gone = true;
}

void guard_forks() {
    users();
    pthread_atfork([] { users().lock(); }, [] { users().unlock(); }, [] { std::construct_at(&users()); });
}

bool initialize() {
    const ErrorScope errors;
    return OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_LOAD_SSL_STRINGS, nullptr) == 1 &&
           OPENSSL_atexit(on_shutdown) == 1;
}

} // namespace

bool has_shut_down() {
    return is_gone;
}

Result<LibraryLock> lock_library() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, guard_forks);
    LibraryLock lock(users());
    static const bool is_initialized = initialize();
    if (is_initialized && !is_gone) return lock;
    return Error(Layer::transport, ESHUTDOWN,
                 "TLS cannot start, since OpenSSL has shut down or cannot be set up")
        .with_remedy("disconnect before the program exits, and check openssl.cnf");
}

ErrorScope::ErrorScope() {
    ERR_set_mark();
}

ErrorScope::~ErrorScope() {
    ERR_pop_to_mark();
}

std::string last_reason() {
    const char* reason = ERR_reason_error_string(ERR_peek_last_error());
    return reason != nullptr ? reason : "no reason is known";
}

} // namespace nfsrdma::tls
