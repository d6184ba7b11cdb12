// This host's files, as a Tree.
#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <utility>

#include "cli/interruption.hpp"
#include "cli/output.hpp"
#include "cli/xattrs.hpp"

namespace nfsrdma::cli {
namespace {

constexpr int pipe_poll_ms = 100;

template <class Number>
Number check(Number result, const char* action, const std::string& path) {
    if (result < 0) throw Failure(errno, action, path);
    return result;
}

// Binds the first arguments of a system call, and makes it fail as the library's functions do.
auto with_errno(auto call, auto... first) {
    return [=](auto... rest) {
        const ssize_t result = call(first..., rest...);
        return result < 0 ? -errno : result;
    };
}

bool was_allowed(int result, const std::string& path) {
    if (result != 0 && (errno == EPERM || errno == EINVAL)) return false;
    return check(result, "set the owner of", path) == 0;
}

Attributes convert(const struct stat& status) {
    const auto time = [](const timespec& from) {
        return nfsrdma_time{from.tv_sec, static_cast<uint32_t>(from.tv_nsec), 0};
    };
    return {.mode = status.st_mode,
            .nlink = static_cast<uint32_t>(status.st_nlink),
            .uid = status.st_uid,
            .gid = status.st_gid,
            .size = static_cast<uint64_t>(status.st_size),
            .bytes_used = static_cast<uint64_t>(status.st_blocks) * 512,
            .fsid = status.st_dev,
            .fileid = status.st_ino,
            .rdev_major = major(status.st_rdev),
            .rdev_minor = minor(status.st_rdev),
            .atime = time(status.st_atim),
            .mtime = time(status.st_mtim),
            .ctime = time(status.st_ctim)};
}

std::array<timespec, 2> times_of(const Attributes& like) {
    return {timespec{like.atime.seconds, like.atime.nanoseconds},
            {like.mtime.seconds, like.mtime.nanoseconds}};
}

class LocalFile final : public File {
public:
    LocalFile(int descriptor, std::string path, bool is_stream = false)
        : descriptor_(descriptor),
          path_(std::move(path)),
          is_stream_(is_stream || lseek(descriptor, 0, SEEK_CUR) < 0) {}
    ~LocalFile() override {
        if (descriptor_ >= 0) close(descriptor_);
    }

    size_t read(std::span<char> buffer, uint64_t offset) override {
        size_t done = 0;
        while (done < buffer.size()) {
            const ssize_t count = read_some(buffer.subspan(done), offset + done);
            if (check(count, "read", path_) == 0) break;
            done += static_cast<size_t>(count);
        }
        return done;
    }

    void write(std::span<const char> data, uint64_t offset) override {
        for (size_t done = 0; done < data.size();) {
            const ssize_t count =
                pwrite(descriptor_, &data[done], data.size() - done, static_cast<off_t>(offset + done));
            if (check(count, "write", path_) == 0) throw Failure(ENOSPC, "write", path_);
            done += static_cast<size_t>(count);
        }
    }

    void resize(uint64_t size) override {
        check(ftruncate(descriptor_, static_cast<off_t>(size)), "write", path_);
    }
    Attributes attributes() override {
        struct stat status{};
        check(fstat(descriptor_, &status), "reach", path_);
        return convert(status);
    }
    bool set_owner(uint32_t uid, uint32_t gid) override {
        return was_allowed(fchown(descriptor_, uid, gid), path_);
    }
    void set_mode(uint32_t mode) override { check(fchmod(descriptor_, mode), "set the mode of", path_); }
    void set_times(const Attributes& like) override {
        check(futimens(descriptor_, times_of(like).data()), "set the times of", path_);
    }

