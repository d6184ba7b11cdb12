// A request from the kernel, which gets exactly one reply, and the coroutine that serves it.
#pragma once

#include <boost/container/static_vector.hpp>

#include "fuse/volume.hpp"

namespace nfsrdma::fuse {

class Request;

// What becomes of a request whose caller is being killed. Such a caller always gets its reply at once.
enum class Kind : uint8_t {
    // Its calls are withdrawn, or left behind.
    query,
    // What was not sent is withdrawn, and nothing is sent again. Until the rest is answered, the request is
    // an
    // orphan, and later ones for its nodes wait: the kernel no longer orders them.
    change,
    // It runs to its end, or the server would keep what the caller held.
    state,
};

// The requests in progress. It releases callers that are being killed, who would otherwise wait
// in the kernel, uninterruptibly, for as long as the server is away.
class Requests : io::Pinned {
public:
    explicit Requests(Volume& served);

    static Requests& of(fuse_req_t request) { return *static_cast<Requests*>(fuse_req_userdata(request)); }
    // Cancels every request, and waits for them all.
    io::Task<void> drain();

    Volume& volume;
    // The buffer that holds the request being dispatched. A handler may take it.
    io::Buffer incoming;
    // From its header.
    struct Heading {
        uint32_t opcode = 0;
        uint64_t node = 0;
    } heading;

private:
    friend Request;
    void release_killed_callers();

    io::List<Request> active_;
    std::vector<const Request*> orphans_;
    io::Condition one_ended_;
    io::Timer timer_;
    std::string last_logged_;
};

class Request : public io::ListHook<>, io::Pinned {
public:
    Request(fuse_req_t request, Kind kind);
    ~Request();

    const rpc::SharedCredential& credential();
    Caller caller() { return {credential().get()}; }

    // For a handler that finds that it changes more than its arguments show. Null is ignored.
    io::Task<void> will_change(NodeRef other);
    void will_change_arguments() { kind_ = Kind::change; }

    // Whether a handler must wait for admit(), which checks the caller's way to the nodes and awaits orphans.
    bool needs_admission() const { return !requests_.orphans_.empty() || needs_way_checked(); }
    io::Task<void> admit();
    io::Cancellation* cancellation() { return kind_ == Kind::state ? nullptr : &cancellation_; }

    // A dying process closes its files after its signal was delivered, so no interrupt comes for that.
    void watch_caller();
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
    void note_argument(const NodeRef& named) { nodes_.push_back(named); }
    void note_argument(const FileRef& handle) { is_by_path_ = is_by_path_ && !handle; }
    void note_argument(const ListingRef& /*listing*/) { is_by_path_ = false; }
    // The trace shows the first name among a request's arguments.
    void note_argument(const std::string& name) {
        if (started_ns_ != 0 && name_.empty()) name_ = name;
    }
    // The lane copies the data to the kernel.
    io::Task<void> reply_through(Lane& lane, std::span<const char> data);
    void reply_entry(Node& found, const fuse_entry_param& entry);
    // Replies with the outcome alone, unless there has been a reply.
    void finish(const Result<void>& outcome);

    Volume& volume;
    const Sender sender;

private:
    friend Requests;
    bool needs_way_checked() const { return volume.is_shared && is_by_path_; }
    io::Task<void> await_orphans();
    void interrupt();
    void abandon();
    void trace_reply(auto /*send*/, auto... /*arguments*/) { trace_done(0, 0); }
    void trace_reply(int (*)(fuse_req_t, int), int code) { trace_done(code, 0); }
    void trace_reply(int (*)(fuse_req_t, size_t), size_t count) { trace_done(0, count); }
    void trace_reply(int (*)(fuse_req_t, const char*, size_t), const char* /*data*/, size_t count) {
        trace_done(0, count);
    }
    void trace_done(int code, size_t bytes);

    Requests& requests_;
    const Requests::Heading heading_;
    const uint64_t started_ns_; // 0 unless it is traced
    std::string name_;
    fuse_req_t request_;
    rpc::SharedCredential credential_;
    Kind kind_;
    bool is_by_path_; // as far as is known: fstat(2) and its like name no open file
    boost::container::static_vector<NodeRef, 4> nodes_;
    io::Cancellation cancellation_;
    std::function<void()> interrupt_handler_;
    bool is_interrupted_ = false;
    bool is_watched_ = false;
    bool awaits_orphan_ = false;
};

namespace detail {

// libfuse's arguments last only until its callback returns.
template <class Owned, class Given>
Owned own(Volume& volume, Given given) {
    if constexpr (std::is_same_v<Owned, NodeRef>) {
        return volume.nodes.by_id(given);
    } else if constexpr (std::is_same_v<Owned, FileRef> || std::is_same_v<Owned, ListingRef>) {
        return given != nullptr ? Handle::of<typename Owned::element_type>(*given) : nullptr;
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
        Result<void> outcome;
        if (request.needs_admission()) outcome = co_await request.admit().under(request.cancellation());
        if (outcome) {
            auto serving = handler(request, std::move(arguments)...).under(request.cancellation());
            outcome = co_await serving;
        }
        request.finish(outcome);
        co_return {};
    }

    template <class... Given>
    static void start(fuse_req_t raw, Given... given) noexcept {
        Volume& volume = Requests::of(raw).volume;
        io::start(run(raw, own<Owned>(volume, std::move(given))...), [raw](const Result<void>& ran) {
            if (!ran) fuse_reply_err(raw, ran.error().code());
        });
    }
};

} // namespace detail

// `Serve<handler>::start` is a libfuse callback. The handler takes the callback's arguments by value,
// with a NodeRef for an inode and a FileRef or ListingRef for a handle.
template <auto handler, Kind kind = Kind::query>
using Serve = detail::Operation<handler, kind>;

} // namespace nfsrdma::fuse
