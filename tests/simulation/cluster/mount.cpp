// Joins the model of the kernel to the real daemon, through libfuse, in place of /dev/fuse and /proc.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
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
        if (!is_silenced) kernel_.spawn(kernel_.expire_name(fuse::inode_number(directory), name));
    }
    void expire_attributes(const vfs::Inode& inode) override {
        if (!is_silenced) kernel_.expire_attributes(fuse::inode_number(inode));
    }
    io::Task<void> extend(const vfs::Inode& inode, uint64_t size) override {
        return is_silenced ? KernelCache::extend(inode, size)
                           : kernel_.extend(fuse::inode_number(inode), size);
    }
    void expire_pages(const vfs::Inode& inode) override { kernel_.spawn(drop_pages(inode)); }
    io::Task<void> drop_pages(const vfs::Inode& inode) override {
        return is_silenced ? KernelCache::drop_pages(inode) : kernel_.drop_pages(fuse::inode_number(inode));
    }

    bool is_silenced = false;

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
        constexpr int most_attempts = 8;
        for (int attempt = 0; attempt <= most_attempts; ++attempt) {
            const Result<uint64_t> taken = co_await kernel_.stat_through(thread, inode, attempt > 0);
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

// One process. Nothing can destroy its coroutines at a crash, so they run on, cut off from the kernel and
// from the server.
class Daemon : io::NonMovable {
public:
    Daemon(HostSetup setup, bool keeps_ledger)
        : environment_(setup.environment),
          ledger_(keeps_ledger ? std::move(rpc::Ledger::create(stored::format).value()) : nullptr),
          client(std::move(setup)) {
        environment_.ledger = ledger_.get();
    }
    ~Daemon() { environment_.ledger = nullptr; }

    void await_takeover() { environment_.awaits_takeover = true; }

    void connect_to(kernel::Kernel& kernel) {
        kernel_ = &kernel;
        connection.emplace(client.superblock(), client.options, client.credential, notifier_.emplace(kernel),
                           processes_.emplace(kernel));
        require(
            connection->create_session() && connection->send_through(::open("/dev/null", O_RDWR | O_CLOEXEC),
                                                                     std::bind_front(&Daemon::reply, this)),
            "libfuse makes no session");
        kernel.superblock.device.daemon = [this](io::ConstBytes request) { dispatch(request); };
    }

    // Gives what its ledger holds at this instant.
    rpc::Heritage die() {
        const io::Descriptor copy(memfd_create("ledger", MFD_CLOEXEC));
        off_t copied = 0;
        require(sendfile(copy.get(), ledger_->descriptor(), &copied, INT32_MAX) > 0,
                "the ledger cannot be copied");
        kernel_ = nullptr;
        notifier_->is_silenced = true;
        client.cut_off();
        return rpc::Heritage::read(copy.get(), stored::format).value();
    }

private:
    ssize_t reply(std::span<const iovec> parts) {
        Blob whole;
        for (const iovec& part : parts) {
            const auto* start = static_cast<const std::byte*>(part.iov_base);
            whole.insert(whole.end(), start, start + part.iov_len);
        }
        if (kernel_ != nullptr) kernel_->superblock.device.take_reply(whole);
        return static_cast<ssize_t>(whole.size());
    }

    void dispatch(io::ConstBytes request) {
        constexpr size_t buffer_size = size_t{64} << 10;
        if (!buffer_) buffer_ = std::move(environment_.buffers.acquire(buffer_size).value());
        const io::Bytes room = buffer_.first(request.size()).bytes();
        io::copy_bytes(request, room.data());
        connection->dispatch(buffer_, room);
    }

    rpc::Environment& environment_;
    const std::unique_ptr<rpc::Ledger> ledger_;
    kernel::Kernel* kernel_ = nullptr;
    std::optional<Notifier> notifier_;
    std::optional<Processes> processes_;
    io::Buffer buffer_;

public:
    Client client;
    std::optional<fuse::Connection> connection;
};

class Mount final : public MountHost {
public:
    Mount(HostSetup setup, bool may_crash)
        : world_(setup.world), kernel_(world_), taking_over_(world_.environment.loop) {
        Daemon& first = daemons_.emplace_back(std::move(setup), may_crash);
        first.client.mount();
        first.connect_to(kernel_);
        require(world_.finish(kernel_.start()).has_value(), "the daemon refuses INIT");
    }

    std::unique_ptr<SystemCalls> enter(Thread& thread) override {
        return std::make_unique<kernel::Caller>(kernel_, thread);
    }
    bool has_kernel() const override { return true; }
    bool serves_all_users() const override {
        return daemons_.back().client.options.mount.allow_other.value();
    }
    bool is_invalidating() const override { return kernel_.is_being_notified(); }
    void reclaim_memory() override { kernel_.reclaim_memory(); }

    bool has_daemon() const override { return taking_over_.running() == 0; }
    bool has_changes_under_way() const override {
        return kernel_.superblock.device.awaits_change() ||
               daemons_.back().client.superblock().write_backs.bytes_held() > 0;
    }
    void crash(HostSetup successor) override {
        rpc::Heritage heritage = daemons_.back().die();
        kernel_.superblock.device.lose_daemon();
        taking_over_.spawn(take_over(daemons_.emplace_back(std::move(successor), true), std::move(heritage)));
    }

    void unmount() override {
        await_quiet();
        require(world_.finish(daemons_.back().connection->close()).has_value(),
                "the daemon cannot close its files");
        await_quiet();
        kernel_.names.drop_unused(100);
        await_quiet();
        for (Daemon& daemon : daemons_) {
            if (&daemon != &daemons_.back()) (void)world_.finish(daemon.connection->close());
            daemon.client.unmount();
        }
        await_quiet();
        kernel_.superblock.device.daemon = nullptr;
    }

private:
    io::Task<void> take_over(Daemon& daemon, rpc::Heritage heritage) {
        Takeover takeover{heritage};
        daemon.await_takeover();
        Result<void> outcome = co_await daemon.client.mount_despite_faults();
        if (outcome) outcome = co_await vfs::prepare_takeover(daemon.client.superblock(), takeover);
        if (outcome) daemon.connect_to(kernel_);
        if (outcome) outcome = daemon.connection->take_over(takeover);
        require(outcome.has_value(), "a daemon cannot take over: ", outcome ? "" : outcome.error().message());
        world_.note("daemons that have taken over");
        kernel_.superblock.device.resume();
        co_return {};
    }

    void await_quiet() {
        require(world_.run_until([this] { return has_daemon() && kernel_.is_idle(); }, 10min),
                "the daemon leaves a request unanswered");
    }

    World& world_;
    kernel::Kernel kernel_;
    std::deque<Daemon> daemons_; // the last is alive
    io::TaskGroup taking_over_;
};

} // namespace

std::unique_ptr<MountHost> make_mount(HostSetup setup, bool may_crash) {
    return std::make_unique<Mount>(std::move(setup), may_crash);
}

} // namespace nfsrdma::simulation::cluster
