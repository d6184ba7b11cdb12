// All of one superblock's unstable data, under one cap. It is committed under pressure, after a few seconds,
// and, if it was gathered, as soon as its writer pauses.
//
// Data that waits for a Kerberos ticket leaves the cap to other users. Its own user can add no more
// meanwhile.
#pragma once

#include <deque>

#include "lib/vfs/write_back.hpp"
#include "rpc/environment.hpp"

namespace nfsrdma::vfs {

class WriteBackSet : io::NonMovable {
public:
    WriteBackSet(rpc::Environment& environment, io::TaskGroup& background, size_t max_bytes, bool gathers);

    // How often data has been lost, and whether some of that has yet to be reported.
    uint64_t error_count() const { return error_count_; }
    bool has_unseen_errors() const { return !unseen_errors_.empty(); }
    size_t bytes_held() const;
    bool awaits_ticket() const { return !stalled_.empty(); }
    size_t cap() const { return budget_.capacity(); }
    void set_cap(size_t bytes) { budget_.resize(bytes); }

    // Flushes every file.
    io::Task<void> flush();
    // In the background.
    void sync_dirty_files();
    // What cannot be written at the next attempt is lost.
    void stop_waiting_for_tickets();

private:
    friend WriteBack;

    trace::Counters& counters() const { return environment_.tracer.counters(); }
    void publish_level() const { counters().unstable_bytes.set(bytes_held()); }
    void note_dirty(WriteBack& file);
    void start_sync(WriteBack& file);
    void sync_paused_files();
    void note_stalled(WriteBack& file, const Error& error);
    void sync_stalled_files();
    io::Task<void> catch_up(WriteBack& file, uint32_t uid);
    static io::Task<void> sync_unawaited(std::shared_ptr<WriteBack> file);

    rpc::Environment& environment_;
    io::TaskGroup& background_;
    const bool gathers_;
    io::Semaphore budget_;
    io::List<WriteBack, WriteBackSet> files_;
    io::List<WriteBack> dirty_; // with data that no sync has been started for
    std::vector<std::shared_ptr<WriteBack>> stalled_;
    bool waits_for_tickets_ = true;
    uint64_t error_count_ = 0;
    std::deque<std::shared_ptr<WriteBack>> unseen_errors_; // kept for whoever opens them next
    io::Timer timer_;
    io::Timer pause_timer_;
    io::Timer ticket_timer_;
};

} // namespace nfsrdma::vfs
