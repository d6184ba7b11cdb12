// Numbers one owner's calls, so that an NFSv4.0 server runs each once (RFC 7530, section 9.1.7). A session's
// slots do that instead, and then the number stays 0.
#pragma once

#include "lib/nfs4/compound.hpp"

namespace nfsrdma::nfs4 {

// A server answers the number that it saw last with that call's reply, and refuses one that is too high. So
// in doubt a call is counted, and taken back if the next is refused.
class Seqid {
public:
    // For a daemon that takes over, and cannot know whether a call with this number was under way.
    static Seqid from(uint32_t next) {
        Seqid seqid;
        seqid.sure_ = next - std::min(next, most_taken_back);
        seqid.unsure_ = next + 1 - seqid.sure_;
        return seqid;
    }

    uint32_t next() const { return sure_ + unsure_; }
    // The two ends disagree beyond repair, and the owner is of no more use.
    bool is_lost() const { return is_lost_; }

    // For Compound::review. `stateid`, which may be null, is where the step took its own from.
    bool review(const Compound& compound, const Step& step, bool is_answered, StateId* stateid);

private:
    static constexpr uint32_t most_taken_back = 4;

    uint32_t sure_ = 0;
    uint32_t unsure_ = 0;
    bool is_lost_ = false;
};

} // namespace nfsrdma::nfs4
