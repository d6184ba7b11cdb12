#include "lib/api/direct_reads.hpp"

#include "lib/api/files.hpp"

namespace nfsrdma::api {
namespace {

constexpr std::chrono::milliseconds hold_poll{1};

// 0 is home, and N the Nth lane. A thread moves on only when it finds another caller there.
thread_local size_t preferred_thread = 0;

class LaneRead final : public Engine::Operation {
public:
    LaneRead(Outpost& outpost, LaneReads& reads, const Ticket& ticket, io::Bytes buffer, uint64_t offset,
             io::TimePoint deadline)
        : outpost_(outpost),
          reads_(reads),
          ticket_(ticket),
          buffer_(buffer),
          offset_(offset),
          deadline_(deadline) {}

    void start() override {
        Activity& read = read_.emplace(outpost_.lane.engine().loop(), reads_.reads, deadline_, std::nullopt);
        use_ = reads_.memory.use(buffer_.data(), buffer_.size());
        io::start(outpost_.read(ticket_, offset_, use_.slice).under(&read.cancellation),
                  [this](const Result<ReadReply>& reply) {
                      conclude(reply);
                      read_.reset();
                      use_ = {};
                      outpost_.lane.engine().complete(*this);
                  });
    }

    std::optional<Result<size_t>> count; // unset if it is left to home

private:
    void conclude(const Result<ReadReply>& reply) {
        if (reply && (reply->count == buffer_.size() || reply->at_end)) {
            count = reply->count;
        } else if (!reply && !Outpost::is_left_to_home(reply.error())) {
            count = reply.error();
        } else if (read_->cancellation.is_requested()) {
            count = read_->cancellation.reason();
        }
    }
    Outpost& outpost_;
    LaneReads& reads_;
    const Ticket& ticket_;
    io::Bytes buffer_;
    uint64_t offset_;
    io::TimePoint deadline_;
    RegisteredMemory::Use use_;
    std::optional<Activity> read_;
};

// Between a lane and home the read is on no list, so it looks for itself whether it was cancelled.
Job finish_at_home(nfsrdma_file& file, void* buffer, size_t count, uint64_t offset, uint64_t cancellations) {
    io::Cancellation* cancellation = co_await io::CurrentCancellation();
    if (file.client.cancellations_of_all != cancellations) cancellation->cancel();
    co_return co_await read_into(file, buffer, count, offset);
}

size_t choose_thread(const nfsrdma_client& client) {
    const size_t count = client.lanes.size() + 1;
    size_t& thread = preferred_thread;
    if (thread >= count) thread %= count;
    if ((thread == 0 ? *client.engine : client.lanes[thread - 1]->engine()).has_caller())
        thread = (thread + 1) % count;
    return thread;
}

} // namespace

void Pass::renew(const Backend& backend) {
    const uint64_t revision = write_back_.revision();
    if (revision_ == revision || is_withdrawn_ || !write_back_.is_clean()) return;
    const std::optional<Ticket> ticket = backend.ticket_for(file_.state());
    if (!ticket) return;
    if (issued_.empty() || issued_.front().state != ticket->state) ticket_ = &issued_.emplace_front(*ticket);
    revision_ = revision;
}

// It polls, so that a read need not look for anyone to tell of its end.
io::Task<void> Pass::withdraw(io::Loop& home) {
    is_withdrawn_ = true;
    make_void();
    while (std::ranges::any_of(holds_, [](const Holds& holds) { return holds.count > 0; }))
        co_await io::Sleep(home, hold_poll);
    co_return {};
}

std::optional<ssize_t> read_directly(nfsrdma_file& file, void* buffer, size_t count, uint64_t offset) {
    nfsrdma_client& client = file.client;
    const size_t thread = choose_thread(client);
    // Operations start in the order of their calls, so it may not overtake one that was submitted.
    if (thread == 0 || client.engine->has_operations()) return std::nullopt;
    if (buffer == nullptr || count == 0 || count > client.backend().limits().max_read ||
        offset > INT64_MAX - count)
        return std::nullopt;

    const Pass::Hold hold(*file.pass, thread - 1);
    const Ticket* ticket = file.pass->ticket();
    Outpost& outpost = client.mount->outpost(thread - 1);
    const uint64_t cancellations = client.cancellations_of_all;
    const auto at_home = [&] {
        return block<ssize_t>(finish_at_home, &file, buffer, count, offset, cancellations);
    };
    if (ticket == nullptr || outpost.is_offline()) return at_home();

    const io::TimePoint deadline = deadline_for(client);
    LaneRead read(outpost, client.lane_reads[thread - 1], *ticket, {static_cast<std::byte*>(buffer), count},
                  offset, deadline);
    outpost.lane.engine().run(read);
    if (read.count) return *read.count ? static_cast<ssize_t>(**read.count) : fail(read.count->error());
    file.pass->make_void();
    const io::TimePoint threads_own = std::exchange(thread_deadline(), deadline);
    const ssize_t result = at_home();
    thread_deadline() = threads_own;
    return result;
}

Result<void> on_each_lane(nfsrdma_client& client,
                          const std::function<Result<void>(size_t, LaneReads&)>& body) {
    for (size_t lane = 0; lane < client.lanes.size(); ++lane)
        TRY(client.lanes[lane]->engine().run([&] { return body(lane, client.lane_reads[lane]); }));
    return {};
}

} // namespace nfsrdma::api
