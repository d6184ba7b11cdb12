// One way to the server: a transport, and the states through which it connects and reconnects.
//
// The states and their transitions are those of Linux's RTRS:
//   CONNECTING      -> CONNECTED, CONNECTING_ERR
//   CONNECTED, CONNECTING_ERR, CLOSED -> RECONNECTING -> CONNECTING
//   any of those but CLOSED -> CLOSING -> CLOSED -> DEAD
#pragma once

#include "rpc/environment.hpp"
#include "rpc/retry_policy.hpp"
#include "rpc/transport.hpp"

namespace nfsrdma::rpc {

class Path final : Transport::Observer, io::NonMovable {
public:
    using State = trace::PathState;

    // Called from inside the transport, so under Transport::Observer's rules.
    class Owner : public CallObserver {
    public:
        virtual void on_path_up(Path& path) = 0;
        // Its calls have been reported lost. It tries again only when it is told to.
        virtual void on_path_down(Path& path, const Error& reason, bool was_connected) = 0;
        virtual std::vector<std::byte> on_callback(Path& path, io::ConstBytes message) = 0;

    protected:
        ~Owner() = default;
    };

    // What its probes have shown. Times are the loop's.
    struct Heartbeat {
        std::optional<io::TimePoint> probing_since; // while one is unanswered
        io::TimePoint last_probe_sent;              // of the latest that was answered
        io::Duration round_trip{};
        uint64_t replies_seen = 0;
        std::optional<io::TimePoint> silent_since; // with calls to answer
        // Since when another path has been known to work while this one was silent.
        std::optional<io::TimePoint> suspect_since;
    };

    Path(Environment& environment, std::unique_ptr<Transport> transport, const RetryPolicy& policy,
         Owner& owner);
    ~Path();

    void connect();
    // After its backoff, if it is waiting to.
    void reconnect();
    // Forgets its failures, and tries at once, even if it was closed.
    void revive();
    void disconnect(const Error& reason) { transport_->disconnect(reason); }
    // The same from inside the transport, where it can only be done later. It takes no call meanwhile.
    void condemn(const Error& reason);
    bool is_condemned() const { return condemned_.is_linked(); }
    // Disconnects, and stays away for `time`.
    void quarantine(const Error& reason, io::Duration time);
    // For good.
    void close(const Error& reason);

    void submit(Call& call);
    void withdraw(Call& call);
    bool replace(Call& call, Call& stand_in) { return transport_->replace(call, stand_in); }

    uint16_t number() const { return number_; }
    State state() const { return state_; }
    bool is_connected() const { return state_ == State::connected; }
    bool is_usable() const { return is_connected() && is_trusted; }
    uint64_t connections() const { return connections_; }
    size_t calls_held() const { return calls_held_; }
    uint64_t replies() const { return replies_; }
    const Transport& transport() const { return *transport_; }
    const std::string& peer() const { return peer_; }
    const Error& last_failure() const { return last_failure_; }
    trace::PathCounters& counters() const { return environment_.tracer.counters().paths.at(number_); }

    // Whether this connection is known to reach the right server. Both are reset with the connection.
    bool is_trusted = false;
    Heartbeat heartbeat;
    bool is_reported_down = false;

private:
    void on_connected() override;
    void on_disconnected(const Error& reason) override;
    void on_finished(Call& call, Result<void> outcome) override;
    void on_lost(Call& call, Loss loss) override;
    std::vector<std::byte> on_callback(io::ConstBytes message) override {
        return owner_.on_callback(*this, message);
    }

    void enter(State state);
    template <trace::Event event>
    void emit_state();
    void attempt_again();
    void on_connect_timeout();
    void on_condemned() { disconnect(Error(last_failure_)); }
    void count_calls_held(size_t count);

    Environment& environment_;
    std::unique_ptr<Transport> transport_;
    const RetryPolicy& policy_;
    Owner& owner_;
    std::string peer_;
    uint16_t number_;
    State state_ = State::unused;
    Error last_failure_{Layer::transport, ETIMEDOUT, "it is still connecting"};
    unsigned attempts_ = 0; // to reconnect, since it was last connected
    uint64_t connections_ = 0;
    uint64_t failed_reconnects_ = 0;
    size_t calls_held_ = 0;
    uint64_t replies_ = 0;
    io::Duration backoff_{};
    io::Timer reconnect_timer_;
    io::Timer connect_timer_;
    io::Work condemned_{io::Callback::to<&Path::on_condemned>(this)};
};

} // namespace nfsrdma::rpc
