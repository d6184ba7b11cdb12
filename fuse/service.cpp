#include "fuse/service.hpp"

#include <fmt/core.h>
#include <sys/signalfd.h>

#include <csignal>
#include <cstring>

#include "fuse/exit_status.hpp"
#include "lib/config/settings.hpp"

namespace nfsrdma::fuse {
namespace {

using namespace std::chrono_literals;

// As in nfs(5).
constexpr std::chrono::minutes background_retry{10'000};
constexpr io::Duration longest_retry_pause = 30s;
// Short, since a server that has restarted gives locks back only during its grace period.
constexpr io::Duration pause_after_crash = 2s;
constexpr std::chrono::minutes patience_with_refusals{2};
constexpr std::chrono::seconds shortest_grace_period{5};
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
        if (handover_ != nullptr) handover_->obstacle = cause;
    };
    auto created = rpc::Ledger::create(stored::format);
    if (!created) return do_without(created.error());
    ledger_ = std::move(*created);
    ledger_->on_failure = do_without;
    ledger_->keep_open = [this](int descriptor) { supervisor_.send(message::keep, {}, {&descriptor, 1}); };
    environment_.ledger = ledger_.get();
}

// After a crash, programs wait for the server as they would have with no crash.
io::TimePoint Service::end_of_retries() const {
    const io::TimePoint now = environment_.loop.now();
    const MountOptions& mount = options_.mount;
    if (succession_ == nullptr)
        return now + mount.retry_for.value_or(mount.retry_in_background ? background_retry : 0min);
    if (succession_->is_planned) return now;
    return options_.retry.soft_error ? now + options_.retry.patience() : io::never;
}

// After a crash, a device may come back and a user run kinit. And a server that is starting may refuse
// anything for a while.
bool Service::is_worth_retrying(const Error& error) {
    if (may_pass(error)) return true;
    if (succession_ == nullptr) return false;
    if (error.layer() == Layer::transport || rpc::lacks_ticket(Result<void>(error))) return true;
    const io::TimePoint now = environment_.loop.now();
    first_refused_ = std::min(first_refused_, now);
    return now < first_refused_ + patience_with_refusals;
}

// If a ticket has come or gone since the mount was made, the same options give another flavour.
io::Task<std::unique_ptr<Mount>> Service::reach_server() {
    auto establishing = Mount::establish(environment_, workers_, options_);
    CO_ASSIGN(std::unique_ptr<Mount> mount, co_await establishing);
    if (succession_ == nullptr || mount->agreed_options().flavors.front() == succession_->flavor)
        co_return mount;
    (void)co_await mount->unmount();
    mount.reset();
    Options pinned = options_;
    pinned.flavor_of_export = succession_->flavor;
    auto insisting = Mount::establish(environment_, workers_, std::move(pinned));
    co_return co_await insisting;
}

io::Task<void> Service::establish() {
    const MountOptions& mount = options_.mount;
    const io::TimePoint deadline = end_of_retries();
    const io::Duration longest_pause = succession_ != nullptr ? pause_after_crash : longest_retry_pause;
    bool has_said_why = false;
    for (io::Duration pause = 1s;; pause = std::min(pause * 2, longest_pause)) {
        auto established = co_await reach_server();
        if (established) {
            mount_ = std::move(*established);
            co_return {};
        }
        const Error& error = established.error();
        if (!is_worth_retrying(error) || environment_.loop.now() + pause > deadline) co_return error;
        if (!std::exchange(has_said_why, true))
            daemon_.say(error.message() +
                        (mount.retry_in_background ? " (retrying in the background)" : " (retrying)"));
        if (mount.retry_in_background) detach();
        co_await stopping_.wait_at_most(pause);
    }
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
    Handover handover(device, supervisor_);
    handover.obstacle = why_no_successor_;
    handover_ = &handover;
    Control control(*mount_, device, handover);
    device.on_unmounted = [this] { stop("it was unmounted", patience_after_unmount); };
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

// Unless it has to be searched for, the mount answers nobody until its record is there.
io::Task<void> Service::open(Device& device, Control& control) {
    const Warn say = [this](const std::string& remark) { daemon_.say(remark); };
    CO_TRY(co_await device.mount(say));
    supervisor_.send(message::mounted, {{{"point", placement_.point},
                                         {"device", std::to_string(placement_.id.device)},
                                         {"unique", std::to_string(placement_.id.unique)}}});
    publish(control);
    CO_TRY(co_await device.await_answer());
    announce_service(device);
    detach();
    daemon_.record(
        fmt::format("mounted {} on {}: {}", options_.source(), placement_.point, mount_->describe()));
    co_return {};
}

// A successor that fails must leave the mount, and all that the server holds for it, as they are.
io::Task<void> Service::succeed(Device& device, Control& control) {
    Result<void> outcome = co_await take_over(device);
    if (outcome) {
        publish(control);
        (void)co_await device.connection().finish_closes(succession_->failed_requests);
        outcome = device.begin_serving();
    }
    if (!outcome) {
        supervisor_.send_failure(outcome.error());
        environment_.tracer.remove_file();
        _exit(mount_failed);
    }
    daemon_.log(fmt::format("{}: daemon {} of version {} has taken over: {}", placement_.point, getpid(),
                            NFSRDMA_VERSION, mount_->describe()));
    co_return {};
}

io::Task<void> Service::take_over(Device& device) {
    const auto await_message = [this](const char* kind) -> Result<void> {
        const std::optional<SupervisorLink::Message> heard = supervisor_.receive();
        if (heard && heard->is(kind)) return {};
        return Error(Layer::system, ECANCELED, "the upgrade was called off");
    };
    const bool is_planned = succession_->is_planned;
    if (is_planned) {
        supervisor_.send(message::ready, {{{"version", NFSRDMA_VERSION}}});
        CO_TRY(await_message(message::drained));
    }
    CO_ASSIGN(const rpc::Heritage heritage, rpc::Heritage::read(succession_->ledger.get(), stored::format));
    CO_ASSIGN(const auto caches, heritage.all<stored::TicketCache>());
    for (const stored::TicketCache& kept : caches) tickets_->inherit_cache(kept.uid, kept.name.value);
    Takeover takeover{heritage, is_planned};
    for (const io::TimePoint deadline = end_of_retries();;) {
        const Result<void> prepared = co_await vfs::prepare_takeover(mount_->superblock(), takeover);
        if (prepared) break;
        if (is_stopping_ || environment_.loop.now() >= deadline || !is_worth_retrying(prepared.error()))
            co_return prepared;
        co_await stopping_.wait_at_most(pause_after_crash);
    }

    // The loop must not turn from here until the supervisor has agreed.
    takeover.is_prompt =
        is_planned || std::chrono::steady_clock::now() < succession_->unserved_since + shortest_grace_period;
    CO_TRY(device.take_over(takeover));
    if (is_planned && why_no_successor_) co_return *why_no_successor_;
    announce_service(device);
    if (is_planned) CO_TRY(await_message(message::done));
    succession_->ledger = {};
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
    if (!daemon_.is_detached()) return stop("its supervisor was killed", patience_after_signal);
    environment_.warn(
        "its supervisor was killed, so it cannot be upgraded, nor outlive a crash of its daemon");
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
    const bool is_forwarded = signal.ssi_code == SI_QUEUE && static_cast<pid_t>(signal.ssi_pid) == getppid();
    if (signal.ssi_signo != SIGHUP) ++(is_forwarded ? forwarded_signals_ : direct_signals_);
    stop(fmt::format("SIG{} from process {}", sigabbrev_np(static_cast<int>(signal.ssi_signo)),
                     is_forwarded ? static_cast<uint32_t>(signal.ssi_int) : signal.ssi_pid),
         insistence() > 1 ? patience_after_second_signal : patience_after_signal);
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
    if (!has_progressed && (!may_hold_data || options_.retry.soft_error || insistence() > 1))
        return give_up();
    if (!has_progressed && !std::exchange(has_said_why_it_waits_, true)) {
        environment_.warn(fmt::format("waiting for the server to take written data; {} SIGTERM gives it up",
                                      insistence() > 0 ? "another" : "a second"));
    }
    progress_timer_.start_after(patience_);
}

void Service::give_up() {
    if (const size_t left = mount_->superblock().write_backs.bytes_held(); left > 0)
        environment_.warn(fmt::format("giving up on the server: up to {} written bytes may be lost", left));
    mount_->abort(Error(Layer::transport, EIO, "the mount ended while the server was away"));
}

} // namespace nfsrdma::fuse
