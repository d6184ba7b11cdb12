// Numbers one owner's calls, so that an NFSv4.0 server runs each once (RFC 7530, section 9.1.7). A session's
// slots do that instead, and then the number stays 0.
#pragma once

#include "lib/nfs4/compound.hpp"
#include "lib/proto/stored.hpp"

namespace nfsrdma::nfs4 {

// A server answers the number that it saw last with that call's reply, and refuses one that is too high. So
// in doubt a call is counted, and taken back if the next is refused.
class Seqid {
public:
    // For a daemon that takes over, and cannot know whether a call was under way. Most were not, so the doubt
    // does not grow with each daemon for ever.
    static Seqid of(const stored::Seqid& kept) {
        constexpr uint32_t most_calls_lost = 8;
        Seqid seqid;
        seqid.sure_ = kept.sure;
        seqid.unsure_ = kept.unsure + (kept.unsure < most_calls_lost ? 1 : 0);
        return seqid;
    }
    stored::Seqid as_stored() const { return {sure_, unsure_}; }

    uint32_t next() const { return sure_ + unsure_; }
    bool is_sure() const { return unsure_ == 0; }
    // The two ends disagree beyond repair, and the owner is of no more use.
    bool is_lost() const { return is_lost_; }

    // For Compound::review. `stateid`, which may be null, is where the step took its own from.
    bool review(const Compound& compound, const Step& step, bool is_answered, StateId* stateid);

private:
    uint32_t sure_ = 0;
    uint32_t unsure_ = 0;
    bool is_lost_ = false;
};

} // namespace nfsrdma::nfs4
