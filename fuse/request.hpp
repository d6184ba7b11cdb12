// A request from the kernel, which gets exactly one reply, and the coroutine that serves it.
#pragma once

#include <boost/container/static_vector.hpp>

#include "fuse/connection.hpp"

namespace nfsrdma::fuse {

// What becomes of a request whose caller is being killed. Such a caller gets its reply at once.
enum class Kind : uint8_t {
    // Its calls are withdrawn, or left behind.
    query,
    // What was not sent is withdrawn, and nothing is sent again. Until the rest is answered, the request is
    // an orphan, and later ones for its inodes wait: the kernel no longer orders them.
    change,
    // It runs to its end, or the server would keep what the caller held.
    state,
};

class Request : public io::ListHook<>, io::NonMovable {
public:
    Request(fuse_req_t request, Kind kind);
    ~Request();

    // The same if the kernel sends it again.
    uint64_t number() const { return heading_.unique & ~resent_bit; }
    const rpc::SharedCredential& credential();
    // The one in which its caller waits, if that can be read.
    io::Task<const SystemCall*> system_call();
    Caller caller() { return {credential().get()}; }

    // For a handler that finds that it changes more than its arguments show. Null is ignored.
    io::Task<void> will_change(InodeRef other);
    Result<void> will_change_arguments() {
        kind_ = Kind::change;
        return check_may_run();
    }
    // Fails for an inode that a takeover has left behind, and for a change that a daemon may have begun
    // before it crashed.
    Result<void> check_may_run() {
        if (!names_lost_inode_ && (heading_.unique & resent_bit) == 0) return {};
        return check_after_takeover();
    }
    // The reply frees that room for another request, so it must wait until the server cannot write there.
    void will_fill_reply_room() { fills_reply_room_ = true; }

    // Whether a handler must wait for admit(), which finds the caller's groups, fetches what a former daemon
    // knew of the inodes, checks the way to them and awaits orphans.
    bool needs_admission() const {
        return !connection.orphans_.empty() || needs_way_checked() || needs_groups_listed() ||
               lacks_attributes();
    }
    io::Task<void> admit();
    // The kernel releases a file once each request for it has a reply, but a killed caller's flush or lock
    // goes on after that.
    io::Task<void> await_flushes_and_locks(const OpenHandle& file);
    io::Cancellation* cancellation() { return kind_ == Kind::state ? nullptr : &cancellation_; }

    // A dying process closes its files after its signal was delivered, so no interrupt comes for that.
    void watch_caller();
    bool may_be_dying() const;
    bool is_answered() const { return request_ == nullptr; }
    // Called once, on any signal to the caller. It must not reply.
    void on_interrupt(std::function<void()> handler);

    // `send` is one of libfuse's fuse_reply functions. False if the caller has gone, and then
    // whatever the reply would have handed over must be undone.
    template <class Send, class... Arguments>
    bool reply(Send send, Arguments... arguments) {
        if (request_ == nullptr) return false;
        if (started_ns_ != 0) trace_reply(send, arguments...);
        return send(std::exchange(request_, nullptr), arguments...) == 0;
    }
    void note_argument(const auto& /*argument*/) {}
    void note_argument(const InodeRef& named) {
        if (named) inodes_.push_back(named);
        names_lost_inode_ = names_lost_inode_ || !named;
    }
    void note_argument(const FileRef& handle) { is_by_path_ = is_by_path_ && !handle; }
    void note_argument(const fuse_file_info& info) { file_ = connection.open_files.named_in(info).get(); }
    void note_argument(const ListingRef& /*listing*/) { is_by_path_ = false; }
    // The trace shows the first name among a request's arguments.
    void note_argument(const std::string& name) {
        if (started_ns_ != 0 && name_.empty()) name_ = name;
    }
    // The worker copies the data to the kernel.
    io::Task<void> reply_through(Worker& worker, std::span<const char> data);
    // As reply(), for a whole struct of the kernel's.
    bool reply_with(const auto& answer) {
        const auto send = [&answer](fuse_req_t raw) {
            return fuse_reply_buf(raw, reinterpret_cast<const char*>(&answer), sizeof answer);
        };
        return reply(send);
    }
    void reply_entry(const vfs::Named& named);
    // Replies with the outcome alone, unless there has been a reply.
    void finish(const Result<void>& outcome);

