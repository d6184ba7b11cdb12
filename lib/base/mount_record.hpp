// What a mount's daemon publishes for other programs: a folder with a record of the mount, and a socket.
//
// The record outlives a daemon that is killed, and reading it cannot hang. It and the socket's messages are
// text: a line with the format's name and version, and then lines of a name, a blank and a value, in which %
// and line ends are percent-encoded. A name may repeat. Readers skip names that they do not know.
#pragma once

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>

#include "lib/base/mountinfo.hpp"
#include "lib/base/paths.hpp"
#include "lib/base/percent.hpp"

namespace nfsrdma::base {

inline constexpr std::string_view own_mount_type = "fuse.nfsrdma-fuse";
inline constexpr std::string_view mount_format = "nfsrdma-mount 1\n";
inline constexpr size_t longest_mount_message = size_t{64} << 10;
// The device number and some random letters follow, so that nobody can take a daemon's name before it does.
inline constexpr std::string_view mount_folder_prefix = "/dev/shm/nfsrdma-mount.";

struct Fields {
    std::multimap<std::string, std::string> values;

    std::string first(const std::string& name) const {
        return values.contains(name) ? values.lower_bound(name)->second : "";
    }

    std::vector<std::string> all(const std::string& name) const {
        std::vector<std::string> found;
        for (auto [next, end] = values.equal_range(name); next != end; ++next) found.push_back(next->second);
        return found;
    }

    std::string encode() const {
        std::string text(mount_format);
        for (const auto& [name, value] : values) {
            text += name + " ";
            for (const char c : value) text += c == '%' ? "%25" : c == '\n' ? "%0a" : std::string(1, c);
            text += '\n';
        }
        return text;
    }

    // Nothing for another format, or for text that is cut short.
    static std::optional<Fields> decode(const std::string& text) {
        if (!text.starts_with(mount_format) || !text.ends_with('\n')) return std::nullopt;
        Fields fields;
        std::istringstream lines(text.substr(mount_format.size()));
        for (std::string line; std::getline(lines, line);) {
            if (const size_t blank = line.find(' '); blank != std::string::npos)
                fields.values.emplace(line.substr(0, blank), percent_decode(line.substr(blank + 1)).text);
        }
        return fields;
    }
};

// The lists are of nfsrdma-options(5), and hold no flag that the mount table shows.
struct MountRecord {
    std::string source;                 // server:/export
    std::string asked;                  // the options with which it was mounted
    std::string agreed;                 // the same, with what was negotiated in place of what was asked for
    std::vector<std::string> addresses; // the server's
    std::string listed_as;              // empty if the daemon cannot see its mount
    std::string ring;                   // the file that nfsrdma-stat reads, or empty
    std::string why_no_ring;
    std::string folder; // where it was found

    std::string encode() const {
        Fields fields{{{"source", source}, {"asked", asked}, {"agreed", agreed}, {"listed_as", listed_as}}};
        fields.values.insert({{"ring", ring}, {"why_no_ring", why_no_ring}});
        for (const std::string& address : addresses) fields.values.emplace("address", address);
        return fields.encode();
    }
};

inline std::string listing_of(const MountInfo& mount) {
    return mount.type + " " + mount.source;
}

inline std::string mount_folder_stem(dev_t device) {
    return fmt::format("{}{}.{}.", mount_folder_prefix, major(device), minor(device));
}

inline std::string record_file_in(const std::string& folder) {
    return folder + "/record";
}

inline std::string socket_in(const std::string& folder) {
    return folder + "/socket";
}

// Anyone can make a folder there, so only those of root, of the mount's owner and of this user count. The
// kernel reuses device numbers, so the newest is the mount's.
inline std::optional<MountRecord> find_mount_record(const MountInfo& mount) {
    std::string newest;
    std::pair<time_t, long> newest_time{};
    for (const std::string& folder : matching(mount_folder_stem(mount.device) + "*")) {
        struct stat status{};
        if (lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) continue;
        const bool is_trusted = status.st_uid == 0 || status.st_uid == geteuid() ||
                                mount.option("user_id") == std::to_string(status.st_uid);
        const std::pair<time_t, long> time{status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
        if (!is_trusted || time < newest_time) continue;
        newest = folder;
        newest_time = time;
    }
    if (newest.empty()) return std::nullopt;

    // Its owner could have put a FIFO or a link there, to hold up root.
    const int file = open(record_file_in(newest).c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) return std::nullopt;
    std::string text(longest_mount_message, '\0');
    text.resize(static_cast<size_t>(std::max<ssize_t>(read(file, text.data(), text.size()), 0)));
    close(file);
    const std::optional<Fields> fields = Fields::decode(text);
    if (!fields || !fields->values.contains("source")) return std::nullopt;
    const std::string listed_as = fields->first("listed_as");
    if (!listed_as.empty() && listed_as != listing_of(mount)) return std::nullopt;
    return MountRecord{fields->first("source"),
                       fields->first("asked"),
                       fields->first("agreed"),
                       fields->all("address"),
                       listed_as,
                       fields->first("ring"),
                       fields->first("why_no_ring"),
                       newest};
}

// One that a parent made, and handed over as /dev/fd/N, may have any type of FUSE's.
inline bool may_be_own(const MountInfo& mount) {
    return mount.type == own_mount_type || (mount.is_fuse() && find_mount_record(mount));
}

} // namespace nfsrdma::base
