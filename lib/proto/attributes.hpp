// Files and their attributes, in terms that no NFS version owns.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "rpc/xdr/types.hpp"

namespace nfsrdma {

inline constexpr size_t max_name_length = 255;
inline constexpr size_t max_link_length = 4096;

using Verifier = std::array<std::byte, 8>;

// Numbers the servers that referrals have led to, whose handles may have the same bytes.
enum class ReferredServer : uint8_t { none };

struct FileHandle : xdr::Opaque<128> {
    using Key = std::pair<ReferredServer, std::string_view>;

    Key key() const { return {server, {reinterpret_cast<const char*>(bytes().data()), bytes().size()}}; }
    bool operator==(const FileHandle& other) const { return key() == other.key(); }
    void set_server(ReferredServer from) { server = from; }

    ReferredServer server = ReferredServer::none; // not on the wire
};

struct FileHandleHash {
    size_t operator()(const FileHandle& handle) const {
        return std::hash<std::string_view>()(handle.key().second) + static_cast<size_t>(handle.server);
    }
};

// A name in a directory.
struct Place {
    FileHandle directory;
    std::string name;
    bool operator==(const Place&) const = default;
};

// Versions 3 and 4 number these alike.
enum class FileType : uint32_t {
    regular = 1,
    directory,
    block_device,
    character_device,
    symlink,
    socket,
    fifo
};

// The S_IFMT bits, or 0 for a type that POSIX lacks.
uint32_t mode_bits_of(FileType type);
std::optional<FileType> file_type_of(uint32_t mode);

struct Time {
    int64_t seconds = 0;
    uint32_t nanoseconds = 0;
    auto operator<=>(const Time&) const = default;
};

struct Device {
    uint32_t major_number = 0;
    uint32_t minor_number = 0;
    XDR_FIELDS { codec(self.major_number, self.minor_number); }
};

struct Attributes {
    FileType type = FileType::regular;
    uint32_t permissions = 0;
    uint32_t links = 0;
    uint32_t uid = 0;
    uint32_t gid = 0;
    uint64_t size = 0;
    uint64_t space_used = 0;
    Device device;
    uint64_t fsid = 0;
    uint64_t fileid = 0;
    Time accessed;
    Time modified;
    Time changed;
    // Differs whenever the server says that the file has changed.
    uint64_t change = 0;

    uint32_t mode() const { return mode_bits_of(type) | permissions; }
};

// What tells one content of a file from another. NFSv3's change is a time, and may be coarse.
struct Stamp {
    explicit Stamp(const Attributes& of) : change(of.change), size(of.size), modified(of.modified) {}
    bool operator==(const Stamp&) const = default;

    uint64_t change;
    uint64_t size;
    Time modified;
};

struct TimeChange {
    enum class To : uint32_t { unchanged = 0, server_time = 1, given_time = 2 };
    To to = To::unchanged;
    Time time;
};

struct AttributeChanges {
    std::optional<uint32_t> permissions;
    std::optional<uint32_t> uid;
    std::optional<uint32_t> gid;
    std::optional<uint64_t> size;
    TimeChange accessed;
    TimeChange modified;
};

struct Entry {
    FileHandle handle;
    Attributes attributes;
};

// What a new file's creator asks for. The umask counts only where the directory hands down no ACL.
struct NewMode {
    NewMode(uint32_t mode = 0) : permissions(mode & 07777) {}
    NewMode(uint32_t mode, uint32_t mask) : permissions(mode & 07777), umask(mask & 0777) {}

    uint32_t masked() const { return permissions & ~umask.value_or(0); }

    uint32_t permissions;
    std::optional<uint32_t> umask; // without one, the server can work everything out by itself
};

// Anything but a regular file, which is created by opening it.
struct NewNode {
    FileType type = FileType::directory;
    NewMode mode;
    Device device;
    std::string link_target;
};

struct DirectoryCursor {
    uint64_t cookie = 0;
    Verifier verifier{};
};

struct DirectoryEntry {
    std::string name;
    uint64_t fileid = 0;
    uint64_t cookie = 0; // where the listing goes on after this entry
    std::optional<Entry> details;
};

struct DirectoryPage {
    std::vector<DirectoryEntry> entries;
    Verifier verifier{};
    bool at_end = false;
};

struct SpaceUsage {
    uint64_t total_bytes = 0;
    uint64_t free_bytes = 0;
    uint64_t available_bytes = 0;
    uint64_t total_files = 0;
    uint64_t free_files = 0;
    uint64_t available_files = 0;
};

// The ACCESS bits, which are also the same in both versions.
namespace rights {
inline constexpr uint32_t read = 0x01;
inline constexpr uint32_t lookup = 0x02;
inline constexpr uint32_t modify = 0x04;
inline constexpr uint32_t extend = 0x08;
inline constexpr uint32_t remove = 0x10;
inline constexpr uint32_t execute = 0x20;
inline constexpr uint32_t all = 0x3f;

// Whether `granted` covers access(2)'s R_OK, W_OK and X_OK in `mode`.
bool cover(uint32_t granted, int mode, FileType type);
} // namespace rights

} // namespace nfsrdma