    // EINVAL means that the file system has no such thing to do, as some say of folders.
    void sync() override {
        if (fsync(descriptor_) != 0 && errno != EINVAL) throw Failure(errno, "sync", path_);
    }
    void sync_and_close() override {
        sync();
        check(close(std::exchange(descriptor_, -1)), "write", path_);
    }

private:
    ssize_t read_some(std::span<char> buffer, uint64_t offset) const {
        if (!is_stream_) return pread(descriptor_, buffer.data(), buffer.size(), static_cast<off_t>(offset));
        pollfd readable{.fd = descriptor_, .events = POLLIN, .revents = 0};
        while (poll(&readable, 1, pipe_poll_ms) == 0) check_interruption();
        return ::read(descriptor_, buffer.data(), buffer.size());
    }

    int descriptor_;
    std::string path_;
    bool is_stream_;
};

class LocalTree final : public Tree {
public:
    std::string describe(const std::string& path) const override { return path; }

    std::string absolute(const std::string& path) const override {
        std::array<char, PATH_MAX> resolved{};
        if (realpath(path.c_str(), resolved.data()) == nullptr) throw Failure(errno, "reach", path);
        return resolved.data();
    }

    std::optional<Attributes> find(const std::string& path) override {
        struct stat status{};
        if (lstat(path.c_str(), &status) == 0) return convert(status);
        if (errno == ENOENT) return std::nullopt;
        throw Failure(errno, "reach", path);
    }

    // Some mounts ask their server when they are told to, and others when a file is opened.
    std::optional<Attributes> find_afresh(const std::string& path) override {
        struct statx status{};
        if (statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS,
                  &status) == 0 &&
            S_ISREG(status.stx_mode)) {
            const int descriptor = ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
            if (descriptor >= 0) close(descriptor);
        }
        return find(path);
    }

    bool may_renumber(const std::string& path) override {
        constexpr std::array<uint32_t, 5> holders_of_their_own_files{
            EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, TMPFS_MAGIC};
        struct statfs volume{};
        return statfs(path.c_str(), &volume) != 0 ||
               std::ranges::count(holders_of_their_own_files, static_cast<uint32_t>(volume.f_type)) == 0;
    }

    std::vector<Entry> list(const std::string& path) override {
        const auto close_folder = [](DIR* open) { closedir(open); };
        const std::unique_ptr<DIR, decltype(close_folder)> folder(opendir(path.c_str()));
        if (!folder) throw Failure(errno, "list", path);
        std::vector<Entry> entries;
        // NOLINTNEXTLINE(concurrency-mt-unsafe): the stream is this thread's own
        for (const dirent* entry = nullptr; errno = 0, (entry = readdir(folder.get())) != nullptr;) {
            const std::string name = entry->d_name;
            if (name == "." || name == "..") continue;
            if (const auto attributes = find(join(path, name))) entries.push_back({name, *attributes});
        }
        if (errno != 0) throw Failure(errno, "list", path);
        return entries;
    }

    std::string read_link(const std::string& path) override {
        std::array<char, PATH_MAX> target{};
        const ssize_t length = check(readlink(path.c_str(), target.data(), target.size()), "read", path);
        return {target.data(), static_cast<size_t>(length)};
    }

    void check_writable(const std::string& path) override {
        check(faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS), "write", path);
    }

    // O_NONBLOCK, since opening a FIFO would wait for its writer, deaf to signals.
    std::unique_ptr<File> open(const std::string& path, Follow follow) override {
        return open_with(path, O_RDONLY | O_NONBLOCK | (follow == Follow::yes ? 0 : O_NOFOLLOW), 0, "open");
    }
    std::unique_ptr<File> open_to_write(const std::string& path) override {
        return open_with(path, O_WRONLY | O_NONBLOCK | O_NOFOLLOW, 0, "write");
    }

