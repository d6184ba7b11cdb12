// Serving, and keeping the supervisor informed.
#include "fuse/service.hpp"

#include <fmt/core.h>

#include "fuse/exit_status.hpp"
#include "lib/config/settings.hpp"

namespace nfsrdma::fuse {

Service::Service(io::Loop& loop, Daemon& daemon, SupervisorLink& supervisor, Placement& placement,
                 Options options, Succession* succession)
    : daemon_(daemon),
      supervisor_(supervisor),
      placement_(placement),
      options_(std::move(options)),
      succession_(succession),
      asked_(succession != nullptr ? succession->asked : list_settings(options_)),
      environment_(loop, options_.rdma.threads),
      supervisor_watch_(loop, io::Callback::to<&Service::on_supervisor>(this)),
      signal_watch_(loop, io::Callback::to<&Service::on_signal>(this)),
      stopping_(loop),
      progress_timer_(loop, io::Callback::to<&Service::check_progress>(this)) {
    environment_.awaits_takeover = succession_ != nullptr;
    options_.kerberos.source = tickets_;
    if (options_.tls.mode != tls::Mode::none) forbid_core_files();
    environment_.warn = [this](const std::string& message) {
        daemon_.say(placement_.point + ": " + message);
    };
}

io::Task<void> Service::run(bool is_verbose) {
    if (supervisor_) {
        CO_TRY(supervisor_watch_.start(supervisor_.descriptor(), EPOLLIN));
        open_ledger();
        if (succession_ != nullptr && why_no_successor_ && succession_->is_planned)
            co_return *why_no_successor_;
    }
    CO_ASSIGN(workers_, start_workers(environment_, options_.rdma.threads));
    CO_TRY(co_await establish());
    const bool provider_was_chosen =
        options_.protocol == Protocol::rdma && options_.provider == ProviderName::automatic;
    if (is_verbose || provider_was_chosen) daemon_.say(options_.source() + ": " + mount_->describe());
    Result<void> served;
    if (supervisor_) served = co_await serve();
    const Result<void> unmounted = co_await mount_->unmount();
    co_return served ? unmounted : served;
}

// The kernel ties a request that came over io_uring to the process that has it.
void Service::open_ledger() {
    if (options_.mount.io_uring) {
        why_no_successor_ = Error(Layer::usage, EOPNOTSUPP, "a mount with io_uring cannot change its daemon");
        return;
    }
    const auto do_without = [this](const Error& cause) {
        environment_.warn("it cannot be upgraded, nor outlive a crash of its daemon: " + cause.message());
        why_no_successor_ = cause;
    };
    auto created = rpc::Ledger::create(stored::format);
    if (!created) return do_without(created.error());
    ledger_ = std::move(*created);
    ledger_->on_failure = do_without;
    ledger_->keep_open = [this](int descriptor) { supervisor_.send(message::keep, {}, {&descriptor, 1}); };
    environment_.ledger = ledger_.get();
}

void Service::detach() {
    daemon_.detach();
    supervisor_.send(message::detach);
}

io::Task<void> Service::serve() {
    CO_TRY(catch_signals());
    Device device(*mount_, workers_, placement_);
    device.connection().credentials.on_sender = [this](const Sender& sender) {
        tickets_->note_sender(sender);
    };
    device.connection().ticket_cache_of = [this](uint32_t uid) { return tickets_->cache_of(uid); };
    Handover handover(device, supervisor_, why_no_successor_);
    handover_ = &handover;
    Control control(*mount_, device, handover);
    device.on_unmounted = [this] { on_unmounted(); };
    auto starting = succession_ != nullptr ? succeed(device, control) : open(device, control);
    const Result<void> mounted = co_await starting;
    if (mounted) {
        while (!is_stopping_) co_await stopping_.wait();
    } else {
        device.on_unmounted = [] {};
    }
    supervisor_.send(message::ending);
    device_ = &device;
    (void)co_await control.stop();
    handover_ = nullptr;
    Result<void> closed = co_await device.close();
    device_ = nullptr;
    if (closed && mount_->superblock().write_backs.error_count() != errors_before_stopping_)
        closed = Error(Layer::nfs, EIO, "written data was lost as the mount ended");
    if (mounted && closed) daemon_.log(placement_.point + ": ended with nothing left unwritten");
    co_return mounted ? closed : mounted;
}

// Unless it has to be searched for, the mount answers nobody until its record is there and the supervisor can
// replace this daemon.
io::Task<void> Service::open(Device& device, Control& control) {
    const Warn say = [this](const std::string& remark) { daemon_.say(remark); };
    CO_TRY(co_await device.mount(say));
    supervisor_.send(message::mounted, {{{"point", placement_.point},
                                         {"device", std::to_string(placement_.id.device)},
                                         {"unique", std::to_string(placement_.id.unique)}}});
    announce_service(device);
    publish(control);
    CO_TRY(co_await device.await_answer());
    detach();
    daemon_.record(
        fmt::format("mounted {} on {}: {}", options_.source(), placement_.point, mount_->describe()));
    co_return {};
}

void Service::publish(Control& control) {
    environment_.tracer.set_mountpoint(placement_.point);
    if (placement_.id.device == 0) return;
    const Result<void> started =
        control.start(placement_.id.device, asked_, succession_ != nullptr ? succession_->folder : "");
    if (started) return supervisor_.send(message::published, {{{"folder", control.folder()}}});
    environment_.warn("it cannot be remounted or upgraded, nor its options listed: " +
                      started.error().message());
}

void Service::announce_service(const Device& device) {
    std::vector<int> descriptors;
    if (!why_no_successor_) descriptors = {device.descriptor(), ledger_->descriptor()};
    supervisor_.send(message::serving, Succession::brief(*mount_, placement_, asked_, device.is_shared()),
                     descriptors);
}

// In the foreground the supervisor is the process that stands for the mount.
void Service::on_supervisor() {
    std::optional<SupervisorLink::Message> heard = supervisor_.receive();
    const bool has_gone = !heard;
    if (handover_ != nullptr) handover_->hear(std::move(heard));
    if (!has_gone) return;
    supervisor_watch_.stop();
    if (!mount_) {
        environment_.tracer.remove_file();
        _exit(mount_failed);
    }
    if (!daemon_.is_detached()) return on_abandoned();
    environment_.warn(
        "its supervisor was killed, so it cannot be upgraded, nor outlive a crash of its daemon");
}

} // namespace nfsrdma::fuse
