// Makes up for a fault in fio's nfs engine.
//
// That engine waits for completions only while its queue is full. At the end of a job it looks once without
// waiting, frees its buffers and unmounts, with transfers still in flight: their data would land in freed
// memory, and they would go unverified. So for fio alone, nfs_service() finishes everything unless the queue
// is full.
#pragma once

#include <dlfcn.h>

namespace nfsrdma::libnfs {

class FioQueue {
public:
    // For each call of nfs_service(). The depth is the most that has been pending, once fio has several times
    // in a row come with that many and with events: a look that does not wait usually brings none.
    bool must_drain(int pending, int events) {
        if (!is_fio_) return false;
        if (pending < depth_) return true;
        if (pending > depth_ || events == 0) sightings_ = 0;
        depth_ = pending;
        if (sightings_ == enough_sightings) return false;
        ++sightings_;
        return true;
    }

private:
    static constexpr int enough_sightings = 8;

    // It exports its symbols for the sake of external engines.
    bool is_fio_ = dlsym(RTLD_DEFAULT, "fio_backend") != nullptr;
    int depth_ = 0;
    int sightings_ = 0;
};

} // namespace nfsrdma::libnfs
