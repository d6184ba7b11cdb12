// Shares a mount's large READs and WRITEs among its threads, and keeps their outposts in service.
#pragma once

#include <deque>

#include "lib/client/outpost.hpp"

namespace nfsrdma {

// stop() must end before it is destroyed, also after a failed start().
class Spreader final : public DataPath {
public:
    Spreader(rpc::Environment& home, Backend& backend);

    io::Task<void> start(const Lanes& lanes, const Options& options, const Servers& servers,
                         io::TimePoint deadline);
    io::Task<void> stop();
    void abort(const Error& reason);

    // Of the lane with this index. Any thread may call it once start() has ended.
    Outpost& outpost(size_t lane) { return members_[lane].outpost; }

    io::Task<ReadReply> read(OpenFile& file, uint64_t offset, io::Payload destination) override;
    io::Task<WriteReply> write(OpenFile& file, uint64_t offset, io::Payload source,
                               Stability stability) override;

private:
    struct Member {
        Member(Spreader& owner, Lane& lane)
            : spreader(owner), outpost(lane, owner.home_, io::Callback::to<&Member::on_offline>(this)) {}
        void on_offline() { spreader.start_restoring(*this); }

        Spreader& spreader;
        Outpost outpost;
        Admission admission;
        unsigned failures = 0; // in a row, to restore it
    };

    Outpost* least_busy();
    template <class Reply>
    io::Task<Reply> count_at_home(io::Task<Reply> call);
    io::Task<void> admit(Member& member, io::TimePoint deadline);
    void start_restoring(Member& member);
    io::Task<void> restore(Member& member);

    rpc::Environment& home_;
    Backend& backend_;
    std::deque<Member> members_;
    size_t calls_at_home_ = 0;
    io::Cancellation stopping_;
    io::TaskGroup restoring_;
};

} // namespace nfsrdma
