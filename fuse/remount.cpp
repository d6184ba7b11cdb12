#include "fuse/remount.hpp"

#include "fuse/mount_flags.hpp"
#include "fuse/mount_point.hpp"
#include "lib/base/daemon_link.hpp"
#include "lib/config/settings.hpp"

namespace nfsrdma::fuse {
namespace {

namespace request = base::daemon_request;
using Silence = base::DaemonLink::Silence;

constexpr unsigned long read_only = MS_RDONLY;

Error failure(int code, const std::string& cause) {
    return {Layer::system, code, cause};
}

Error explain(Silence silence) {
    if (silence == Silence::dead) return failure(ENOTCONN, "its daemon has ended").with_remedy("unmount it");
    if (silence == Silence::restarting)
        return failure(EAGAIN, "its daemon is being replaced").with_remedy("try again");
    if (silence == Silence::stopped)
        return failure(EAGAIN, "its daemon is stopped").with_remedy("send that SIGCONT");
    return failure(ETIMEDOUT, "its daemon does not answer");
}

class Remount {
public:
    Remount(const CommandLine& line, const Warn& warn) : line_(line), warn_(warn) {}

    Result<void> run() {
        TRY(find_mount());
        TRY_ASSIGN(const Options wanted, read_options());
        const unsigned long before = flags_of(mount_);
        // mount(8) passes on the table's options if there is no fstab line. Those name no `suid` and no
        // `dev`.
        const bool is_from_table = base::option_in(base::split_options(line_.options), "user_id").has_value();
        const unsigned long after = flags_for(wanted, is_from_table ? 0 : before & flags_by_default);
        if (line_.fake) return {};

        if (wanted.read_only) TRY(ask(request::flush));
        TRY(set_flags(after));
        Result<void> done = wanted.read_only ? ask(request::settle) : Result<void>();
        if (done && ((before ^ after) & MS_SYNCHRONOUS) != 0)
            done = ask(wanted.synchronous ? request::sync : request::async);
        if (!done) {
            restore_flags();
            return done;
        }
        if (const unsigned long lifted =
                before & ~after & restricting_flags & ~read_only & ~wanted.mount.flags_off)
            warn_(fmt::format("{} is no longer {}", mount_.point, names_of(lifted)));
        return {};
    }

private:
    Result<void> find_mount() {
        const auto place = base::mount_holding(line_.mountpoint, base::read_mountinfo(), base::may_be_own);
        if (!place || !place->is_its_root) return failure(EINVAL, "nothing is mounted there");
        mount_ = place->mount;
        TRY_ASSIGN(const MountId topmost, mount_at(mount_.point));
        if (topmost.device != mount_.device) return failure(EINVAL, "another mount covers it");
        std::optional<base::MountRecord> record =
            mount_.is_fuse() ? base::find_mount_record(mount_) : std::nullopt;
        if (!record && mount_.type != base::own_mount_type)
            return failure(EINVAL, "that is a mount of type " + mount_.type);
        if (!record) {
            return failure(ENOENT, "its daemon has no record in this /dev/shm that this user may read")
                .with_remedy("remount where it was mounted; `mount -i` changes the flags without flushing");
        }
        record_ = std::move(*record);
        return {};
    }

    Result<Options> read_options() const {
        TRY_ASSIGN(const Options asked, parse_options(record_.source, record_.asked, true));
        TRY_ASSIGN(Options agreed, parse_options(record_.source, record_.agreed, true));
        // The table has SELinux's own spelling of each.
        for (auto& [name, label] : agreed.mount.labels) label = mount_.option(name).value_or(label);

        Options running = asked;
        running.read_only = asked.read_only || mount_.has("ro");
        running.warnings.clear();
        TRY_ASSIGN(Options wanted, parse_remount_options(running, line_.source, line_.options, line_.sloppy));
        TRY(check_settings_kept(wanted, asked, agreed));
        if (asked.read_only && !wanted.read_only)
            return failure(EROFS, "its daemon was handed the mount, and was told to serve it read-only");
        for (const std::string& warning : wanted.warnings) warn_(warning);
        return wanted;
    }

    Result<void> set_flags(unsigned long flags) const {
        if (mount(nullptr, mount_.point.c_str(), nullptr, MS_REMOUNT | flags, nullptr) == 0) return {};
        if (errno == EBUSY)
            return failure(EBUSY, "it is busy: a file is open for writing, or is removed and open");
        if (errno == EPERM)
            return failure(EPERM, "that takes root, in the user namespace in which it was mounted");
        return Error(Layer::system, errno);
    }

    // A mount can be read-only by itself, over a superblock that is not.
    void restore_flags() const {
        const unsigned long flags = flags_of(mount_);
        (void)set_flags(base::option_in(mount_.shared_options, "ro") ? flags : flags & ~read_only);
        (void)set_flags(flags | MS_BIND);
    }

    // Under `hard` it waits for the server for as long as that takes.
    Result<void> ask(const char* what) {
        base::DaemonLink link(record_.folder);
        if (!link.ask(what)) return explain(link.silence());
        std::optional<base::Fields> answer;
        while (!(answer = link.receive(base::DaemonLink::patience))) {
            if (const Silence silence = link.silence();
                silence != Silence::unresponsive || link.has_hung_up())
                return explain(silence);
            if (!std::exchange(has_said_why_it_waits_, true))
                warn_("waiting for the server to take written data");
        }
        if (answer->values.contains("error")) return failure(EIO, answer->first("error"));
        return {};
    }

    const CommandLine& line_;
    const Warn& warn_;
    base::MountInfo mount_;
    base::MountRecord record_;
    bool has_said_why_it_waits_ = false;
};

} // namespace

Result<void> remount(const CommandLine& line, const Warn& warn) {
    const Result<void> done = Remount(line, warn).run();
    return done ? done : done.error().prefixed("cannot remount " + line.mountpoint);
}

} // namespace nfsrdma::fuse
