// Sending a COMPOUND on a slot. session_setup.cpp makes and ends the session.
#include "lib/nfs4/session.hpp"

#include "lib/proto/operation_trace.hpp"

namespace nfsrdma::nfs4 {
namespace {

constexpr std::chrono::seconds patience_with_ticket{10};

// Keeps a slot from other calls while the server may still be running one that was given up.
struct SlotHold : io::NonMovable {
    SlotHold(std::shared_ptr<SlotTable> slots, uint32_t number, io::Semaphore::Permit held)
        : table(std::move(slots)), slot(number), permit(std::move(held)) {}
    ~SlotHold() { table->give_back(slot); }

    std::shared_ptr<SlotTable> table;
    uint32_t slot;
    io::Semaphore::Permit permit;
};

// The server refused it without looking for an earlier copy, and would still accept that copy.
bool leaves_number_unused(const Op<Sequence>& sequence) {
    return sequence.status == Status::misordered || sequence.status == Status::bad_slot ||
           sequence.status == Status::bad_high_slot || sequence.status == Status::connection_not_bound;
}

std::unique_ptr<Compound> probe_beside(const Compound& compound) {
    auto probe = std::make_unique<Compound>("SEQUENCE", compound.caller);
    probe->user = compound.user;
    probe->sequence = compound.sequence;
    probe->minor_version = compound.minor_version;
    return probe;
}

} // namespace

io::Task<void> Session::run(Compound& compound) {
    return traced(environment_.tracer, compound,
                  has_slots() ? run_on_slot(compound, false) : run_without_slot(compound, false));
}

io::Task<void> Session::run_in_recovery(Compound& compound) {
    return traced(environment_.tracer, compound,
                  has_slots() ? run_on_slot(compound, true) : run_without_slot(compound, true));
}

io::Task<void> Session::renew(Caller caller) {
    return has_slots() ? renew_by_sequence(caller) : renew_client_id(caller, nullptr);
}

io::Task<void> Session::renew_by_sequence(Caller caller) {
    Compound compound("SEQUENCE", caller);
    co_return co_await run_in_recovery(compound);
}

io::Task<void> Session::await_lease(Caller caller) {
    Compound renewal("SEQUENCE", caller);
    co_return co_await run(renewal);
}

void Session::address(Compound& compound) const {
    compound.minor_version = minor_version_;
    compound.server = referred_as_;
}

bool Session::pass_to_machine(Compound& compound, const Error& error) const {
    if (!rpc::lacks_ticket(error) || !compound.gives_up_state) return false;
    return std::exchange(compound.user, machine_.get()) != machine_.get();
}

// This comes before a slot is taken, and before a recovery would have to wait for the call. A recovery must
// end within the server's grace period, so it waits only briefly for any one user's ticket.
io::Task<void> Session::authenticate(Compound& compound, bool is_recovery) {
    Caller caller{compound.user, compound.caller.deadline};
    const uint32_t uid = compound.user->identity().uid;
    const bool is_hurried = is_recovery && is_recovering_ && uid != machine_->identity().uid;
    if (is_hurried)
        caller.deadline =
            ticket_deadlines_.try_emplace(uid, environment_.loop.now() + patience_with_ticket).first->second;
    const Result<void> known = co_await client_.authenticator->authenticate(caller, compound.procedure);
    if (!known && is_hurried && environment_.loop.now() >= caller.deadline)
        co_return rpc::ticket_error(EACCES, known.error().message());
    if (known || !pass_to_machine(compound, known.error())) co_return known;
    co_return co_await authenticate(compound, is_recovery);
}

void Session::need(bool Needs::* what) {
    needs.*what = true;
    needs_changed.notify_all();
}

bool Session::is_healthy() const {
    return !is_held_back() && !needs.binding && environment_.loop.now() < renewed_ + lease;
}

io::Task<void> Session::await_recovery(Caller caller) {
    const uint64_t failures = failed_recoveries_;
    while (is_held_back()) {
        if (failed_recoveries_ != failures) co_return recovery_failure_;
        // A recovery that has begun ends by itself, and until then uses what the caller may be about to free.
        if (!is_recovering_) CO_TRY(client_.check_open());
        if (environment_.loop.now() >= caller.deadline)
            co_return Error(Layer::rpc, ETIMEDOUT, "the server is recovering");
        CO_TRY(co_await recovered_.wait_unless_cancelled(caller.deadline));
    }
    co_return {};
}

io::Task<void> Session::begin_recovery() {
    is_recovering_ = true;
    ticket_deadlines_.clear();
    while (in_flight_ > 0) co_await drained_.wait();
    co_return {};
}

void Session::end_recovery(const Result<void>& for_waiters) {
    is_recovering_ = false;
    if (!for_waiters) {
        ++failed_recoveries_;
        recovery_failure_ = for_waiters.error();
    }
    recovered_.notify_all();
}

io::Task<void> Session::run_on_slot(Compound& compound, bool is_recovery) {
    Op<Sequence> sequence;
    sequence.arguments.cache_reply = compound.modifies();
    compound.sequence = &sequence;
    address(compound);
    // Goes first on a slot that is in doubt, since it loses nothing by getting another call's reply.
    std::unique_ptr<Compound> probe;
    unsigned faults = 0;
    for (unsigned pauses = 0;;) {
        if (must_authenticate(compound)) CO_TRY(co_await authenticate(compound, is_recovery));
        if (!is_recovery && is_held_back()) CO_TRY(co_await await_recovery(compound.caller));
        Result<Verdict> verdict;
        Compound* sent = &compound;
        bool may_run_late = false;
        {
            const std::shared_ptr<SlotTable> table = slots_;
            compound.stopwatch.start(environment_.tracer, rpc::Phase::slots);
            CO_ASSIGN(auto permit, co_await table->await_permit());
            if (table != slots_ || (!is_recovery && is_held_back())) continue;
            if (compound.prepare) CO_TRY(compound.prepare());
            if (table->next_is_in_doubt()) {
                probe = probe_beside(compound);
                sent = probe.get();
            }
            const uint32_t slot = table->take();
            ++in_flight_;
            // The client below sends the same bytes again after a reconnect, and the slot's cache then
            // answers.
            verdict = Verdict::same_slot_again;
            for (unsigned delays = 0; verdict == Verdict::same_slot_again;) {
                sequence.arguments.use = table->next_use(slot);
                sequence.status.reset();
                const io::TimePoint began = environment_.loop.recently();
                Result<void> called = co_await client_.call(*sent);
                sent->was_repeated = sent->was_repeated || sent->has_lost_copy;
                // A late probe changes nothing, but its cached reply would answer the next call with its
                // number.
                may_run_late =
                    may_run_late || (sent->has_lost_copy && (sent->modifies() || sent->is_empty()));
                // The server is still running the first copy of this call.
                if (called && sequence.status == Status::delay)
                    called = co_await client_.pause(compound.caller, delays++);
                verdict = judge(*table, *sent, called, began);
                if (verdict && may_run_late && leaves_number_unused(sequence)) verdict = Verdict::try_again;
            }
            // Only the end of the session keeps the lost copy from running after the one that is sent next.
            may_run_late = may_run_late && verdict == Verdict::try_again && leaves_number_unused(sequence);
            if (may_run_late) note_lost(*table);
            if (const auto remains = std::exchange(sent->orphan, nullptr)) {
                remains->held = std::make_shared<SlotHold>(table, slot, std::move(permit));
            } else {
                table->give_back(slot);
            }
            if (--in_flight_ == 0) drained_.notify_all();
        }
        if (!verdict && pass_to_machine(compound, verdict.error())) continue;
        if (!verdict) co_return verdict.error();
        // A worker has no recovery to wait for: the backend makes the call again at once.
        if (may_run_late && is_workers_) {
            const Result<void> ended =
                co_await destroy_session(sequence.arguments.use.session, compound.caller);
            if (!ended && !is_lost_session(status_of(ended)))
                co_return Error(Layer::rpc, ended.error().code(), ended.error().message());
        }

        const Result<void> outcome = sent->outcome();
        const Status status = status_of(outcome);
        if (*verdict == Verdict::try_again) {
            if ((is_recovery && needs.session) || ++faults == max_session_faults)
                co_return outcome ? absurd_reply("replies to other calls") : outcome;
            if (faults == 1) continue;
        } else if (outcome && sent != &compound) {
            continue;
        } else if (status != Status::delay && status != Status::grace) {
            co_return outcome;
        }
        // Linux's server can make a file and then fail to open it.
        sent->was_repeated = sent->was_repeated || status == Status::delay;
        CO_TRY(co_await client_.pause(compound.caller, pauses++));
    }
}

Result<Session::Verdict> Session::judge(SlotTable& table, const Compound& compound,
                                        const Result<void>& called, io::TimePoint sent) {
    const Op<Sequence>& sequence = *compound.sequence;
    const SlotUse& use = sequence.arguments.use;
    const SlotUse& echoed = sequence.result.use;
    const uint32_t slot = use.slot;
    const bool is_for_another =
        sequence.succeeded() &&
        (echoed.session != use.session || echoed.slot != slot || echoed.sequence != use.sequence);
    if (!called || is_for_another) {
        table.skip(slot);
        // The cached reply of the call that had this number has results that a probe did not ask for.
        if (table.is_in_doubt(slot) && sequence.succeeded()) return Verdict::try_again;
        return called ? absurd_reply("a reply for another slot") : called.error();
    }
    const Status status = status_of(compound.outcome());
    note_reply(status);

    switch (sequence.status.value_or(Status::bad_xdr)) {
    case Status::ok:
        table.confirm(slot, sequence.result);
        renewed_ = std::max(renewed_, sent);
        note_flags(sequence.result.flags);
        if (status == Status::stale_client_id) note_lost(table);
        return status == Status::retry_uncached || status == Status::stale_client_id ? Verdict::try_again
                                                                                     : Verdict::answered;
    case Status::delay: return Verdict::same_slot_again;
    case Status::retry_uncached:
    case Status::false_retry: table.skip(slot); break;
    case Status::misordered:
        if (!table.step_back(slot)) {
            note_lost(table);
        } else if (compound.is_empty()) {
            return Verdict::same_slot_again;
        }
        break;
    case Status::bad_session:
    case Status::dead_session:
    case Status::stale_client_id:
    case Status::expired: note_lost(table); break;
    case Status::bad_slot: table.limit_to(slot); break;
    case Status::bad_high_slot: table.limit_to(use.highest_slot); break;
    case Status::connection_not_bound: need(&Needs::binding); break;
    default: return Verdict::answered;
    }
    return Verdict::try_again;
}

void Session::note_reply(Status status) {
    if (status != Status::delay && status != Status::grace) ++replies_;
}

void Session::note_lost(const SlotTable& table) {
    if (&table == slots_.get()) need(&Needs::session);
}

// A flag can stay set whatever we do, so it is acted on only now and then.
void Session::note_flags(uint32_t flags) {
    using Flags = SequenceResult;
    if (!has_backchannel_) flags &= ~(Flags::backchannel_down | Flags::backchannel_fault);
    flags &=
        Flags::backchannel_down | Flags::backchannel_fault | Flags::state_revoked | Flags::reclaim_needed;
    if (flags == 0 || is_recovering_) return;
    const io::TimePoint now = environment_.loop.now();
    if (now >= next_flag_check_) {
        next_flag_check_ = now + lease / 4;
        flags_acted_on_ = 0;
    }
    flags &= ~flags_acted_on_;
    flags_acted_on_ |= flags;
    if ((flags & Flags::state_revoked) != 0) need(&Needs::state_check);
    if ((flags & Flags::reclaim_needed) != 0) need(&Needs::reclaim);
    if ((flags & Flags::backchannel_fault) != 0) need(&Needs::session);
    if ((flags & Flags::backchannel_down) != 0) need(&Needs::binding);
    if ((flags & (Flags::backchannel_down | Flags::backchannel_fault)) != 0)
        need(&Needs::delegations_returned);
}

} // namespace nfsrdma::nfs4
