#include "fuse/supervisor.hpp"

#include <poll.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <syslog.h>

#include <cstring>
#include <filesystem>
#include <thread>

#include "fuse/exit_status.hpp"
#include "fuse/polling.hpp"
#include "fuse/signals.hpp"

namespace nfsrdma::fuse {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::minutes crash_window{1};
// By then every thread of a killed daemon that can end has ended, and reads no more requests.
constexpr std::chrono::seconds patience_with_exit{1};
constexpr std::chrono::seconds patience_with_lock{1};
// The old daemon serves during the first, and stands still during the second.
constexpr std::chrono::seconds patience_with_start{90};
constexpr std::chrono::seconds patience_with_takeover{30};

std::string first_line_of(const io::Descriptor& file) {
    std::array<char, 512> text{};
    (void)!pread(file.get(), text.data(), text.size() - 1, 0);
    return {text.data(), strcspn(text.data(), "\n")};
}

} // namespace

std::string own_program() {
    std::error_code ignored;
    return std::filesystem::absolute(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), ignored);
}

Supervisor::Supervisor(Daemon& daemon, Placement& placement, const MountOptions& options, std::string program,
                       Role successor)
    : daemon_(daemon),
      placement_(placement),
      options_(options),
      program_(std::move(program)),
      successor_(std::move(successor)) {}

Result<int> Supervisor::run(const Role& first) {
    (void)std::signal(SIGCHLD, SIG_DFL);
    TRY_ASSIGN(signals_, catch_ending_signals({SIGCHLD}, &former_mask_));
    TRY_ASSIGN(auto ends, SupervisorLink::open_pair());
    current_.pid = fork();
    if (current_.pid < 0) return Error::from_errno("fork");
    if (current_.pid == 0) {
        ends.first = {};
        signals_ = {};
        daemon_.leave_parent_to_supervisor();
        pthread_sigmask(SIG_SETMASK, &former_mask_, nullptr);
        return first(std::move(ends.second));
    }
    ends.second = {};
    current_.link = std::move(ends.first);
    placement_.device = {};
    prctl(PR_SET_NAME, "nfsrdma-guard");

    while (!exit_status_) {
        wait_for_news();
        hear_daemon();
        hear_candidate();
        on_signals();
        reap();
    }
    return *exit_status_;
}

void Supervisor::wait_for_news() {
    // A successor that waits for the server would not notice an unmount.
    const bool watches_device = !current_.is_serving && !is_ending_;
    std::array watched{pollfd{signals_.get(), POLLIN, 0}, pollfd{current_.link.descriptor(), POLLIN, 0},
                       pollfd{candidate_ ? candidate_->link.descriptor() : -1, POLLIN, 0},
                       pollfd{current_.life.get(), 0, 0}, pollfd{watches_device ? device_.get() : -1, 0, 0}};
    const Clock::time_point due =
        std::min(current_.deadline, candidate_ ? candidate_->deadline : current_.deadline);
    const auto left = std::clamp<Clock::duration>(due - Clock::now(), 0s, 24h);
    poll(watched.data(), watched.size(), static_cast<int>(left / 1ms) + 1);

    if (has_hung_up(current_.life.get())) {
        current_.life = {};
        current_.deadline = Clock::now() + patience_with_exit;
    }
    if (watches_device && has_hung_up(device_.get())) {
        is_ending_ = true;
        kill(current_.pid, SIGTERM);
    }
}

// The daemon learns who sent it, and that it may get the same signal directly.
void Supervisor::on_signals() {
    for (signalfd_siginfo signal{}; read(signals_.get(), &signal, sizeof signal) > 0;) {
        const auto number = static_cast<int>(signal.ssi_signo);
        if (!is_ending_signal(number)) continue;
        is_ending_ = true;
        abandon_upgrade("the mount is ending");
        sigqueue(current_.pid, number, {.sival_int = static_cast<int>(signal.ssi_pid)});
    }
}

