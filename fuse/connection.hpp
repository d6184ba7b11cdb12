// One connection to the kernel, as Linux's fuse_conn: it turns requests into calls of lib/vfs. Who reads the
// requests, and where the replies go, is not its concern.
#pragma once

#include "fuse/backlog.hpp"
#include "fuse/credentials.hpp"
#include "fuse/handles.hpp"
#include "fuse/handshake.hpp"
#include "fuse/introductions.hpp"
#include "fuse/lost_requests.hpp"
#include "fuse/stale_retries.hpp"
#include "lib/io/worker.hpp"

namespace nfsrdma::fuse {

class Request;

bool serves_all_users(const Options& options);

// close() must end before it is destroyed.
class Connection : io::NonMovable {
public:
    // `own` is the credential of whoever mounts.
    Connection(vfs::Superblock& served, const Options& asked, rpc::SharedCredential own,
               vfs::KernelCache& kernel, Processes& callers);
    ~Connection();

    static Connection& of(fuse_req_t request) {
        return *static_cast<Connection*>(fuse_req_userdata(request));
    }

    // Makes libfuse's session, and mounts nothing.
    Result<void> create_session();
    fuse_session* session() const { return session_; }
    // In place of fuse_session_mount(). `send` is as writev(2) on the descriptor, which the session closes.
    // Other threads call it for notifications, and for the replies of `workers`.
    using Send = std::function<ssize_t(std::span<const iovec>)>;
    Result<void> send_through(int descriptor, Send send);
    // `request` lies in `buffer`, which a WRITE takes.
    void dispatch(io::Buffer& buffer, io::Bytes request);
    // Once no more requests can come: ends those in progress, and closes every file.
    io::Task<void> close();

    void set_synchronous(bool is_synchronous);

    // takeover.cpp. These are for the daemon that leaves. The first makes the requests that wait for a lock
    // join the backlog, and the last must be followed by a takeover or by serve_backlog().
    void hold_locks();
    void hold_everything() { backlog_.intake = Backlog::Intake::everything; }
    bool is_locking() const;
    bool is_idle() const { return active_.empty() && superblock.background.running() == 0; }
    uint64_t requests_ended() const { return requests_ended_; }
    // For when a request in progress may be waiting, by way of the kernel, for one that is held.
    void serve_backlog_but_locks();
    void complete_ledger();
    // In place of the kernel's INIT, once there is a way to reply. Nothing is served until the second.
    Result<void> take_over(Takeover& takeover);
    void serve_backlog();
    // Between those two. The kernel does not repeat a close that has failed, so this gives up what each was
    // to.
    io::Task<void> finish_closes(std::span<const RequestStart> failed);

    // background.cpp. After a drop of its pages: until the WRITEs of a file's mappings have been answered.
    io::Task<void> await_mapped_pages(const Inode& inode);
    // Until the opens of a file that programs have closed are released.
    io::Task<void> await_releases(const Request& request, const Inode& inode);

    // Each in turn, to copy a large reply. Null for the caller's own thread.
    Worker* next_worker();
    void forget(fuse_ino_t id, uint64_t lookups);

    vfs::Superblock& superblock;
    const Options& options;
    Processes& processes;
    std::span<const std::unique_ptr<Worker>> workers;
    Handshake handshake;
    // Whether a caller can be somewhere that it may not be. With one user, that takes a refusal that was put
    // off.
    bool checks_ways = false;

    // Where a user's Kerberos tickets were last found, if not in the usual places.
    std::function<std::string(uint32_t uid)> ticket_cache_of = [](uint32_t) { return ""; };

    // Ends once the requests that the kernel has handed over so far have been dispatched.
    std::function<io::Task<void>()> read_what_was_sent = []() -> io::Task<void> { co_return {}; };

    Nodes nodes;
    Credentials credentials;
    StaleRetries retries;
    Handles<OpenHandle> open_files;
    Handles<Listing> listings;
    io::Semaphore read_budget;
    io::Condition closed_a_file;
    size_t writes_awaiting_pages = 0;

    // Of the request that is being dispatched.
    io::Buffer* incoming = nullptr;
    io::Slice reply_room; // from which the kernel will take the reply, if that is fixed
    struct Heading {
        uint32_t opcode = 0;
        uint64_t node = 0;
        uint64_t unique = 0;
        bool is_from_mapping = false;
    } heading;
    io::ConstBytes whole_request;

private:
    friend Request;
    void serve(io::Buffer& buffer, io::Bytes request);
    void serve_copy(io::ConstBytes request);
    void shake_hands(io::Bytes request);
    void accept_offer(io::ConstBytes offer);
    void update_ledger();
    // Empty if the kernel can send the request again.
    stored::Record record_unanswered(io::ConstBytes request) const;
    // background.cpp
    template <class Predicate>
    io::Task<void> await_requests(const Inode& inode, Predicate is_awaited);
    io::Task<void> await_background_queue();
    // takeover.cpp
    void take_back(io::ConstBytes request, stored::Record unanswered);
    io::Task<void> release(uint64_t key);
    Result<void> inherit_kernel(const rpc::Heritage& heritage);
    Result<void> inherit_files(Takeover& takeover);
    Result<void> inherit_listings(const rpc::Heritage& heritage);
    void release_killed_callers();
    void return_memory();

    fuse_session* session_ = nullptr;
    Send send_;
    std::string offer_;
    stored::Record record_;
    Backlog backlog_;
    uint64_t requests_begun_ = 0;
    uint64_t requests_ended_ = 0;
    uint64_t pages_and_releases_ = 0; // of those begun
    io::List<Request> active_;
    std::vector<const Request*> orphans_;
    io::Condition request_ended_;
    io::Timer watch_timer_;
    Introductions introductions_;
    std::string last_logged_;
    size_t worker_turn_ = 0;
    size_t forgotten_ = 0;
    io::Timer trim_timer_;
};

// What libfuse last complained of. It reports through one global function, with no argument of ours.
std::string& libfuse_complaint();

} // namespace nfsrdma::fuse
