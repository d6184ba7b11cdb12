// One request to a mount's daemon, by its socket. No wait is without a limit.
//
// A request has the field `request`. The daemon acknowledges it at once, and later sends its answer, which
// has the field `error` if it failed.
#pragma once

#include <poll.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <chrono>

#include "lib/base/mount_record.hpp"

namespace nfsrdma::base {

namespace daemon_request {
// Answered with `server_answers`, 0 or 1, and a `path` for each.
inline constexpr const char* status = "status";
// Answered once all that was written is stable, or at once if a file is open for writing.
inline constexpr const char* flush = "flush";
// The same, but it waits for such files to be released.
inline constexpr const char* settle = "settle";
// Whether the writes to files that are opened from now on wait until they are stable.
inline constexpr const char* sync = "sync";
inline constexpr const char* async = "async";
// Answered with the `version` of the daemon that has taken over.
inline constexpr const char* upgrade = "upgrade";
} // namespace daemon_request

inline sockaddr_un socket_address_in(const std::string& folder) {
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    socket_in(folder).copy(address.sun_path, sizeof address.sun_path - 1);
    return address;
}

class DaemonLink {
public:
    enum class Silence : uint8_t { dead, restarting, stopped, unresponsive };

    static constexpr std::chrono::seconds patience{5};

    explicit DaemonLink(const std::string& folder)
        : folder_(folder), socket_(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
        const sockaddr_un address = socket_address_in(folder);
        const bool is_connected =
            connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
        is_dead_ = !is_connected && (errno == ECONNREFUSED || errno == ENOENT);
        socklen_t size = sizeof peer_;
        if (is_connected) getsockopt(socket_, SOL_SOCKET, SO_PEERCRED, &peer_, &size);
    }
    DaemonLink(const DaemonLink&) = delete;
    DaemonLink& operator=(const DaemonLink&) = delete;
    ~DaemonLink() { close(socket_); }

    // 0 if it is dead, or outside this PID namespace.
    pid_t pid() const { return peer_.pid; }
    bool has_hung_up() const { return has_hung_up_; }
    // Why nothing has come.
    Silence silence() const {
        // A daemon with too many requests hangs up too.
        if (is_dead_ || (has_hung_up_ && DaemonLink(folder_).is_dead_))
            return is_supervised() ? Silence::restarting : Silence::dead;
        return is_stopped() ? Silence::stopped : Silence::unresponsive;
    }

    // True once the daemon has acknowledged it.
    bool ask(const char* request) {
        const std::string text = Fields{{{"request", request}}}.encode();
        has_hung_up_ = send(socket_, text.data(), text.size(), MSG_NOSIGNAL) < 0;
        return !has_hung_up_ && receive(patience);
    }

    std::optional<Fields> receive(std::chrono::milliseconds limit) {
        constexpr std::chrono::milliseconds slice{100};
        for (pollfd waited{socket_, POLLIN, 0}; poll(&waited, 1, slice.count()) <= 0; limit -= slice) {
            if (limit <= slice || is_stopped()) return std::nullopt;
        }
        std::string text(longest_mount_message, '\0');
        const ssize_t size = recv(socket_, text.data(), text.size(), 0);
        has_hung_up_ = size <= 0;
        return Fields::decode(text.erase(static_cast<size_t>(std::max<ssize_t>(size, 0))));
    }

private:
    static std::string field_in(const std::string& path, const std::string& name) {
        std::ifstream file(path);
        for (std::string line; std::getline(file, line);) {
            if (line.starts_with(name + ":\t")) return line.substr(name.size() + 2);
        }
        return "";
    }

    // The supervisor keeps the folder locked for as long as it would start another daemon.
    bool is_supervised() const {
        const int folder = open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (folder < 0) return false;
        const bool is_locked = flock(folder, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        close(folder);
        return is_locked;
    }

    // /proc may be that of another PID namespace. A pidfd gives the number that a process has there.
    bool is_stopped() const {
        const int handle = static_cast<int>(syscall(SYS_pidfd_open, peer_.pid, 0));
        const std::string number = handle < 0 ? std::to_string(peer_.pid)
                                              : field_in(fmt::format("/proc/self/fdinfo/{}", handle), "Pid");
        if (handle >= 0) close(handle);
        return field_in("/proc/" + number + "/status", "State").starts_with('T');
    }

    std::string folder_;
    int socket_;
    ucred peer_{};
    bool has_hung_up_ = false;
    bool is_dead_ = false;
};

} // namespace nfsrdma::base
