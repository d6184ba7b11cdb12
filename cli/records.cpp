#include "cli/records.hpp"

#include <fmt/core.h>

#include "cli/json.hpp"

namespace nfsrdma::cli {

Kind kind_of(uint32_t mode) {
    switch (mode & S_IFMT) {
    case S_IFDIR: return {'d', "directory"};
    case S_IFLNK: return {'l', "symlink"};
    case S_IFCHR: return {'c', "character"};
    case S_IFBLK: return {'b', "block"};
    case S_IFIFO: return {'p', "fifo"};
    case S_IFSOCK: return {'s', "socket"};
    default: return {'-', "file"};
    }
}

bool is_device(const Attributes& attributes) {
    return S_ISCHR(attributes.mode) || S_ISBLK(attributes.mode);
}

void print_record(const Place& place, const Attributes& attributes) {
    const std::string path = place.tree->absolute(place.path);
    Record record{{"path", path},
                  {"name", last_name_of(path)},
                  {"type", kind_of(attributes.mode).name},
                  {"mode", fmt::format("{:04o}", attributes.mode & 07777)},
                  {"nlink", uint64_t{attributes.nlink}},
                  {"uid", uint64_t{attributes.uid}},
                  {"gid", uint64_t{attributes.gid}},
                  {"size", attributes.size},
                  {"bytes_used", attributes.bytes_used},
                  {"fileid", attributes.fileid}};
    for (const auto& [name, time] :
         {std::pair("atime", attributes.atime), {"mtime", attributes.mtime}, {"ctime", attributes.ctime}}) {
        record.emplace_back(name, time.seconds);
        record.emplace_back(std::string(name) + "_nsec", uint64_t{time.nanoseconds});
    }
    if (S_ISLNK(attributes.mode)) record.emplace_back("target", place.tree->read_link(place.path));
    if (is_device(attributes)) {
        record.emplace_back("rdev_major", uint64_t{attributes.rdev_major});
        record.emplace_back("rdev_minor", uint64_t{attributes.rdev_minor});
    }
    print_json(record);
}

} // namespace nfsrdma::cli