    // A file system that does not know of a kind may be a mount of one that has it.
    std::optional<Xattrs> xattrs(const std::string& path) override {
        const auto get = std::bind_front(lgetxattr, path.c_str());
        const auto knows = [&](const char* name) { return get(name, nullptr, 0) >= 0 || errno == ENODATA; };
        if (!knows(posix_acl_name) && !knows(nfs4_acl_name)) return std::nullopt;
        if (!knows(any_user_xattr) && may_renumber(path)) return std::nullopt;
        return read_xattrs(std::bind_front(llistxattr, path.c_str()), get);
    }
    Xattrs visible_xattrs(const std::string& path) override {
        return read_xattrs(std::bind_front(llistxattr, path.c_str()),
                           std::bind_front(lgetxattr, path.c_str()))
            .value_or(Xattrs{});
    }
    Xattrs user_xattrs(const std::string& path) override {
        return read_user_xattrs(with_errno(llistxattr, path.c_str()), with_errno(lgetxattr, path.c_str()),
                                path);
    }
    std::optional<std::string> read_acl(const std::string& path, const char* name) override {
        return read_acl_through(with_errno(lgetxattr, path.c_str(), name), path);
    }
    bool set_xattr(const std::string& path, const std::string& name, const std::string& value) override {
        return lsetxattr(path.c_str(), name.c_str(), value.data(), value.size(), 0) == 0;
    }
    bool remove_xattr(const std::string& path, const std::string& name) override {
        return lremovexattr(path.c_str(), name.c_str()) == 0;
    }

    std::unique_ptr<File> create(const std::string& path, uint32_t mode, Umask umask) override {
        std::unique_ptr<File> file = open_with(path, O_WRONLY | O_CREAT | O_EXCL, mode, "create");
        if (umask == Umask::ignored && (mode & process_umask()) != 0) file->set_mode(mode);
        return file;
    }
    void make_folder(const std::string& path, uint32_t mode) override {
        check(mkdir(path.c_str(), mode), "create", path);
    }
    void make_link(const std::string& path, const std::string& target) override {
        check(symlink(target.c_str(), path.c_str()), "create", path);
    }
    void make_special(const std::string& path, const Attributes& like) override {
        check(mknod(path.c_str(), like.mode, makedev(like.rdev_major, like.rdev_minor)), "create", path);
    }
    void make_hard_link(const std::string& path, const std::string& existing) override {
        check(link(existing.c_str(), path.c_str()), "create", path);
    }

    void rename(const std::string& from, const std::string& to) override {
        check(::rename(from.c_str(), to.c_str()), "create", to);
    }
    // Some file systems have no hard links, and NFS has no such flag.
    bool rename_unless_taken(const std::string& from, const std::string& to) override {
        if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
        if (errno != EEXIST && errno != EINVAL) throw Failure(errno, "create", to);
        return errno == EINVAL && Tree::rename_unless_taken(from, to);
    }
    void remove_folder(const std::string& path) override { check(rmdir(path.c_str()), "remove", path); }
    void unlink(const std::string& path) override { check(::unlink(path.c_str()), "remove", path); }
    bool set_owner(const std::string& path, uint32_t uid, uint32_t gid) override {
        return was_allowed(lchown(path.c_str(), uid, gid), path);
    }
    void set_mode(const std::string& path, uint32_t mode) override {
        check(chmod(path.c_str(), mode), "set the mode of", path);
    }
    void set_times(const std::string& path, const Attributes& like) override {
        check(utimensat(AT_FDCWD, path.c_str(), times_of(like).data(), AT_SYMLINK_NOFOLLOW),
              "set the times of", path);
    }

    // A folder that may be written but not read cannot be synced.
    void sync_folder(const std::string& path) override {
        if (faccessat(AT_FDCWD, path.c_str(), R_OK, AT_EACCESS) == 0)
            open_with(path, O_RDONLY | O_DIRECTORY, 0, "sync")->sync_and_close();
    }

private:
    static std::unique_ptr<File> open_with(const std::string& path, int flags, uint32_t mode,
                                           const char* action) {
        const int descriptor = check(::open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode), action, path);
        return std::make_unique<LocalFile>(descriptor, path);
    }
};

} // namespace

std::shared_ptr<Tree> local_tree() {
    static const auto tree = std::make_shared<LocalTree>();
    return tree;
}

std::unique_ptr<File> standard_input() {
    return std::make_unique<LocalFile>(check(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "read", "-"), "-",
                                       true);
}

} // namespace nfsrdma::cli
