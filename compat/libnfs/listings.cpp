// Listing a directory.
#include "compat/libnfs/attributes.hpp"
#include "compat/libnfs/call.hpp"

using namespace nfsrdma::libnfs;

// A whole listing: nfs_readdir() has no asynchronous form, so it must never wait.
struct nfsdir { // NOLINT(readability-identifier-naming): libnfs names it.
    struct Entry {
        std::string name;
        nfsdirent shared;
    };

    void add(const char* name, uint64_t fileid, const nfsrdma_attributes& attributes);

    std::deque<Entry> entries;
    size_t next = 0;
};

namespace {

uint32_t file_type(uint32_t mode) {
    constexpr std::array<uint32_t, 7> in_order{S_IFREG, S_IFDIR,  S_IFBLK, S_IFCHR,
                                               S_IFLNK, S_IFSOCK, S_IFIFO};
    for (uint32_t index = 0; index < in_order.size(); ++index) {
        if (in_order[index] == (mode & S_IFMT)) return index + 1;
    }
    return 0;
}

// libnfs lists . and .. too. An entry that may not be looked up is listed without attributes.
Job list_directory(Call& call, std::string path) {
    nfsrdma_dir* directory = nullptr;
    co_await call.must(TWINS(opendir), call.client(), path.c_str(), &directory);
    const std::unique_ptr<nfsrdma_dir, decltype(&nfsrdma_closedir)> owned(directory, nfsrdma_closedir);
    auto listing = std::make_unique<nfsdir>();
    const std::array<nfsrdma_dirent, 2> dots{{{".", 0, nullptr}, {"..", 0, nullptr}}};
    for (size_t index = 0;; ++index) {
        const nfsrdma_dirent* entry = nullptr;
        if (index < dots.size()) {
            entry = &dots[index];
        } else {
            const int found = co_await call.must(TWINS(readdir), directory, &entry);
            if (found == 0) break;
        }
        if (entry->attributes != nullptr) {
            listing->add(entry->name, entry->fileid, *entry->attributes);
            continue;
        }
        const std::string inner = path + "/" + entry->name;
        nfsrdma_attributes attributes{};
        const int status = co_await call.attempt(TWINS(lstat), call.client(), inner.c_str(), &attributes);
        if (status == -ENOENT) continue;
        if (status < 0 && status != -EACCES && status != -EREMOTE && status != -EPERM) co_return status;
        listing->add(entry->name, status == 0 ? attributes.fileid : entry->fileid, attributes);
    }
    nfsdir* complete = listing.release();
    co_return Outcome(0, complete);
}

} // namespace

void nfsdir::add(const char* name, uint64_t fileid, const nfsrdma_attributes& attributes) {
    const auto time = [](const nfsrdma_time& from) {
        return timeval{static_cast<time_t>(from.seconds), static_cast<suseconds_t>(from.nanoseconds / 1000)};
    };
    const nfs_stat_64 status = to_stat64(attributes);
    Entry& entry = entries.emplace_back();
    entry.name = name;
    entry.shared = {.next = nullptr,
                    .name = entry.name.data(),
                    .inode = fileid,
                    .type = file_type(attributes.mode),
                    .mode = attributes.mode,
                    .size = attributes.size,
                    .atime = time(attributes.atime),
                    .mtime = time(attributes.mtime),
                    .ctime = time(attributes.ctime),
                    .uid = attributes.uid,
                    .gid = attributes.gid,
                    .nlink = attributes.nlink,
                    .dev = status.nfs_dev,
                    .rdev = status.nfs_rdev,
                    .blksize = status.nfs_blksize,
                    .blocks = status.nfs_blocks,
                    .used = status.nfs_used,
                    .atime_nsec = attributes.atime.nanoseconds,
                    .mtime_nsec = attributes.mtime.nanoseconds,
                    .ctime_nsec = attributes.ctime.nanoseconds};
    if (entries.size() > 1) entries[entries.size() - 2].shared.next = &entry.shared;
}

nfsdirent* nfs_readdir(nfs_context* /*nfs*/, nfsdir* directory) {
    if (directory == nullptr || directory->next >= directory->entries.size()) return nullptr;
    return &directory->entries[directory->next++].shared;
}

// libnfs calls the end -1.
long nfs_telldir(nfs_context* /*nfs*/, nfsdir* directory) {
    if (directory == nullptr || directory->next >= directory->entries.size()) return -1;
    return static_cast<long>(directory->next);
}

void nfs_seekdir(nfs_context* /*nfs*/, nfsdir* directory, long position) {
    if (directory != nullptr) directory->next = static_cast<size_t>(position);
}

void nfs_rewinddir(nfs_context* nfs, nfsdir* directory) {
    nfs_seekdir(nfs, directory, 0);
}

void nfs_closedir(nfs_context* /*nfs*/, nfsdir* directory) {
    delete directory;
}

DEFINE_TWINS_GIVING(nfsdir*, nfs_opendir, (const char* path), start_at, list_directory, path)
