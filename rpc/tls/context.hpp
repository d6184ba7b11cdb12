// What one thread's TLS connections to a server share, with credentials that follow their files.
#pragma once

#include <functional>
#include <thread>

#include "rpc/io/loop.hpp"
#include "rpc/tls/settings.hpp"

namespace nfsrdma::tls {

class Credentials;

// The RPC program that is asked for TLS.
struct Service {
    uint32_t program = 0;
    uint32_t version = 0;
};

class Context : io::NonMovable {
public:
    using Warn = std::function<void(const std::string&)>;

    // `settings` must name the server.
    Context(io::Loop& loop, Settings settings, Service service, Warn warn);
    ~Context();

    // Reads the files on a helper thread, and then posts `work`.
    void refresh(io::Work& work);
    // The latest that were sound, so that a rotation which is half done breaks nothing.
    const Result<std::shared_ptr<const Credentials>>& credentials() const { return credentials_; }
    const Settings& settings() const { return settings_; }
    Service service() const { return service_; }

private:
    struct Reading;

    Result<void> start_reading();
    void on_read();
    void note(const Result<std::shared_ptr<const Credentials>>& outcome);
    void release_waiting();

    io::Loop& loop_;
    const Settings settings_;
    const Service service_;
    Warn warn_;
    Result<std::shared_ptr<const Credentials>> credentials_;
    bool is_stale_ = false;
    std::shared_ptr<Reading> reading_;
    std::thread reader_;
    io::Watch watch_;
    io::Timer patience_;
    io::List<io::Work> waiting_;
};

} // namespace nfsrdma::tls
