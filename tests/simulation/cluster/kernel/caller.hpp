// One thread in the kernel: its descriptors, and the system calls that it makes on the mount.
#pragma once

#include "tests/simulation/cluster/kernel/names.hpp"

namespace nfsrdma::simulation::cluster::kernel {

class Kernel;

class Caller final : public SystemCalls {
public:
    Caller(Kernel& kernel, Thread& running);
    ~Caller() override;

    // On descriptors: file_calls.cpp.
    io::Task<void> close(int fd) override;
    io::Task<Blob> read(int fd, uint64_t offset, size_t size) override;
    io::Task<void> write(int fd, std::optional<uint64_t> offset, Blob data) override;
    io::Task<void> fsync(int fd) override;
    io::Task<void> ftruncate(int fd, uint64_t size) override;
    io::Task<void> lock(int fd, LockType type, bool is_flock) override;
    io::Task<uint64_t> fstat(int fd) override;
    io::Task<Blob> load(int fd, uint64_t offset, size_t size) override;
    io::Task<void> store(int fd, uint64_t offset, Blob data) override;
    std::unique_ptr<SystemCalls> fork(Thread& child) override;
    io::Task<void> exit() override;
    void wake() override { superblock_.changed.notify_all(); }

    // On paths: path_calls.cpp.
    io::Task<int> open(std::string path, int flags) override;
    io::Task<uint64_t> stat(std::string path) override;
    io::Task<void> truncate(std::string path, uint64_t size) override;
    io::Task<void> unlink(std::string path) override;
    io::Task<void> rename(std::string from, std::string to) override;
    io::Task<void> link(std::string from, std::string to) override;
    io::Task<void> list(std::string path) override;

    struct Descriptor {
        DentryRef dentry;
        FileRef file;
    };

    // What /proc shows.
    Thread& thread;
    std::map<int, Descriptor> descriptors;
    std::optional<int> flags_of_open; // while it is in open(2)
    bool is_in_stat = false;

private:
    using Trust = Names::Trust;

    template <class T, class... Arguments>
    io::Task<T> with_retry(io::Task<T> (Caller::*attempt)(Trust, Arguments...), Arguments... arguments);
    io::Task<Descriptor> try_open(Trust trust, std::string path, int flags);
    io::Task<Descriptor> create(DentryRef dentry, int flags);
    io::Task<FileRef> open_inode(InodeRef inode, int flags);
    io::Task<uint64_t> try_stat(Trust trust, std::string path);
    io::Task<void> try_truncate(Trust trust, std::string path, uint64_t size);
    io::Task<void> try_unlink(Trust trust, std::string path);
    io::Task<void> try_rename(Trust trust, std::string from, std::string to);
    io::Task<void> try_link(Trust trust, std::string from, std::string to);
    io::Task<uint64_t> list_page(const Descriptor& directory, uint64_t offset);
    io::Task<void> flush(FileRef file);
    const FileRef& file_of(int fd) const { return descriptors.at(fd).file; }

    Kernel& kernel_;
    Superblock& superblock_;
    Device& device_;
    Names& names_;
    const uint64_t lock_owner_;
    int last_fd_ = 2;
};

} // namespace nfsrdma::simulation::cluster::kernel
