#include "lib/client/spreader.hpp"

#include <fmt/core.h>

namespace nfsrdma {
namespace {

constexpr std::chrono::seconds pause_after_failure{1};
// A restart of the server explains fewer.
constexpr unsigned failures_worth_telling = 5;

// A payload as a lane may use it.
class LentPayload {
public:
    LentPayload(Lane& lane, const io::Payload& payload) {
        payload.for_each([&](const io::Slice& slice) {
            if (slice.size == payload.size()) {
                lent_ = lane.lend(slice);
            } else {
                slices_.push_back(lane.lend(slice));
            }
        });
        if (!slices_.empty()) lent_ = io::Payload(slices_);
    }

    const io::Payload& get() const { return lent_; }

private:
    std::vector<io::Slice> slices_;
    io::Payload lent_;
};

template <class Reply>
bool is_final(const Result<Reply>& reply) {
    return reply || !Outpost::is_left_to_home(reply.error());
}

} // namespace

Spreader::Spreader(rpc::Environment& home, Backend& backend)
    : home_(home), backend_(backend), stopping_(home.loop, io::never), restoring_(home.loop) {}

io::Task<void> Spreader::start(const Lanes& lanes, const Options& options, const Servers& servers,
                               io::TimePoint deadline) {
    for (const auto& lane : lanes) {
        Member& member = members_.emplace_back(*this, *lane);
        auto connecting = lane->run(member.outpost.connect(options, servers, backend_));
        Result<void> outcome = co_await connecting;
        if (outcome) outcome = co_await admit(member, deadline);
        if (!outcome)
            co_return outcome.error().prefixed(
                fmt::format("cannot start thread {} of threads={}", lane->number(), lanes.size() + 1));
    }
    if (!lanes.empty()) backend_.send_bulk_through(*this);
    co_return {};
}

io::Task<void> Spreader::stop() {
    abort(Error(Layer::rpc, ESHUTDOWN, "the export was unmounted"));
    stopping_.expire();
    Result<void> outcome = co_await restoring_.join();
    for (Member& member : members_) {
        auto closing = member.outpost.lane.run(member.outpost.close());
        const Result<void> closed = co_await closing;
        if (outcome) outcome = closed;
    }
    co_return outcome;
}

void Spreader::abort(const Error& reason) {
    for (Member& member : members_) member.outpost.abort(reason);
}

io::Task<void> Spreader::admit(Member& member, io::TimePoint deadline) {
    CO_ASSIGN(member.admission, co_await backend_.admit_carrier(member.admission, deadline));
    auto joining = member.outpost.lane.run(member.outpost.join(member.admission, deadline));
    co_return co_await joining;
}

void Spreader::start_restoring(Member& member) {
    if (!stopping_.is_requested()) restoring_.spawn(restore(member).under(&stopping_));
}

// One attempt. If that fails, the next call to be declined brings another, so an idle mount makes none.
io::Task<void> Spreader::restore(Member& member) {
    Outpost& outpost = member.outpost;
    auto checking = outpost.lane.run(outpost.check());
    Result<void> outcome = co_await checking;
    if (!outcome && outcome.error().layer() == Layer::nfs) outcome = co_await admit(member, io::never);
    if (stopping_.is_requested()) co_return {};

    if (outcome) {
        if (std::exchange(member.failures, 0) >= failures_worth_telling)
            home_.warn(fmt::format("thread {} carries data again", outpost.lane.number()));
    } else {
        if (++member.failures == failures_worth_telling)
            home_.warn(fmt::format("thread {} leaves its data to the others: {}", outpost.lane.number(),
                                   outcome.error().message()));
        (void)co_await io::Cancellable<io::Sleep>(home_.loop, pause_after_failure);
    }
    outpost.go_online();
    co_return {};
}

// Null for home, which wins a tie: a lone call gains nothing from a hand-over.
Outpost* Spreader::least_busy() {
    Outpost* chosen = nullptr;
    size_t least = calls_at_home_;
    for (Member& member : members_) {
        Outpost& outpost = member.outpost;
        if (outpost.lane.tasks_running() >= least || outpost.is_offline()) continue;
        chosen = &outpost;
        least = outpost.lane.tasks_running();
    }
    return chosen;
}

template <class Reply>
io::Task<Reply> Spreader::count_at_home(io::Task<Reply> call) {
    ++calls_at_home_;
    Result<Reply> reply = co_await call;
    --calls_at_home_;
    co_return reply;
}

io::Task<ReadReply> Spreader::read(OpenFile& file, uint64_t offset, io::Payload destination) {
    Outpost* outpost = least_busy();
    const std::optional<Ticket> ticket = outpost != nullptr ? backend_.ticket_for(file) : std::nullopt;
    if (ticket) {
        const LentPayload lent(outpost->lane, destination);
        auto reading = outpost->lane.run(outpost->read(*ticket, offset, lent.get()));
        Result<ReadReply> reply = co_await reading;
        if (is_final(reply)) co_return reply;
    }
    auto reading = count_at_home(backend_.read(file, offset, destination));
    co_return co_await reading;
}

io::Task<WriteReply> Spreader::write(OpenFile& file, uint64_t offset, io::Payload source,
                                     Stability stability) {
    Outpost* outpost = least_busy();
    const std::optional<Ticket> ticket = outpost != nullptr ? backend_.ticket_for(file) : std::nullopt;
    if (ticket) {
        const LentPayload lent(outpost->lane, source);
        auto writing = outpost->lane.run(outpost->write(*ticket, offset, lent.get(), stability));
        backend_.note_carried_write(file.handle);
        Result<WriteReply> reply = co_await writing;
        backend_.note_carried_write(file.handle);
        if (is_final(reply)) co_return reply;
    }
    auto writing = count_at_home(backend_.write(file, offset, source, stability));
    co_return co_await writing;
}

} // namespace nfsrdma
