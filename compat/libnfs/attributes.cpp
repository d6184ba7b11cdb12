// Reading and changing attributes.
#include "compat/libnfs/attributes.hpp"

#include <sys/sysmacros.h>
#include <unistd.h>

#include "compat/libnfs/call.hpp"

using namespace nfsrdma::libnfs;

namespace {

constexpr uint64_t block_size = 4096;
constexpr uint64_t sector_size = 512;

void convert(const nfsrdma_attributes& attributes, nfs_stat_64& status) {
    status = to_stat64(attributes);
}

void convert(const nfsrdma_attributes& attributes, struct stat& status) {
    const nfs_stat_64 wide = to_stat64(attributes);
    const auto time = [](const nfsrdma_time& from) {
        return timespec{static_cast<time_t>(from.seconds), static_cast<long>(from.nanoseconds)};
    };
    status.st_dev = wide.nfs_dev;
    status.st_ino = wide.nfs_ino;
    status.st_mode = attributes.mode;
    status.st_nlink = attributes.nlink;
    status.st_uid = attributes.uid;
    status.st_gid = attributes.gid;
    status.st_rdev = wide.nfs_rdev;
    status.st_size = static_cast<off_t>(wide.nfs_size);
    status.st_blksize = block_size;
    status.st_blocks = static_cast<blkcnt_t>(wide.nfs_blocks);
    status.st_atim = time(attributes.atime);
    status.st_mtim = time(attributes.mtime);
    status.st_ctim = time(attributes.ctime);
}

template <class Status, auto function, auto twin>
Job stat_path(Call& call, std::string path) {
    nfsrdma_attributes attributes{};
    co_await call.must(function, twin, call.client(), path.c_str(), &attributes);
    Status status{};
    convert(attributes, status);
    co_return Outcome(0, &status);
}

template <class Status>
Job stat_file(Call& call, std::shared_ptr<nfsfh> file) {
    Turn turn(call, *file);
    co_await turn.wait();
    nfsrdma_attributes attributes{};
    co_await call.must(TWINS(fstat), file->handle, &attributes);
    Status status{};
    convert(attributes, status);
    co_return Outcome(0, &status);
}

template <class Status>
Job stat_volume(Call& call, std::string path) {
    nfsrdma_space space{};
    co_await call.must(TWINS(statfs), call.client(), path.c_str(), &space);
    Status status{};
    status.f_bsize = status.f_frsize = block_size;
    status.f_blocks = space.total_bytes / block_size;
    status.f_bfree = space.free_bytes / block_size;
    status.f_bavail = space.available_bytes / block_size;
    status.f_files = space.total_files;
    status.f_ffree = space.free_files;
    status.f_favail = space.available_files;
    status.f_namemax = space.name_max;
    co_return Outcome(0, &status);
}

Job list_rights(Call& call, std::string path) {
    static_assert(X_OK == 1 && W_OK == 2 && R_OK == 4);
    int rights = 0;
    for (int right = X_OK; right <= R_OK; right *= 2) {
        const int status = co_await call.attempt(TWINS(access), call.client(), path.c_str(), right);
        if (status == 0) rights |= right;
        if (status < 0 && status != -EACCES && status != -EROFS) co_return status;
    }
    // EACCES may have come from a folder on the way.
    if (rights == 0) co_await call.must(TWINS(access), call.client(), path.c_str(), F_OK);
    co_return rights;
}

Job change_own_mode(Call& call, std::string path, uint32_t mode) {
    nfsrdma_attributes attributes{};
    co_await call.must(TWINS(lstat), call.client(), path.c_str(), &attributes);
    if (S_ISLNK(attributes.mode)) co_return call.refuse(EOPNOTSUPP, "a symbolic link's mode cannot change");
    co_await call.must(TWINS(chmod), call.client(), path.c_str(), mode);
    co_return 0;
}

using Times = std::array<nfsrdma_time, 2>;
constexpr Times now{{{0, UTIME_NOW, 0}, {0, UTIME_NOW, 0}}};

Times times_of(const timeval* times) {
    if (times == nullptr) return now;
    const auto convert = [](const timeval& time) {
        // A count out of range must stay so, and not wrap into a valid one.
        const bool is_valid = time.tv_usec >= 0 && time.tv_usec < 1'000'000;
        return nfsrdma_time{time.tv_sec, is_valid ? static_cast<uint32_t>(time.tv_usec * 1000) : UINT32_MAX,
                            0};
    };
    return {convert(times[0]), convert(times[1])};
}

Times times_of(const utimbuf* times) {
    return times != nullptr ? Times{{{times->actime, 0, 0}, {times->modtime, 0, 0}}} : now;
}

template <auto function, auto twin>
Job set_times(Call& call, std::string path, Times times) {
    co_await call.must(function, twin, call.client(), path.c_str(), times.data());
    co_return 0;
}

uint32_t permissions(int mode) {
    return static_cast<uint32_t>(mode & 07777);
}

// -1 becomes UINT32_MAX, which leaves an id as it is.
uint32_t id(int number) {
    return static_cast<uint32_t>(number);
}

} // namespace

