// An RPCSEC_GSS context: numbers and seals one user's calls on one path (RFC 2203, section 5.3).
//
// A server drops, in silence, a call whose number has fallen a whole window behind, and its threads take
// calls in any order. So no number is given out that is a window ahead of an unanswered one.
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
    io::TimePoint last_accepted() const { return last_accepted_; }
    void note_refused() { was_refused_ = true; }
    bool has_room() const {
        return unanswered_.empty() || next_sequence_ - unanswered_.front().sequence < window_;
    }
    // It needs room. The seal keeps the context alive.
    std::unique_ptr<rpc::Seal> seal(Control control = Control::data);

    // When it has room again.
    std::function<void()> on_room = [] {};

private:
    class Attempt;
    struct Unanswered : io::ListHook<> {
        uint32_t sequence = 0;
    };

    io::Loop& loop_;
    const std::shared_ptr<Mechanism> mechanism_;
    const Handle handle_;
    const uint32_t window_;
    const Service service_;
    const io::TimePoint expiry_;
    io::TimePoint last_accepted_ = loop_.now();
    uint32_t next_sequence_ = 1;
    bool was_refused_ = false;
    io::List<Unanswered> unanswered_; // in order
};

} // namespace nfsrdma::gss
