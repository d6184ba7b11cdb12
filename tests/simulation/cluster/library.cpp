// Makes a thread's system calls as lib/api would, on a superblock that has no kernel.
#include "lib/vfs/directory.hpp"
#include "lib/vfs/operations.hpp"
#include "lib/vfs/pathnames.hpp"
#include "tests/simulation/cluster/client.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

io::Payload payload_of(Blob& bytes) {
    return io::Slice{bytes.data(), bytes.size()};
}

class LibraryCalls final : public SystemCalls {
public:
    LibraryCalls(vfs::Superblock& superblock, Thread& thread) : superblock_(superblock), thread_(thread) {}

    io::Task<int> open(std::string path, int flags) override {
        vfs::Pathnames paths = pathnames();
        CO_ASSIGN(auto file, co_await paths.open(path, flags, 0666));
        files_[++last_fd_] = std::move(file);
        co_return last_fd_;
    }

    // It counts as a sync.
    io::Task<void> close(int fd) override {
        const std::unique_ptr<vfs::OpenFile> file = std::move(files_.extract(fd).mapped());
        Result<void> closed = co_await file->close();
        if (!file->mode().write) co_return closed;
        if (closed) closed = file->lost_since_open();
        file->mark_errors_seen();
        co_return closed;
    }

    io::Task<Blob> read(int fd, uint64_t offset, size_t size) override {
        Blob data(size);
        const io::Payload destination = payload_of(data);
        CO_ASSIGN(const size_t count, co_await files_.at(fd)->read(offset, destination));
        data.resize(count);
        co_return data;
    }

    // To append, a program asks for the size.
    io::Task<void> write(int fd, std::optional<uint64_t> offset, Blob data) override {
        if (!offset) {
            CO_ASSIGN(offset, co_await fstat(fd));
        }
        auto writing = files_.at(fd)->write(*offset, payload_of(data));
        co_return co_await writing;
    }

    io::Task<void> fsync(int fd) override { return files_.at(fd)->sync(); }

    io::Task<void> ftruncate(int fd, uint64_t size) override {
        OpenContext& context = files_.at(fd)->context();
        return resize(files_.at(fd)->inode(), context.caller(), size, &context);
    }

    io::Task<void> lock(int fd, LockType type, bool is_flock) override {
        const FileLock wanted{
            .type = type, .owner = {static_cast<uint64_t>(thread_.id)}, .is_flock = is_flock};
        vfs::LockWait wait(superblock_.loop());
        co_return co_await vfs::set_lock(*files_.at(fd), wanted, type == LockType::none ? nullptr : &wait);
    }

    io::Task<uint64_t> fstat(int fd) override {
        const Caller caller = files_.at(fd)->context().caller();
        CO_ASSIGN(const Attributes attributes, co_await vfs::get_attributes(files_.at(fd)->inode(), caller));
        co_return attributes.size;
    }

    io::Task<uint64_t> stat(std::string path) override {
        vfs::Pathnames paths = pathnames();
        CO_ASSIGN(const Attributes attributes, co_await paths.stat(path, Follow::last_link));
        co_return attributes.size;
    }

    io::Task<void> truncate(std::string path, uint64_t size) override {
        vfs::Pathnames paths = pathnames();
        CO_ASSIGN(const vfs::InodeRef inode, co_await paths.find(path));
        const Caller caller = paths.caller();
        co_return co_await resize(*inode, caller, size, nullptr);
    }

    io::Task<void> unlink(std::string path) override {
        vfs::Pathnames paths = pathnames();
        co_return co_await paths.remove(path, false);
    }

    io::Task<void> rename(std::string from, std::string to) override {
        vfs::Pathnames paths = pathnames();
        co_return co_await paths.rename(from, paths, to);
    }

    io::Task<void> link(std::string from, std::string to) override {
        vfs::Pathnames paths = pathnames();
        co_return co_await paths.link(from, paths, to);
    }

    io::Task<void> list(std::string path) override {
        vfs::Pathnames paths = pathnames();
        CO_ASSIGN(const vfs::InodeRef inode, co_await paths.find(path));
        vfs::Directory directory(inode, paths.credential);
        CO_TRY(co_await directory.entries_after(0, true));
        co_return {};
    }

    io::Task<void> exit() override {
        while (!files_.empty()) (void)co_await close(files_.begin()->first);
        co_return {};
    }

private:
    vfs::Pathnames pathnames() const {
        return {superblock_, std::make_shared<rpc::Credential>(rpc::AuthFlavor::sys, thread_.user), "/"};
    }

    static io::Task<void> resize(vfs::Inode& inode, Caller caller, uint64_t size, OpenContext* file) {
        const AttributeChanges changes{.size = size};
        co_return co_await vfs::set_attributes(inode, caller, changes, file);
    }

    vfs::Superblock& superblock_;
    Thread& thread_;
    std::map<int, std::unique_ptr<vfs::OpenFile>> files_;
    int last_fd_ = 0;
};

class Library final : public Host {
public:
    explicit Library(HostSetup setup) : client_(std::move(setup)) { client_.mount(); }

    std::unique_ptr<SystemCalls> enter(Thread& thread) override {
        return std::make_unique<LibraryCalls>(client_.superblock(), thread);
    }
    bool has_kernel() const override { return false; }
    bool serves_all_users() const override { return true; }
    void unmount() override { client_.unmount(); }

private:
    Client client_;
};

} // namespace

std::unique_ptr<Host> make_library_client(HostSetup setup) {
    return std::make_unique<Library>(std::move(setup));
}

} // namespace nfsrdma::simulation::cluster
