// An NFSv4.1 server for one client: its client id, sessions and slots (RFC 8881, section 2.10).
#pragma once

#include "lib/nfs4/session_wire.hpp"
#include "tests/simulation/nfs4_files.hpp"

namespace nfsrdma::simulation {

class Nfs4Service final : public Service {
public:
    Nfs4Service(World& world, Storage& storage, uint32_t slots, bool delegates)
        : world_(world), storage_(storage), slot_count_(slots), delegates_(delegates) {}

    static nfs4::SessionId session_id(uint64_t number) {
        return std::bit_cast<nfs4::SessionId>(std::array{number, number});
    }

    std::optional<Answer> run(const Invocation& call, xdr::Decoder& in) override {
        in.opaque(nfs4::opaque_limit);
        in.read<uint32_t>(); // the minor version
        const auto count = in.read<uint32_t>();
        const auto opcode = in.read<uint32_t>();
        if (opcode == nfs4::Sequence::opcode) return run_in_slot(call, in, count);
        Blob result;
        const Status code = run_alone(opcode, in, result);
        require(in.ok() && count == 1, "the client sent a malformed COMPOUND");
        Blob results = xdr::to_bytes(opcode, code);
        results.insert(results.end(), result.begin(), result.end());
        return compound(static_cast<uint32_t>(code), 1, {results, {}});
    }

    void restart() override {
        sessions_.clear();
        client_ = {};
    }

    // Those after SEQUENCE, whose result is in `body` already.
    Answer run_operations(xdr::Decoder& in, uint32_t count, Answer body) {
        Nfs4Files files(storage_, delegates_, role);
        uint32_t code = status::ok;
        uint32_t done = 1;
        for (; done < count && code == status::ok; ++done) {
            const auto opcode = in.read<uint32_t>();
            append(body.results, opcode, status::ok);
            const size_t status_at = body.results.size() - xdr::unit;
            if (done == 1 && world_.dice.percent(world_.weather.busy)) {
                world_.note("calls told to try later");
                code = status::try_later;
            } else if (opcode != nfs4::ReclaimComplete::opcode) {
                code = files.run(opcode, in, body);
            }
            io::store_big(&body.results[status_at], code);
        }
        require(in.ok(), "the client sent a malformed COMPOUND");
        return compound(code, done, std::move(body));
    }

    // Nothing if there is none.
    std::optional<nfs4::SessionId> newest_session() const {
        return sessions_.contains(newest_) ? std::optional(newest_) : std::nullopt;
    }

    Role role;

private:
    using Status = nfs4::Status;

    struct Slot {
        uint32_t sequence = 0;
        std::optional<Answer> cached;
        io::TimePoint ends;
    };
    struct Client {
        uint64_t id = 0;
        Verifier incarnation{};
        uint32_t sequence = 0; // of its last CREATE_SESSION
        Blob created;
    };

    static Answer compound(uint32_t code, uint32_t count, Answer body) {
        const Blob head = xdr::to_bytes(code, nfs4::Name{}, count);
        body.results.insert(body.results.begin(), head.begin(), head.end());
        return body;
    }
    static Answer refused(Status code) {
        return compound(static_cast<uint32_t>(code), 1, {xdr::to_bytes(nfs4::Sequence::opcode, code), {}});
    }

    Status run_alone(uint32_t opcode, xdr::Decoder& in, Blob& result) {
        switch (opcode) {
        case nfs4::ExchangeId::opcode: {
            const auto incarnation = in.read<Verifier>();
            if (client_.id == 0 || client_.incarnation != incarnation)
                client_ = {++last_number_, incarnation};
            const uint32_t flags = client_.created.empty() ? 0 : nfs4::ExchangeIdResult::confirmed;
            append(result,
                   nfs4::ExchangeIdResult{
                       client_.id, client_.sequence + 1, flags | role.flags, 0, 0, {role.name}, {"scope"}});
            return Status::ok;
        }
        case nfs4::CreateSession::opcode: return create_session(in, result);
        case nfs4::BindConnToSession::opcode: {
            const auto session = in.read<nfs4::SessionId>();
            if (!sessions_.contains(session)) return Status::bad_session;
            world_.note("connections bound to a session");
            append(result,
                   nfs4::BindConnToSessionResult{
                       session, static_cast<uint32_t>(nfs4::BindConnToSession::Direction::fore_or_both)});
            return Status::ok;
        }
        case nfs4::DestroySession::opcode:
            if (sessions_.erase(in.read<nfs4::SessionId>()) == 0) return Status::bad_session;
            storage_.forget_replies();
            return Status::ok;
        case nfs4::DestroyClientId::opcode: return Status::ok;
        default: require(false, "an operation came without SEQUENCE"); return Status::not_in_session;
        }
    }

    Status create_session(xdr::Decoder& in, Blob& result) {
        const auto id = in.read<uint64_t>();
        nfs4::CreateSessionResult made;
        in(made.sequence, made.flags, made.fore, made.back);
        if (id != client_.id) return Status::stale_client_id;
        if (made.sequence == client_.sequence + 1) {
            world_.note("sessions");
            made.session = newest_ = session_id(++last_number_);
            made.fore.slots = slot_count_;
            sessions_[made.session].resize(slot_count_);
            client_.sequence = made.sequence;
            client_.created = xdr::to_bytes(made);
        }
        if (made.sequence != client_.sequence || client_.created.empty()) return Status::misordered;
        result = client_.created;
        return Status::ok;
    }

    // As Linux's check_slot_seqid() and nfsd4_replay_cache_entry().
    Answer run_in_slot(const Invocation& call, xdr::Decoder& in, uint32_t count) {
        auto use = in.read<nfs4::SlotUse>();
        const auto must_cache = in.read<bool>();
        const auto session = sessions_.find(use.session);
        if (session == sessions_.end()) return refused(Status::bad_session);
        if (use.slot >= slot_count_) return refused(Status::bad_slot);
        Slot& slot = session->second[use.slot];
        const bool is_replay = use.sequence == slot.sequence;
        if (world_.now() < slot.ends) return refused(is_replay ? Status::delay : Status::misordered);
        if (!is_replay && use.sequence != slot.sequence + 1) {
            world_.note("calls out of sequence", call.xid);
            return refused(Status::misordered);
        }

        use.highest_slot = slot_count_ - 1;
        Answer body{
            xdr::to_bytes(nfs4::Sequence::opcode, status::ok, nfs4::SequenceResult{use, use.highest_slot}),
            {}};
        if (is_replay) {
            world_.note("replies from a slot", call.xid);
            if (slot.cached) return *slot.cached;
            if (count == 1) return compound(status::ok, 1, body);
            append(body.results, in.read<uint32_t>(), Status::retry_uncached);
            return compound(static_cast<uint32_t>(Status::retry_uncached), 2, body);
        }
        if (must_cache) storage_.apply_once("XID " + std::to_string(call.xid));
        Answer answer = run_operations(in, count, std::move(body));
        slot = {use.sequence, must_cache || count == 1 ? std::optional(answer) : std::nullopt, call.ends};
        return answer;
    }

    World& world_;
    Storage& storage_;
    uint32_t slot_count_;
    bool delegates_;
    uint64_t last_number_ = 0;
    Client client_;
    nfs4::SessionId newest_{};
    std::map<nfs4::SessionId, std::vector<Slot>> sessions_;
};

} // namespace nfsrdma::simulation
