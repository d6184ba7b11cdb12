// Ends everything that waits for a server once no data is unwritten and no work has moved for a while.
// Replies alone would not do as a sign: a server can say "not now" for ever.
#pragma once

#include "lib/api/handles.hpp"

namespace nfsrdma::api {

class DisconnectWatch {
public:
    DisconnectWatch(nfsrdma_client& client, io::TimePoint deadline);

    // How often any watch has looked. While that rises, a client is ending and its loop turns.
    static uint64_t heartbeats();

private:
    void check();

    nfsrdma_client& client_;
    Mount& mount_;
    io::Loop& loop_;
    io::TimePoint deadline_;
    io::TimePoint last_progress_;
    std::array<uint64_t, 5> standing_{};
    io::Timer timer_;
};

} // namespace nfsrdma::api
