// Joins the model of the kernel to the real daemon, through libfuse, in place of /dev/fuse and /proc.
#include <fcntl.h>
#include <sys/syscall.h>

#include "fuse/connection.hpp"
#include "fuse/inodes.hpp"
#include "tests/simulation/cluster/client.hpp"
#include "tests/simulation/cluster/kernel/kernel.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

class Notifier final : public vfs::KernelCache {
public:
    explicit Notifier(kernel::Kernel& kernel) : kernel_(kernel) {}

    void expire_name(const vfs::Inode& directory, const std::string& name, bool /*exists*/) override {
        kernel_.spawn(kernel_.expire_name(fuse::inode_number(directory), name));
    }
    void expire_attributes(const vfs::Inode& inode) override {
        kernel_.expire_attributes(fuse::inode_number(inode));
    }
    void extend(const vfs::Inode& inode, uint64_t size) override {
        kernel_.store_nothing(fuse::inode_number(inode), size);
    }
    void expire_pages(const vfs::Inode& inode) override { kernel_.spawn(drop_pages(inode)); }
    io::Task<void> drop_pages(const vfs::Inode& inode) override {
        return kernel_.drop_pages(fuse::inode_number(inode));
    }

private:
    kernel::Kernel& kernel_;
};

class Processes final : public fuse::Processes {
public:
    explicit Processes(kernel::Kernel& kernel) : kernel_(kernel) {}

    std::vector<uint32_t> groups_of(pid_t thread) override { return status_of(thread).user.groups; }
    io::Task<std::vector<uint32_t>> listed_groups(uint32_t /*uid*/) override {
        co_return std::vector<uint32_t>();
    }
    io::Task<std::vector<std::string>> mount_points() override { co_return std::vector<std::string>(); }
    bool is_being_killed(pid_t thread) override { return status_of(thread).is_dying(); }
    bool was_interrupted(pid_t /*thread*/) override { return false; } // the model loses no INTERRUPT
    bool is_exiting(pid_t thread) override { return status_of(thread).is_exiting; }
    int protection(const std::string& /*name*/) override { return 1; }
    io::Task<std::string> text_at(pid_t /*thread*/, uint64_t /*address*/) override {
        co_return std::string();
    }

    io::Task<bool> can_start_at_any(pid_t thread, std::vector<uint64_t> inodes) override {
        co_await Pause(kernel_.superblock.world);
        co_return kernel_.can_start_at_any(thread, inodes);
    }

    // Every call but open(2) and stat(2) passes for one that changes something, and opens nothing.
    io::Task<std::optional<fuse::SystemCall>> system_call_of(pid_t thread) override {
        co_await Pause(kernel_.superblock.world);
        std::optional<fuse::SystemCall> call;
        if (const kernel::Caller* caller = kernel_.caller(thread)) {
            call.emplace().number = caller->flags_of_open ? SYS_openat
                                    : caller->is_in_stat  ? SYS_statx
                                                          : SYS_unlinkat;
            call->arguments[2] = static_cast<uint64_t>(caller->flags_of_open.value_or(0));
        }
        co_return call;
    }

    io::Task<bool> stat_until_size(pid_t thread, uint64_t inode, uint64_t size) override {
        constexpr int most_attempts = 8; // as Procfs
        for (int attempt = 0; attempt < most_attempts; ++attempt) {
            const Result<uint64_t> taken = co_await kernel_.stat_through(thread, inode);
            if (taken && *taken == size) co_return true;
        }
        co_return false;
    }

private:
    const Thread& status_of(pid_t thread) const {
        const kernel::Caller* caller = kernel_.caller(thread);
        return caller != nullptr ? caller->thread : nobody_;
    }

    kernel::Kernel& kernel_;
    const Thread nobody_{};
};

class Mount final : public Host {
public:
    explicit Mount(HostSetup setup)
        : client_(std::move(setup)),
          kernel_(client_.world),
          notifier_(kernel_),
          processes_(kernel_),
          connection_(client_.superblock(), client_.options, client_.credential, notifier_, processes_) {
        require(connection_.create_session() &&
                    connection_.send_through(::open("/dev/null", O_RDWR | O_CLOEXEC),
                                             std::bind_front(&Mount::take_reply, this)),
                "libfuse makes no session");
        kernel_.superblock.device.daemon = [this](io::ConstBytes request) { dispatch(request); };
        require(client_.world.finish(kernel_.start()).has_value(), "the daemon refuses INIT");
    }

    std::unique_ptr<SystemCalls> enter(Thread& thread) override {
        return std::make_unique<kernel::Caller>(kernel_, thread);
    }
    bool has_kernel() const override { return true; }
    bool serves_all_users() const override { return client_.options.mount.allow_other.value(); }
    bool is_invalidating() const override { return kernel_.is_being_notified(); }
    void reclaim_memory() override { kernel_.reclaim_memory(); }

    void unmount() override {
        await_quiet();
        require(client_.world.finish(connection_.close()).has_value(), "the daemon cannot close its files");
        await_quiet();
        kernel_.names.drop_unused(100);
        await_quiet();
        client_.unmount();
        await_quiet();
        kernel_.superblock.device.daemon = nullptr;
    }

private:
    ssize_t take_reply(std::span<const iovec> parts) {
        Blob reply;
        for (const iovec& part : parts) {
            const auto* start = static_cast<const std::byte*>(part.iov_base);
            reply.insert(reply.end(), start, start + part.iov_len);
        }
        kernel_.superblock.device.take_reply(reply);
        return static_cast<ssize_t>(reply.size());
    }

    void dispatch(io::ConstBytes request) {
        constexpr size_t buffer_size = size_t{64} << 10;
        if (!buffer_)
            buffer_ = std::move(client_.superblock().environment.buffers.acquire(buffer_size).value());
        const io::Bytes room = buffer_.first(request.size()).bytes();
        io::copy_bytes(request, room.data());
        connection_.dispatch(buffer_, room);
    }

    void await_quiet() {
        require(client_.world.run_until([this] { return kernel_.is_idle(); }, 10min),
                "the daemon leaves a request unanswered");
    }

    Client client_;
    kernel::Kernel kernel_;
    Notifier notifier_;
    Processes processes_;
    fuse::Connection connection_;
    io::Buffer buffer_;
};

} // namespace

std::unique_ptr<Host> make_mount(HostSetup setup) {
    return std::make_unique<Mount>(std::move(setup));
}

} // namespace nfsrdma::simulation::cluster
