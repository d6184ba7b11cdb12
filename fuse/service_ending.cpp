// Signals, and how long a daemon that is ending waits for its server.
#include <fmt/core.h>

#include <cstring>

#include "fuse/service.hpp"
#include "fuse/signals.hpp"

namespace nfsrdma::fuse {
namespace {

using namespace std::chrono_literals;

// How long the server may make no progress before the daemon leaves without it. Under `hard`, it does
// not leave while it holds written data.
constexpr io::Duration patience_after_unmount = 30s;
constexpr io::Duration patience_after_signal = 4s;
constexpr io::Duration patience_after_second_signal = 1s;

} // namespace

// Until now a signal simply ends the process, which holds nothing yet.
Result<void> Service::catch_signals() {
    TRY_ASSIGN(signals_, catch_ending_signals());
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

void Service::on_unmounted() {
    stop("it was unmounted", patience_after_unmount);
}

void Service::on_abandoned() {
    stop("its supervisor was killed", patience_after_signal);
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