    Connection& connection;
    const Sender sender;
    const mode_t umask; // of a request that creates something

private:
    friend Connection;
    bool needs_way_checked() const;
    bool needs_groups_listed() const { return is_by_path_ && connection.credentials.needs_listing(sender); }
    bool lacks_attributes() const {
        return is_by_path_ && heading_.opcode != FUSE_GETATTR &&
               !std::ranges::all_of(inodes_, [](const InodeRef& each) { return each->has_attributes(); });
    }
    Result<void> check_after_takeover();
    io::Task<void> await_orphans();
    // For a hand-over: if it waits for a lock, it ends with no reply and joins the backlog.
    void hand_back();
    void check_caller();
    void interrupt();
    bool is_stranded();
    void abandon(int code = EINTR);
    void trace_reply(auto /*send*/, auto... /*arguments*/) { trace_done(0, 0); }
    void trace_reply(int (*)(fuse_req_t, int), int code) { trace_done(code, 0); }
    void trace_reply(int (*)(fuse_req_t, size_t), size_t count) { trace_done(0, count); }
    void trace_reply(int (*)(fuse_req_t, const char*, size_t), const char* /*data*/, size_t count) {
        trace_done(0, count);
    }
    // An entry with no inode says that the name does not exist.
    void trace_reply(int (*)(fuse_req_t, const fuse_entry_param*), const fuse_entry_param* entry) {
        trace_done(entry->ino == 0 ? ENOENT : 0, 0);
    }
    void trace_done(int code, size_t bytes);

    const Connection::Heading heading_;
    const uint64_t arrival_;    // how many began before it
    const uint64_t started_ns_; // 0 unless it is traced
    std::string name_;
    std::vector<std::byte> copy_; // of a request that can be handed back
    stored::Record unanswered_;
    fuse_req_t request_;
    rpc::SharedCredential credential_;
    std::optional<SystemCall> system_call_;
    Kind kind_;
    bool is_by_path_; // as far as is known: fstat(2) and its like name no open file
    boost::container::static_vector<InodeRef, 4> inodes_;
    const OpenHandle* file_ = nullptr; // of a flush or a lock
    io::Cancellation cancellation_;
    std::function<void()> interrupt_handler_;
    // Since the interrupt: when the server last answered anything, and how many answers that made.
    io::TimePoint last_heard_;
    std::optional<uint64_t> replies_heard_;
    io::TimePoint fence_due_ = io::never; // when the connection is ended to free the reply's room
    bool fills_reply_room_ = false;
    bool is_interrupted_ = false;
    bool is_handed_back_ = false;
    bool names_lost_inode_ = false;
    bool is_watched_ = false;
    bool awaits_orphan_ = false;
};

namespace detail {

// libfuse's arguments last only until its callback returns.
template <class Owned, class Given>
Owned own(Connection& connection, Given given) {
    if constexpr (std::is_same_v<Owned, InodeRef>) {
        return connection.nodes.find(given);
    } else if constexpr (std::is_same_v<Owned, FileRef>) {
        return given != nullptr ? connection.open_files.named_in(*given) : nullptr;
    } else if constexpr (std::is_same_v<Owned, ListingRef>) {
        return given != nullptr ? connection.listings.named_in(*given) : nullptr;
    } else if constexpr (std::is_same_v<Owned*, Given>) {
        return given != nullptr ? *given : Owned{};
    } else {
        return static_cast<Owned>(std::move(given));
    }
}

template <auto handler, Kind kind>
struct Operation;

template <class... Owned, io::Task<void> (*handler)(Request&, Owned...), Kind kind>
struct Operation<handler, kind> {
    static io::Task<void> run(fuse_req_t raw, Owned... arguments) {
        Request request(raw, kind);
        (request.note_argument(arguments), ...);
        Result<void> outcome = request.check_may_run();
        if (outcome && request.needs_admission())
            outcome = co_await request.admit().under(request.cancellation());
        if (outcome) {
            auto serving = handler(request, std::move(arguments)...).under(request.cancellation());
            outcome = co_await serving;
        }
        request.finish(outcome);
        co_return {};
    }

    template <class... Given>
    static void start(fuse_req_t raw, Given... given) noexcept {
        Connection& connection = Connection::of(raw);
        io::start(run(raw, own<Owned>(connection, std::move(given))...), [raw](const Result<void>& ran) {
            if (!ran) fuse_reply_err(raw, ran.error().code());
        });
    }
};

} // namespace detail

// `Serve<handler>::start` is a libfuse callback. The handler takes the callback's arguments by value,
// with an InodeRef for an inode and a FileRef or ListingRef for a handle.
template <auto handler, Kind kind = Kind::query>
using Serve = detail::Operation<handler, kind>;

} // namespace nfsrdma::fuse