void Supervisor::hear_daemon() {
    while (current_.link.has_news()) {
        std::optional<Message> heard = current_.link.receive();
        if (!heard) {
            current_.link = {};
        } else if (heard->is(message::alive) && !heard->descriptors.empty()) {
            current_.life = std::move(heard->descriptors.front());
        } else if (heard->is(message::detach)) {
            daemon_.detach();
        } else if (heard->is(message::mounted)) {
            placement_.point = heard->fields.first("point");
            placement_.id = {heard->number("device"), heard->number("unique")};
            abort_switch_ = AbortSwitch(placement_.point, placement_.id);
        } else if (heard->is(message::serving)) {
            note_serving(*heard);
        } else if (heard->is(message::published)) {
            hold_folder(heard->fields.first("folder"));
        } else if (heard->is(message::keep)) {
            std::ranges::move(heard->descriptors, std::back_inserter(kept_));
        } else if (heard->is(message::ending)) {
            is_ending_ = true;
            abandon_upgrade("the mount is ending");
            device_ = {};
            folder_lock_ = {};
        } else if (heard->is(message::upgrade)) {
            if (const Result<void> begun = begin_upgrade(); !begun) current_.link.send_failure(begun.error());
        } else if (heard->is(message::drained) && candidate_) {
            candidate_->deadline = Clock::now() + patience_with_takeover;
            candidate_->link.send(message::drained);
        } else if (heard->is(message::failed)) {
            current_.failure = heard->fields.first("error");
            abandon_upgrade(current_.failure);
        }
    }
}

void Supervisor::hear_candidate() {
    while (candidate_ && candidate_->link.has_news()) {
        std::optional<Message> heard = candidate_->link.receive();
        if (!heard) {
            candidate_->link = {};
        } else if (heard->is(message::alive) && !heard->descriptors.empty()) {
            candidate_->life = std::move(heard->descriptors.front());
        } else if (heard->is(message::ready)) {
            candidate_->version = heard->fields.first("version");
            candidate_->deadline = Clock::time_point::max(); // the old daemon has limits of its own
            current_.link.send(message::ready);
        } else if (heard->is(message::failed)) {
            candidate_->failure = heard->fields.first("error");
        } else if (heard->is(message::serving)) {
            const Child former = std::exchange(current_, std::move(*candidate_));
            candidate_.reset();
            current_.deadline = Clock::time_point::max();
            note_serving(*heard);
            const base::Fields news{{{"version", current_.version}}};
            former.link.send(message::done, news);
            current_.link.send(message::done, news);
        }
    }
    if (candidate_ && Clock::now() >= candidate_->deadline)
        abandon_upgrade("the new daemon did not answer in time");
}

void Supervisor::note_serving(Message& message) {
    current_.is_serving = has_served_ = true;
    current_.failure.clear();
    brief_ = message.fields;
    message.descriptors.resize(2);
    device_ = std::move(message.descriptors[0]);
    ledger_ = std::move(message.descriptors[1]);
}

// Whoever asks whether the mount is supervised holds the lock for a moment.
void Supervisor::hold_folder(const std::string& folder) {
    if (std::exchange(folder_, folder) == folder) return;
    folder_lock_ = io::Descriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    for (const auto deadline = Clock::now() + patience_with_lock;
         !folder_lock_ || flock(folder_lock_.get(), LOCK_EX | LOCK_NB) != 0;
         std::this_thread::sleep_for(1ms)) {
        if (errno != EWOULDBLOCK || Clock::now() >= deadline)
            return daemon_.say(Error::from_errno("cannot lock " + folder).message() +
                               "; commands will take a crash of the daemon for the end of the mount");
    }
}

