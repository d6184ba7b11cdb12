// An RPCSEC_GSS context: numbers and seals one user's calls on one path (RFC 2203, section 5.3).
//
// A server drops, in silence, a call whose number has fallen a whole window behind. It takes a connection's
// calls in order, so the answer to one shows that it has seen those before it, and a slow call holds up
// nothing. Only a call with bulk data is in danger for longer, while the server fetches that.
#pragma once

#include "rpc/auth/mechanism.hpp"
#include "rpc/auth/wire.hpp"
#include "rpc/call.hpp"

namespace nfsrdma::gss {

class Context : public std::enable_shared_from_this<Context>, io::NonMovable {
public:
    Context(io::Loop& loop, std::shared_ptr<Mechanism> mechanism, const InitResult& granted, Service service,
            io::TimePoint expiry);

    bool is_usable() const;
    bool was_refused() const { return was_refused_; }
    // After false, `on_room` is called when it is worth asking again.
    bool has_room();
    // It needs room. The seal keeps the context alive.
    std::unique_ptr<rpc::Seal> seal(const rpc::Call& call, Control control = Control::data);

    std::function<void()> on_room = [] {};

private:
    class Attempt;
    struct Unseen : io::ListHook<> {
        uint32_t sequence = 0;
        bool is_bulk = false;
        bool is_overtaken = false;
    };

    void note_answered(uint32_t sequence);
    void note_room();
    void presume_seen();

    io::Loop& loop_;
    const std::shared_ptr<Mechanism> mechanism_;
    const Handle handle_;
    const uint32_t window_;
    const Service service_;
    const io::TimePoint expiry_;
    uint32_t next_sequence_ = 1;
    bool was_refused_ = false;
    bool is_holding_ = false;
    io::List<Unseen> unseen_; // in order
    io::Timer patience_;
};

} // namespace nfsrdma::gss
