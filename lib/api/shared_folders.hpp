// Looks up once each directory that many of one call's paths lead through.
#pragma once

#include <unordered_map>

#include "lib/vfs/pathnames.hpp"
#include "lib/vfs/superblock.hpp"

namespace nfsrdma::api {

// The paths must outlive it.
class SharedFolders : io::NonMovable {
public:
    struct Rest {
        vfs::Pathnames* start;
        std::string_view path;
    };

    explicit SharedFolders(vfs::Pathnames& start) : start_(start), found_(start.superblock.loop()) {}

    // For each path, before the first walk.
    void count(std::string_view path);
    // Walks as far as the path is shared.
    io::Task<Rest> walk(std::string_view path) { return walk(path, 1); }

private:
    struct Folder {
        size_t paths = 0;
        bool is_asked_for = false;
        std::optional<Result<vfs::Pathnames>> inside;
    };

    io::Task<Rest> walk(std::string_view path, size_t shared_by);
    io::Task<vfs::Pathnames> find(std::string_view folder, size_t shared_by);

    vfs::Pathnames& start_;
    std::unordered_map<std::string_view, Folder> folders_; // each ends in a slash
    io::Condition found_;
};

} // namespace nfsrdma::api
