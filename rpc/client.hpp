// Sees calls through to their end, over any number of paths. client.cpp follows a call's life,
// routing.cpp chooses and restores paths, and watchdog.cpp finds the calls and paths that are silent.
//
// Invariants:
//  1. A call is in at most one transport, and ends only when none holds it.
//  2. Nothing is sent twice on one connection.
//  3. A call that must not run twice, and may have run, goes again only where the server's duplicate
//     request cache will find it.
//  4. Among several paths, only a trusted one carries a call that was not made for it.
#pragma once

#include <list>

#include "rpc/authenticator.hpp"
#include "rpc/callback.hpp"
#include "rpc/exchange.hpp"
#include "rpc/path.hpp"

namespace nfsrdma::rpc {

class Client final : Path::Owner, io::NonMovable {
public:
    Client(Environment& environment, std::unique_ptr<Transport> transport, RetryPolicy policy);
    Client(Environment& environment, std::vector<std::unique_ptr<Transport>> transports, RetryPolicy policy);
    ~Client();

    // Makes one attempt on each path, and trusts the first that is up. From then on a lone path is
    // restored whenever a call needs it, and one of several always.
    io::Task<void> connect();
    Exchange call(Call& call) { return {*this, call}; }
    // For a server that says "not now". Waits longer at each `round`, and fails when a soft mount's
    // or the caller's patience ends.
    io::Task<void> pause(Caller caller, unsigned round);
    // Fails every call, now and later.
    void close(const Error& reason);

    // After close(), its reason.
    Result<void> check_open() const { return closed_ ? Result<void>(*closed_) : Result<void>(); }
    Environment& environment() const { return environment_; }

    // Of the path on which the client first connected.
    const Transport& transport() const { return first_path_->transport(); }
    // One line for people.
    std::string describe() const;

    bool has_several_paths() const { return paths_.size() > 1; }
    bool has_usable_path() const;
    std::list<Path>& paths() { return paths_; }
    void trust(Path& path);
    void distrust_all_but(const Path* kept);
    void revive_paths();
    // Asks Call::may_be_sent and the authenticator again.
    void reconsider_held_calls() { environment_.loop.post(route_waiting_); }

    AuthFlavor flavor() const { return authenticator != nullptr ? authenticator->flavor() : AuthFlavor::sys; }
    bool uses_kerberos() const { return is_kerberos(flavor()); }

    // Null if each call presents its credential as it is.
    Authenticator* authenticator = nullptr;
    // Neither may make a call itself: they run inside the transport.
    CallbackService* callbacks = nullptr;
    std::function<void()> on_connection_lost; // or closed
    // Notified when a path's state or trust changes, and on close().
    io::Condition paths_changed;

private:
    friend Exchange;

    // client.cpp
    void on_finished(Call& call, Result<void> outcome) override;
    void on_lost(Call& call, Loss loss) override;
    std::vector<std::byte> on_callback(Path& path, io::ConstBytes message) override;
    bool reseal(Exchange& exchange, Result<void>& outcome);
    void begin(Exchange& exchange);
    void finish(Exchange& exchange, Result<void> outcome);
    void account(Exchange& exchange, const Result<void>& outcome);
    void abandon(Exchange& exchange, const Error& reason, bool may_disconnect);
    bool leave_to_stand_in(Exchange& exchange);

    // routing.cpp
    void on_path_up(Path& path) override;
    void on_path_down(Path& path, const Error& reason, bool was_connected) override;
    std::optional<Error> why_not_again(Exchange& exchange, const Error& reason);
    static bool may_carry(const Path& path, const Exchange& exchange);
    Path* choose_path(const Exchange& exchange);
    bool authenticate(Exchange& exchange, Path& path);
    void route(Exchange& exchange);
    void route_waiting();
    void restore_paths();
    void report_path_down(Path& path, const Error& reason);
    void report_outage(const Path& path, const std::string& cause);

    // watchdog.cpp
    void start_sweeping();
    void sweep();
    void check_timeouts(io::TimePoint now);
    bool publish_waits();
    void republish_waits() { publish_waits(); }
    void check_heartbeats(io::TimePoint now);
    void probe(Path& path, io::TimePoint now);
    void on_probe_answered(Path& path);
    void inject_disconnect();

    Environment& environment_;
    RetryPolicy policy_;
    std::list<Path> paths_;
    const Path* first_path_ = nullptr;
    std::list<Path>::iterator next_path_;
    bool is_starting_ = false;
    std::optional<Error> closed_;
    io::List<Exchange, Client> exchanges_; // every unfinished call, oldest first
    uint32_t next_xid_;
    uint32_t next_task_ = 0;
    uint64_t replies_ = 0; // to callers, on any path
    uint64_t replies_at_last_sweep_ = 0;
    Procedure null_procedure_{.name = "PROBE"}; // of the program that was called first
    Credential no_credential_{AuthFlavor::none, {}};
    unsigned duplicates_dropped_ = 0; // in a row
    bool in_outage_ = false;
    io::Work route_waiting_;
    io::Work inject_disconnect_;
    io::Work republish_waits_{io::Callback::to<&Client::republish_waits>(this)};
    std::optional<io::TimePoint> waits_seen_; // by the last sweep, if it saw any
    io::Timer sweep_timer_;
};

} // namespace nfsrdma::rpc