// Former daemons end here too, and as process 1 so does everyone else's orphan.
void Supervisor::reap() {
    int status = 0;
    for (pid_t ended = 0; !exit_status_ && (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
        // What it said last counts, and may have made it the daemon.
        hear_daemon();
        hear_candidate();
        if (ended == current_.pid) {
            on_daemon_end(status);
        } else if (candidate_ && ended == candidate_->pid) {
            candidate_->pid = 0;
            abandon_upgrade("the new daemon " + describe_end(*candidate_, status));
        }
    }
    if (!exit_status_ && Clock::now() >= current_.deadline) on_daemon_end(std::nullopt);
}

std::string Supervisor::describe_end(const Child& child, std::optional<int> status) {
    if (!status) return "was killed";
    if (WIFSIGNALED(*status)) {
        const char* name = sigabbrev_np(WTERMSIG(*status));
        return name != nullptr ? fmt::format("was killed by SIG{}", name) : "was killed";
    }
    const std::string cause = child.failure.empty() ? first_line_of(child.complaints) : child.failure;
    return cause.empty() ? fmt::format("ended with status {}", WEXITSTATUS(*status)) : "failed: " + cause;
}

void Supervisor::on_daemon_end(std::optional<int> status) {
    abandon_upgrade("the daemon has ended");
    const bool has_exited = status && WIFEXITED(*status);
    if (has_exited && (!has_served_ || (is_ending_ && current_.is_serving && !device_))) {
        exit_status_ = WEXITSTATUS(*status);
        return;
    }
    is_ending_ = is_ending_ || (status && WIFSIGNALED(*status) && is_ending_signal(WTERMSIG(*status)));
    const std::string news =
        fmt::format("{}: the daemon ({}) {}", placement_.point, current_.pid, describe_end(current_, status));
    const Result<void> restarted = restart();
    if (restarted) return daemon_.say(news + "; starting another");
    daemon_.say(
        !has_served_
            ? news + " before the mount answered"
            : fmt::format("{}, and is not replaced, since {}; data that it had not committed may be lost",
                          news, restarted.error().message()));
    give_up();
}

Result<void> Supervisor::restart() {
    const auto refusal = [](std::string cause) { return Error(Layer::system, ENOTCONN, std::move(cause)); };
    if (is_ending_ || has_hung_up(device_.get())) return refusal("the mount is ending");
    if (!device_ || !ledger_) return refusal("it kept no state for a successor");
    // It has tried for as long as was worth it.
    if (!current_.is_serving && !current_.failure.empty()) return refusal("another would do no better");
    const Clock::time_point now = Clock::now();
    crashes_.push_back(now);
    while (crashes_.front() + crash_window <= now) crashes_.pop_front();
    if (crashes_.size() >= options_.max_crashes)
        return refusal(fmt::format("maxcrashes={} was reached within a minute", options_.max_crashes));
    if (current_.is_serving) unserved_since_ = now;
    TRY_ASSIGN(current_, start_successor(std::move(current_.program), false));
    return {};
}

// The kernel would end the connection only once every thread of the daemon has ended.
void Supervisor::give_up() {
    folder_lock_ = {};
    abort_switch_.pull();
    device_ = {};
    if (options_.auto_unmount) detach_if_dead(placement_.point, placement_.id);
    exit_status_ = mount_failed;
}

Result<Supervisor::Child> Supervisor::start_successor(io::Descriptor program, bool is_planned) {
    TRY_ASSIGN(auto ends, SupervisorLink::open_pair());
    Child child{.link = std::move(ends.first), .program = std::move(program)};
    TRY_ASSIGN(child.complaints, io::Descriptor::adopt(memfd_create("stderr", MFD_CLOEXEC), "memfd_create"));
    child.pid = fork();
    if (child.pid < 0) return Error::from_errno("fork");
    if (child.pid == 0) become_successor(child, ends.second.descriptor());

    base::Fields fields = brief_;
    fields.values.insert({{"folder", folder_},
                          {"is_planned", is_planned ? "1" : "0"},
                          {"is_in_background", daemon_.is_in_background() ? "1" : "0"},
                          {"since", std::to_string(unserved_since_.time_since_epoch() / 1ns)}});
    std::vector<int> descriptors{device_.get(), ledger_.get(), STDERR_FILENO};
    for (const io::Descriptor& each : kept_) descriptors.push_back(each.get());
    child.link.send(message::succeed, fields, descriptors);
    return child;
}

// Until an upgrade it is this very program, which needs none of its files to be there still.
void Supervisor::become_successor(const Child& child, int link) const {
    closelog();
    dup2(child.complaints.get(), STDERR_FILENO);
    // Both are first moved out of the way of their new numbers.
    constexpr int program = successor_link + 1;
    const int spare_link = fcntl(link, F_DUPFD, program + 1);
    const int spare_program = fcntl(child.program.get(), F_DUPFD, program + 1);
    dup2(spare_link, successor_link);
    dup2(spare_program, program);
    closefrom(child.program ? program + 1 : program);
    pthread_sigmask(SIG_SETMASK, &former_mask_, nullptr);
    if (!child.program) _exit(successor_(SupervisorLink(io::Descriptor(successor_link))));

    std::array words{program_, std::string(successor_flag), placement_.source, placement_.point};
    std::array arguments{words[0].data(), words[1].data(), words[2].data(), words[3].data(),
                         static_cast<char*>(nullptr)};
    fexecve(program, arguments.data(), environ);
    fmt::print(stderr, "{}\n", Error::from_errno("cannot run " + program_).message());
    _exit(system_error);
}

Result<void> Supervisor::begin_upgrade() {
    if (is_ending_) return Error(Layer::usage, ESHUTDOWN, "the mount is ending");
    io::Descriptor program(open(program_.c_str(), O_PATH | O_CLOEXEC));
    if (!program) return Error::from_errno("cannot find " + program_);
    TRY_ASSIGN(candidate_, start_successor(std::move(program), true));
    candidate_->deadline = Clock::now() + patience_with_start;
    return {};
}

// Until `done` the candidate has changed nothing, here or on the server.
void Supervisor::abandon_upgrade(const std::string& cause) {
    if (!candidate_) return;
    if (candidate_->pid != 0) kill(candidate_->pid, SIGKILL);
    current_.link.send(message::failed, {{{"error", cause}}});
    candidate_.reset();
}

} // namespace nfsrdma::fuse
