// Reaching the server, and taking over from a former daemon.
#include <fmt/core.h>

#include "fuse/exit_status.hpp"
#include "fuse/service.hpp"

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

// The server may just not be up yet.
bool may_pass(const Error& error) {
    constexpr std::array passing{ETIMEDOUT, ECONNREFUSED, ECONNRESET, EHOSTUNREACH, ENETUNREACH, ENODEV};
    return std::ranges::count(passing, error.code()) > 0 ||
           (error.layer() == Layer::mount && error.code() == EPROTONOSUPPORT);
}

} // namespace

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
    supervisor_.send(message::detach); // the first daemon may not have got that far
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

} // namespace nfsrdma::fuse
