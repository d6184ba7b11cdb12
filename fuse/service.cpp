#include "fuse/service.hpp"

#include <fmt/core.h>
#include <sys/signalfd.h>

#include <csignal>
#include <cstring>

namespace nfsrdma::fuse {
namespace {

using namespace std::chrono_literals;

// As in nfs(5).
constexpr std::chrono::minutes background_retry{10'000};
constexpr io::Duration longest_retry_pause = 30s;
// How long the server may make no progress before the daemon leaves without it. Under `hard`, it does
// not leave while it holds written data.
constexpr io::Duration patience_after_unmount = 30s;
constexpr io::Duration patience_after_signal = 4s;
constexpr io::Duration patience_after_second_signal = 1s;

// The server may just not be up yet.
bool may_pass(const Error& error) {
    constexpr std::array passing{ETIMEDOUT, ECONNREFUSED, ECONNRESET, EHOSTUNREACH, ENETUNREACH, ENODEV};
    return std::ranges::count(passing, error.code()) > 0 ||
           (error.layer() == Layer::mount && error.code() == EPROTONOSUPPORT);
}

} // namespace

Service::Service(io::Loop& loop, Daemon& daemon, Sentinel& sentinel, const CommandLine& line,
                 Placement& placement, Options options)
    : daemon_(daemon),
      sentinel_(sentinel),
      line_(line),
      placement_(placement),
      options_(std::move(options)),
      environment_(loop, options_.rdma.threads),
      signal_watch_(loop, io::Callback::to<&Service::on_signal>(this)),
      stopping_(loop),
      progress_timer_(loop, io::Callback::to<&Service::check_progress>(this)) {
    options_.kerberos.source = tickets_;
    if (options_.tls.mode != tls::Mode::none) forbid_core_files();
    environment_.warn = [this](const std::string& message) {
        daemon_.say(placement_.point + ": " + message);
    };
}

io::Task<void> Service::run() {
    CO_ASSIGN(workers_, start_workers(environment_, options_.rdma.threads));
    CO_TRY(co_await establish());
    const bool provider_was_chosen =
        options_.protocol == Protocol::rdma && options_.provider == ProviderName::automatic;
    if (line_.verbose || provider_was_chosen) daemon_.say(options_.source() + ": " + mount_->describe());
    Result<void> served;
    if (!line_.fake) served = co_await serve();
    const Result<void> unmounted = co_await mount_->unmount();
    co_return served ? unmounted : served;
}

io::Task<void> Service::establish() {
    const MountOptions& mount = options_.mount;
    const io::TimePoint deadline =
        environment_.loop.now() +
        mount.retry_for.value_or(mount.retry_in_background ? background_retry : 0min);
    for (io::Duration pause = 1s;; pause = std::min(pause * 2, longest_retry_pause)) {
        auto establishing = Mount::establish(environment_, workers_, options_);
        auto established = co_await establishing;
        if (established) {
            mount_ = std::move(*established);
            co_return {};
        }
        if (!may_pass(established.error()) || environment_.loop.now() + pause > deadline)
            co_return established.error();
        if (pause == 1s)
            daemon_.say(established.error().message() +
                        (mount.retry_in_background ? " (retrying in the background)" : " (retrying)"));
        if (mount.retry_in_background) daemon_.detach();
        co_await stopping_.wait_at_most(pause);
    }
}

io::Task<void> Service::serve() {
    CO_TRY(catch_signals());
    Device device(*mount_, workers_, placement_);
    device.credentials().on_sender = [this](const Sender& sender) { tickets_->note_sender(sender); };
    Control control(*mount_, device);
    device.on_unmounted = [this] { stop("it was unmounted", patience_after_unmount); };
    const Result<void> mounted = co_await open(device, control);
    if (mounted) {
        daemon_.detach();
        daemon_.record(
            fmt::format("mounted {} on {}: {}", options_.source(), placement_.point, mount_->describe()));
        while (!is_stopping_) co_await stopping_.wait();
    } else {
        device.on_unmounted = [] {};
    }
    device_ = &device;
    (void)co_await control.stop();
    Result<void> closed = co_await device.close();
    device_ = nullptr;
    if (closed && mount_->superblock().write_backs.error_count() != errors_before_stopping_)
        closed = Error(Layer::nfs, EIO, "written data was lost as the mount ended");
    if (mounted && closed) daemon_.log(placement_.point + ": ended with nothing left unwritten");
    co_return mounted ? closed : mounted;
}

// Unless it has to be searched for, the mount answers nobody until its record is there.
io::Task<void> Service::open(Device& device, Control& control) {
    const Warn say = [this](const std::string& remark) { daemon_.say(remark); };
    CO_TRY(co_await device.mount(say));
    environment_.tracer.set_mountpoint(placement_.point);
    sentinel_.watch(placement_.id);
    if (placement_.id.device != 0) {
        if (const Result<void> started = control.start(placement_.id.device, device.is_shared()); !started)
            environment_.warn("it cannot be remounted, nor its options listed: " + started.error().message());
    }
    co_return co_await device.await_answer();
}

// Until now a signal simply ends the process, which holds nothing yet.
Result<void> Service::catch_signals() {
    sigset_t caught;
    sigemptyset(&caught);
    for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&caught, signal);
    pthread_sigmask(SIG_BLOCK, &caught, nullptr);
    TRY_ASSIGN(signals_,
               io::Descriptor::adopt(signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd"));
    return signal_watch_.start(signals_.get(), EPOLLIN);
}

// A closing terminal or session sends SIGHUP along with others, so that one never counts as insisting. Others
// come twice by accident too, so even then the server gets a moment.
void Service::on_signal() {
    signalfd_siginfo signal{};
    if (read(signals_.get(), &signal, sizeof signal) <= 0) return;
    if (signal.ssi_signo != SIGHUP) ++insistence_;
    stop(fmt::format("SIG{} from process {}", sigabbrev_np(static_cast<int>(signal.ssi_signo)),
                     signal.ssi_pid),
         insistence_ > 1 ? patience_after_second_signal : patience_after_signal);
}

void Service::stop(const std::string& cause, io::Duration patience) {
    if (!is_stopping_) {
        daemon_.log(placement_.point + ": ending: " + cause);
        errors_before_stopping_ = mount_->superblock().write_backs.error_count();
    }
    if (std::exchange(is_stopping_, true) && patience >= patience_) return;
    stopping_.notify_all();
    patience_ = patience;
    unwritten_ = mount_->superblock().write_backs.bytes_held();
    progress_timer_.start_after(patience_);
}

void Service::check_progress() {
    const size_t left = mount_->superblock().write_backs.bytes_held();
    const bool has_progressed = left < std::exchange(unwritten_, left);
    const bool may_hold_data = left > 0 || (device_ != nullptr && device_->is_collecting_pages());
    if (!has_progressed && (!may_hold_data || options_.retry.soft_error || insistence_ > 1)) return give_up();
    if (!has_progressed && !std::exchange(has_said_why_it_waits_, true)) {
        environment_.warn(fmt::format("waiting for the server to take written data; {} SIGTERM gives it up",
                                      insistence_ > 0 ? "another" : "a second"));
    }
    progress_timer_.start_after(patience_);
}

void Service::give_up() {
    if (const size_t left = mount_->superblock().write_backs.bytes_held(); left > 0)
        environment_.warn(fmt::format("giving up on the server: up to {} written bytes may be lost", left));
    mount_->abort(Error(Layer::transport, EIO, "the mount ended while the server was away"));
}

} // namespace nfsrdma::fuse
