// The socket between the supervisor and one daemon. A supervisor serves the daemons of later releases too, so
// these messages never change their meaning. Each has the form of lib/base/mount_record.hpp.
#pragma once

#include <span>

#include "lib/base/mount_record.hpp"
#include "rpc/io/descriptor.hpp"

namespace nfsrdma::fuse {

// What comes after a colon is the message's fields, and after a plus its descriptors.
namespace message {

// From a daemon.

// + a pipe that hangs up when the daemon is killed
inline constexpr const char* alive = "alive";
// The program that mounts may return.
inline constexpr const char* detach = "detach";
// : point, device, unique
inline constexpr const char* mounted = "mounted";
// : whatever its successor needs + /dev/fuse, the ledger. Without those it can have no successor.
inline constexpr const char* serving = "serving";
// : folder, of its record
inline constexpr const char* published = "published";
// + one that must stay open for as long as the mount is served
inline constexpr const char* keep = "keep";
// It ends the mount, and must not be replaced.
inline constexpr const char* ending = "ending";

// To a successor, first of all.

// : those of `serving` and `published`, is_planned, is_in_background, since + /dev/fuse, the ledger, standard
// error, and those of `keep`
inline constexpr const char* succeed = "succeed";

// An upgrade, in this order. Each goes by way of the supervisor.

// From the old daemon: start the program that is installed.
inline constexpr const char* upgrade = "upgrade";
// From the new one, which has reached the server. : version
inline constexpr const char* ready = "ready";
// From the old one, which stands still from then on.
inline constexpr const char* drained = "drained";
// To both, after the new one's `serving`. There is no way back. : version
inline constexpr const char* done = "done";
// In place of any of these. The old daemon gets exactly one `done` or `failed`. : error
inline constexpr const char* failed = "failed";

} // namespace message

class SupervisorLink {
public:
    struct Message {
        bool is(const char* kind) const { return fields.first("kind") == kind; }
        uint64_t number(const char* name) const;

        base::Fields fields;
        std::vector<io::Descriptor> descriptors;
    };

    SupervisorLink() = default;
    explicit SupervisorLink(io::Descriptor socket) : socket_(std::move(socket)) {}
    static Result<std::pair<SupervisorLink, SupervisorLink>> open_pair();

    int descriptor() const { return socket_.get(); }
    explicit operator bool() const { return static_cast<bool>(socket_); }

    // If the other end has gone, the next receive() says so.
    void send(const char* kind, base::Fields fields = {}, std::span<const int> descriptors = {}) const;
    void send_failure(const Error& error) const { send(message::failed, {{{"error", error.message()}}}); }
    bool has_news() const;
    // It blocks. Nothing once the other end has gone.
    std::optional<Message> receive() const;

    // Sends `alive`. A killed daemon's exit may never complete: a thread that invalidates a cache can be
    // waiting, uninterruptibly, for a request that nobody is left to answer, and keeps every descriptor open.
    // So the pipe belongs to a thread with a table of its own.
    void send_sign_of_life() const;

private:
    io::Descriptor socket_;
};

} // namespace nfsrdma::fuse
