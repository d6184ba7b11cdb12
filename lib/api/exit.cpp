#include "lib/api/exit.hpp"

#include <pthread.h>

#include <cstdio>
#include <set>

#include "lib/api/disconnect_watch.hpp"
#include "lib/config/text.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma::api {
namespace {

using namespace std::chrono_literals;

// For a loop that does not turn, because a signal handler has stopped the thread that drives it.
constexpr io::Duration patience_without_heartbeat = 5s;
constexpr io::Duration idleness_poll = 1ms;
// What is left of an exit after this library's part takes less.
constexpr io::Duration rest_of_exit = 1s;

struct Registry {
    std::mutex mutex;
    std::condition_variable changed;
    std::set<nfsrdma_client*> clients;
    size_t ending = 0; // clients that have left the set, and not yet ended
    std::thread::id exiting_thread;
    std::optional<io::TimePoint> all_ended;
};

constinit std::atomic<bool> is_exiting = false;

// Never destroyed. A forked child starts with a new one, and so leaves its parent's clients alone.
Registry& registry() {
    static Registry* current = [] {
        pthread_atfork(nullptr, nullptr, [] {
            std::construct_at(&registry());
            is_exiting = false;
        });
        return new Registry;
    }();
    return *current;
}

// No caller is left to tell, and the program's log function may be gone.
void complain(const std::string& line) {
    std::fputs(("nfsrdma: at exit: " + text::one_line(line) + "\n").c_str(), stderr);
}

void note_ended() {
    const std::scoped_lock lock(registry().mutex);
    --registry().ending;
    registry().changed.notify_all();
}

// The workers are left running, since a thread may be reading on one.
io::Task<void> close_and_unmount(nfsrdma_client& client) {
    while (!client.home().activities.empty()) co_await io::Sleep(client.environment.loop, idleness_poll);
    Result<void> outcome;
    for (nfsrdma_file& file : client.open_files) {
        const Result<void> closed = co_await file.file->close();
        if (outcome) outcome = closed;
    }
    (void)co_await client.mount->release_server();
    co_return outcome ? client.unreported_close : outcome;
}

class Farewell final : public SharedLoop::Operation {
public:
    Farewell(nfsrdma_client& client, io::TimePoint deadline) : client_(client), deadline_(deadline) {}

    void start() override {
        client_.environment.warn = [](const std::string&) {};
        // An operation that has not completed has promised nothing, and its memory may be gone.
        for (Activity& activity : client_.home().activities) activity.cancellation.cancel();
        if (!client_.mount) return client_.shared_loop->complete(*this);
        watch_.emplace(client_, deadline_);
        io::start(close_and_unmount(client_), [this](const Result<void>& outcome) {
            if (!outcome)
                complain("a file that was left open may have lost data: " + outcome.error().message());
            watch_.reset();
            client_.shared_loop->complete(*this);
        });
    }

private:
    nfsrdma_client& client_;
    io::TimePoint deadline_;
    std::optional<DisconnectWatch> watch_;
};

// On a thread of its own, so that a dead server holds up no other client, and a stopped loop not the exit.
void start_farewell(nfsrdma_client& client, io::TimePoint deadline) {
    const auto say_farewell = [&client, deadline] {
        Farewell farewell(client, deadline);
        client.shared_loop->run(farewell);
        client.environment.tracer.remove_file();
        note_ended();
    };
    Result<std::thread> thread = io::start_thread("nfsrdma-exit", say_farewell);
    thread ? thread->detach() : say_farewell();
}

void end_all_clients(io::TimePoint deadline) noexcept try {
    Registry& all = registry();
    std::unique_lock lock(all.mutex);
    all.exiting_thread = std::this_thread::get_id();
    is_exiting = true;
    std::set<nfsrdma_client*> clients = std::exchange(all.clients, {});
    // From a signal handler, in the middle of the loop's work.
    bool is_cut_short = std::erase_if(clients, [](const nfsrdma_client* client) {
                            return client->shared_loop->is_driven_by_this_thread();
                        }) > 0;
    all.ending += clients.size();
    lock.unlock();
    for (nfsrdma_client* client : clients) start_farewell(*client, deadline);

    lock.lock();
    for (std::optional<uint64_t> seen; all.ending > 0 && seen != DisconnectWatch::heartbeats();) {
        // Another thread's disconnect may have no deadline.
        if (seen && std::chrono::steady_clock::now() - rest_of_exit >= deadline) break;
        seen = DisconnectWatch::heartbeats();
        all.changed.wait_for(lock, patience_without_heartbeat, [&all] { return all.ending == 0; });
    }
    is_cut_short = is_cut_short || all.ending > 0;
    all.all_ended = std::chrono::steady_clock::now();
    all.changed.notify_all();
    if (is_cut_short) complain("a client was in the middle of a call, so its open files were not closed");
} catch (const std::exception&) {
    std::fputs("nfsrdma: at exit: out of memory, so open files were not closed\n", stderr);
}

// As a destructor it runs after the program's own exit handlers, and those of the libraries that use this
// one, which may all still use their files.
[[gnu::destructor]] void at_exit() {
    end_all_clients(io::never);
}

} // namespace

void end_at_exit(nfsrdma_client& client) {
    const std::scoped_lock lock(registry().mutex);
    registry().clients.insert(&client);
}

Result<void> end_before_exit(nfsrdma_client& client, const std::function<Result<void>()>& ending) {
    {
        const std::scoped_lock lock(registry().mutex);
        TRY(check_not_exiting());
        registry().clients.erase(&client);
        ++registry().ending;
    }
    const std::unique_ptr<Registry, void (*)(Registry*)> counted(&registry(),
                                                                 [](Registry*) { note_ended(); });
    return ending();
}

Result<void> check_not_exiting() {
    if (is_exiting.load(std::memory_order_relaxed)) [[unlikely]]
        return Error(Layer::usage, ESHUTDOWN, "the process is exiting");
    return {};
}

void outwait_exit() noexcept {
    if (!is_exiting) return;
    Registry& all = registry();
    std::unique_lock lock(all.mutex);
    if (all.exiting_thread == std::this_thread::get_id()) return;
    all.changed.wait(lock, [&all] { return all.all_ended.has_value(); });
    const io::TimePoint gone = *all.all_ended + rest_of_exit;
    lock.unlock();
    std::this_thread::sleep_until(gone);
}

} // namespace nfsrdma::api

void nfsrdma_end_all() {
    nfsrdma::api::end_all_clients(nfsrdma::api::deadline_for_ending());
}
