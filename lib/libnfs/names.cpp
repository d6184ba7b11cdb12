// Names, the working folder, and listings.
#include <sys/sysmacros.h>

#include <cstring>

#include "lib/libnfs/attributes.hpp"
#include "lib/libnfs/call.hpp"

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

struct OpenDirectory {
    OpenDirectory() = default;
    OpenDirectory(const OpenDirectory&) = delete;
    OpenDirectory& operator=(const OpenDirectory&) = delete;
    ~OpenDirectory() {
        if (handle != nullptr) nfsrdma_closedir(handle);
    }

    nfsrdma_dir* handle = nullptr;
};

// libnfs lists . and .. too. An entry that may not be looked up is listed without attributes.
Job list_directory(Call& call, std::string path) {
    OpenDirectory directory;
    co_await call.must(TWINS(opendir), call.client(), path.c_str(), &directory.handle);
    auto listing = std::make_unique<nfsdir>();
    const std::array<nfsrdma_dirent, 2> dots{{{".", 0, nullptr}, {"..", 0, nullptr}}};
    for (size_t index = 0;; ++index) {
        const nfsrdma_dirent* entry = nullptr;
        if (index < dots.size()) {
            entry = &dots[index];
        } else {
            const int found = co_await call.must(TWINS(readdir), directory.handle, &entry);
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

// By its spelling alone, as libnfs does.
std::string simplify(std::string_view path) {
    std::string simple;
    while (!path.empty()) {
        const std::string_view name = path.substr(0, path.find('/'));
        path.remove_prefix(std::min(name.size() + 1, path.size()));
        if (name == ".." && !simple.empty()) simple.erase(simple.rfind('/'));
        if (!name.empty() && name != "." && name != "..") simple.append("/").append(name);
    }
    return simple.empty() ? "/" : simple;
}

Job enter_folder(Call& call, std::string path) {
    const std::string folder = simplify(path);
    nfsrdma_attributes attributes{};
    co_await call.must(TWINS(stat), call.client(), folder.c_str(), &attributes);
    if (!S_ISDIR(attributes.mode))
        co_return call.refuse(ENOTDIR, "the new working folder is not a directory");
    call.context.change_folder(folder);
    co_return 0;
}

template <auto function, auto twin>
Job give_new_name(Call& call, std::string path, const char* new_path) {
    if (new_path == nullptr) co_return call.refuse(EINVAL, "the new path is NULL");
    const std::string name = call.context.absolute(new_path);
    co_await call.must(function, twin, call.client(), path.c_str(), name.c_str());
    co_return 0;
}

Job make_link(Call& call, std::string path, const char* target) {
    co_await call.must(TWINS(symlink), call.client(), target, path.c_str());
    co_return 0;
}

Job make_node(Call& call, std::string path, uint32_t mode, uint32_t device) {
    co_await call.must(TWINS(mknod), call.client(), path.c_str(), mode, major(device), minor(device));
    co_return 0;
}

// `room` counts the final NUL.
Job read_link(Call& call, std::string path, int room) {
    std::array<char, PATH_MAX + 1> target{};
    const int length =
        co_await call.must(TWINS(readlink), call.client(), path.c_str(), target.data(), target.size());
    if (length >= room || length > PATH_MAX)
        co_return call.refuse(ENAMETOOLONG, "the link's target does not fit in the buffer");
    co_return Outcome(0, target.data());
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

void nfs_getcwd(nfs_context* nfs, const char** path) {
    if (path != nullptr) *path = nfs->folder.c_str();
}

int nfs_readlink(nfs_context* nfs, const char* path, char* target, int size) {
    const nfs_cb copy = [](int, nfs_context*, void* data, void* place) {
        std::memcpy(place, data, std::strlen(static_cast<char*>(data)) + 1);
    };
    return start_at(Caller{nfs, target != nullptr ? copy : nullptr, target, true}, read_link, path, size);
}

int nfs_readlink2(nfs_context* nfs, const char* path, char** target) {
    if (target == nullptr) return nfs_readlink(nfs, path, nullptr, 0);
    *target = nullptr;
    std::array<char, PATH_MAX + 1> text{};
    if (const int status = nfs_readlink(nfs, path, text.data(), text.size()); status < 0) return status;
    *target = strdup(text.data());
    return *target != nullptr ? 0 : nfs->fail(-ENOMEM, "out of memory");
}

// clang-format off
DEFINE_ASYNCHRONOUS(nfs_readlink, (const char* path), start_at, read_link, path, INT_MAX)
DEFINE_TWINS_GIVING(nfsdir*, nfs_opendir, (const char* path), start_at, list_directory, path)
DEFINE_TWINS(nfs_chdir, (const char* path), start_at, enter_folder, path)
DEFINE_TWINS(nfs_mkdir, (const char* path), start_at, at_path<TWINS(mkdir), uint32_t>, path, 0755U)
DEFINE_TWINS(nfs_mkdir2, (const char* path, int mode),
             start_at, at_path<TWINS(mkdir), uint32_t>, path, static_cast<uint32_t>(mode & 07777))
DEFINE_TWINS(nfs_mknod, (const char* path, int mode, int device),
             start_at, make_node, path, static_cast<uint32_t>(mode), static_cast<uint32_t>(device))
DEFINE_TWINS(nfs_rmdir, (const char* path), start_at, at_path<TWINS(rmdir)>, path)
DEFINE_TWINS(nfs_unlink, (const char* path), start_at, at_path<TWINS(unlink)>, path)
DEFINE_TWINS(nfs_rename, (const char* path, const char* new_path),
             start_at, give_new_name<TWINS(rename)>, path, new_path)
DEFINE_TWINS(nfs_link, (const char* path, const char* new_path), start_at, give_new_name<TWINS(link)>, path, new_path)
DEFINE_TWINS(nfs_symlink, (const char* target, const char* path), start_at, make_link, path, target)
// clang-format on