nfs_stat_64 nfsrdma::libnfs::to_stat64(const nfsrdma_attributes& attributes) {
    return {.nfs_dev = attributes.fsid,
            .nfs_ino = attributes.fileid,
            .nfs_mode = attributes.mode,
            .nfs_nlink = attributes.nlink,
            .nfs_uid = attributes.uid,
            .nfs_gid = attributes.gid,
            .nfs_rdev = makedev(attributes.rdev_major, attributes.rdev_minor),
            .nfs_size = attributes.size,
            .nfs_blksize = block_size,
            .nfs_blocks = (attributes.bytes_used + sector_size - 1) / sector_size,
            .nfs_atime = static_cast<uint64_t>(attributes.atime.seconds),
            .nfs_mtime = static_cast<uint64_t>(attributes.mtime.seconds),
            .nfs_ctime = static_cast<uint64_t>(attributes.ctime.seconds),
            .nfs_atime_nsec = attributes.atime.nanoseconds,
            .nfs_mtime_nsec = attributes.mtime.nanoseconds,
            .nfs_ctime_nsec = attributes.ctime.nanoseconds,
            .nfs_used = attributes.bytes_used};
}

// clang-format off
DEFINE_TWINS_GIVING(struct stat, nfs_stat, (const char* path), start_at, stat_path<struct stat, TWINS(stat)>, path)
DEFINE_TWINS_GIVING(nfs_stat_64, nfs_stat64, (const char* path), start_at, stat_path<nfs_stat_64, TWINS(stat)>, path)
DEFINE_TWINS_GIVING(nfs_stat_64, nfs_lstat64, (const char* path),
                    start_at, stat_path<nfs_stat_64, TWINS(lstat)>, path)
DEFINE_TWINS_GIVING(struct stat, nfs_fstat, (nfsfh* file), start_on, stat_file<struct stat>, file)
DEFINE_TWINS_GIVING(nfs_stat_64, nfs_fstat64, (nfsfh* file), start_on, stat_file<nfs_stat_64>, file)
DEFINE_TWINS_GIVING(struct statvfs, nfs_statvfs, (const char* path), start_at, stat_volume<struct statvfs>, path)
DEFINE_TWINS_GIVING(nfs_statvfs_64, nfs_statvfs64, (const char* path), start_at, stat_volume<nfs_statvfs_64>, path)

DEFINE_TWINS(nfs_access, (const char* path, int mode), start_at, at_path<TWINS(access), int>, path, mode)
DEFINE_TWINS(nfs_access2, (const char* path), start_at, list_rights, path)
DEFINE_TWINS(nfs_truncate, (const char* path, uint64_t size), start_at, at_path<TWINS(truncate), uint64_t>, path, size)

DEFINE_TWINS(nfs_chmod, (const char* path, int mode),
             start_at, at_path<TWINS(chmod), uint32_t>, path, permissions(mode))
DEFINE_TWINS(nfs_lchmod, (const char* path, int mode), start_at, change_own_mode, path, permissions(mode))
DEFINE_TWINS(nfs_fchmod, (nfsfh* file, int mode), start_on, on_file<TWINS(fchmod), uint32_t>, file, permissions(mode))

DEFINE_TWINS(nfs_chown, (const char* path, int uid, int gid),
             start_at, at_path<TWINS(chown), uint32_t, uint32_t>, path, id(uid), id(gid))
DEFINE_TWINS(nfs_lchown, (const char* path, int uid, int gid),
             start_at, at_path<TWINS(lchown), uint32_t, uint32_t>, path, id(uid), id(gid))
DEFINE_TWINS(nfs_fchown, (nfsfh* file, int uid, int gid),
             start_on, on_file<TWINS(fchown), uint32_t, uint32_t>, file, id(uid), id(gid))

DEFINE_TWINS(nfs_utimes, (const char* path, timeval* times),
             start_at, set_times<TWINS(utimens)>, path, times_of(times))
DEFINE_TWINS(nfs_lutimes, (const char* path, timeval* times),
             start_at, set_times<TWINS(lutimens)>, path, times_of(times))
DEFINE_TWINS(nfs_utime, (const char* path, utimbuf* times), start_at, set_times<TWINS(utimens)>, path, times_of(times))
// clang-format on
