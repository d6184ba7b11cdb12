// An NFSv4.1 server's client ids, sessions, slots and callbacks (RFC 8881, section 2.10).
#include <ranges>

#include "lib/nfs4/session_wire.hpp"
#include "tests/simulation/cluster/server/nfs4_operations.hpp"
#include "tests/simulation/cluster/server/servers.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

constexpr uint32_t minor_version = 2;
constexpr uint32_t cb_recall = 4, cb_sequence = 11;
constexpr uint32_t callback_path_down = 0x200;

Blob compound(Code code, uint32_t count, const Blob& results) {
    Blob reply = xdr::to_bytes(code, nfs4::Name{}, count);
    reply.insert(reply.end(), results.begin(), results.end());
    return reply;
}

class Nfs4Server final : public Server {
public:
    Nfs4Server(World& world, Disk& disk, uint32_t slots, bool delegates)
        : world_(world),
          disk_(disk),
          slot_count_(slots),
          state_(world, delegates, [this](size_t client, const nfs4::StateId& stateid, uint32_t file) {
              world_.after(world_.latency(), [=, this] { recall(client, stateid, file); });
          }) {}

    Blob run(const Arrival& arrival, xdr::Decoder& in) override {
        in.opaque(nfs4::opaque_limit);
        require(in.read<uint32_t>() == minor_version, "the server lacks that minor version");
        const auto count = in.read<uint32_t>();
        const auto opcode = in.read<uint32_t>();
        Arrival call = arrival;
        call.origin.client = client_named(arrival.origin.client, opcode, in);
        if (opcode == nfs4::Sequence::opcode) return run_in_slot(call, in, count);
        Blob results = xdr::to_bytes(opcode, Code::ok);
        const Code code = run_alone(call, opcode, in, results);
        return compound(code, 1, code == Code::ok ? results : xdr::to_bytes(opcode, code));
    }

    void restart() override {
        clients_.clear();
        state_.restart();
    }

private:
    struct Slot {
        uint32_t sequence = 0;
        std::optional<Blob> cached;
    };
    // A client has one session at a time.
    struct Client {
        bool has_backchannel() const { return backchannel && backchannel->line != nullptr; }
        bool has(const nfs4::SessionId& named) const { return !slots.empty() && named == session; }

        uint64_t id = 0;
        uint32_t sequence = 0; // of its last CREATE_SESSION
        Blob created;
        nfs4::SessionId session{};
        std::vector<Slot> slots;
        SharedSocket backchannel;
        uint32_t callbacks = 0;
    };

    // A site's first client has the site's number.
    size_t client_named(size_t site, uint32_t opcode, xdr::Decoder in) {
        if (opcode != nfs4::ExchangeId::opcode) {
            // A session's id starts with its number too.
            const auto found = by_number_.find(in.read<uint64_t>());
            require(found != by_number_.end(), "a call names a client id or a session that was never made");
            return found->second;
        }
        in.read<Verifier>();
        const bool is_first = std::ranges::count(by_owner_ | std::views::values, site) == 0;
        const size_t number = is_first ? site : Nfs4State::first_provisional_client + by_owner_.size();
        return by_owner_.try_emplace(in.read<nfs4::Name>().value, number).first->second;
    }

    uint64_t new_number(const Arrival& call) {
        by_number_[++last_number_] = call.origin.client;
        return last_number_;
    }

    Code run_alone(const Arrival& call, uint32_t opcode, xdr::Decoder& in, Blob& results) {
        using namespace nfs4;
        Client& client = clients_[call.origin.client];
        switch (opcode) {
        case ExchangeId::opcode: {
            if (client.id == 0) client.id = new_number(call);
            const uint32_t flags = client.created.empty() ? 0 : ExchangeIdResult::confirmed;
            append(results,
                   ExchangeIdResult{client.id, client.sequence + 1, flags, 0, 0, {"server"}, {"scope"}});
            return Code::ok;
        }
        case CreateSession::opcode: return create_session(call, client, in, results);
        case BindConnToSession::opcode:
            if (!client.has(in.read<SessionId>())) return Code::bad_session;
            client.backchannel = call.socket;
            append(results, client.session, BindConnToSession::Direction::fore_or_both, false);
            return Code::ok;
        case DestroySession::opcode:
            if (!client.has(in.read<SessionId>())) return Code::bad_session;
            client.slots.clear();
            client.backchannel.reset();
            return Code::ok;
        case DestroyClientId::opcode: state_.forget_client(call.origin.client); return Code::ok;
        default: require(false, "an operation came without SEQUENCE"); return Code::ok;
        }
    }

    Code create_session(const Arrival& call, Client& client, xdr::Decoder& in, Blob& results) {
        uint64_t id = 0;
        nfs4::CreateSessionResult made;
        in(id, made.sequence, made.flags, made.fore, made.back);
        if (id != client.id) return Code::stale_client_id;
        if (made.sequence == client.sequence + 1) {
            io::store_big(made.session.data(), new_number(call));
            made.fore.slots = slot_count_;
            client = {
                id,         made.sequence, xdr::to_bytes(made), made.session, std::vector<Slot>(slot_count_),
                call.socket};
        }
        if (made.sequence != client.sequence || client.created.empty()) return Code::misordered;
        results.insert(results.end(), client.created.begin(), client.created.end());
        return Code::ok;
    }

    // As Linux's check_slot_seqid() and nfsd4_replay_cache_entry().
    Blob run_in_slot(const Arrival& call, xdr::Decoder& in, uint32_t count) {
        const auto refused = [](Code code) {
            return compound(code, 1, xdr::to_bytes(nfs4::Sequence::opcode, code));
        };
        const Client& client = clients_[call.origin.client];
        auto use = in.read<nfs4::SlotUse>();
        const auto must_cache = in.read<bool>();
        if (!client.has(use.session)) return refused(Code::bad_session);
        Slot& slot = clients_.at(call.origin.client).slots.at(use.slot);
        const bool is_replay = use.sequence == slot.sequence;
        if (!is_replay && use.sequence != slot.sequence + 1) return refused(Code::misordered);

        use.highest_slot = slot_count_ - 1;
        const uint32_t flags = client.has_backchannel() ? 0 : callback_path_down;
        Blob results = xdr::to_bytes(nfs4::Sequence::opcode, Code::ok,
                                     nfs4::SequenceResult{use, use.highest_slot, flags});
        if (is_replay) {
            world_.note("server: repeated calls answered from a cache", call.origin.client);
            if (slot.cached) return *slot.cached;
            if (count == 1) return compound(Code::ok, 1, results);
            append(results, in.read<uint32_t>(), Code::retry_uncached);
            return compound(Code::retry_uncached, 2, results);
        }

        Nfs4Operations operations(disk_, state_, call.origin, client.has_backchannel(), in, results);
        Code code = Code::ok;
        uint32_t done = 1;
        uint64_t opcodes = 0; // as pairs of decimal digits, for whoever reads the history
        for (; done < count && code == Code::ok; ++done) {
            const auto opcode = in.read<uint32_t>();
            opcodes = opcodes * 100 + opcode;
            append(results, opcode, code);
            const size_t code_at = results.size() - xdr::unit;
            code = operations.run(opcode);
            io::store_big(&results[code_at], static_cast<uint32_t>(code));
        }
        world_.note("server: NFSv4 calls", opcodes,
                    call.origin.client * 100'000 + static_cast<uint32_t>(code));
        Blob reply = compound(code, done, results);
        slot = {use.sequence, must_cache || count == 1 ? std::optional(reply) : std::nullopt};
        return reply;
    }

    // Whoever is kept waiting tries again, which repeats a recall that found no backchannel.
    void recall(size_t number, const nfs4::StateId& stateid, uint32_t file) {
        Client& client = clients_[number];
        if (!client.has_backchannel() || state_.test(number, stateid) != Code::ok) return;
        Blob message = xdr::to_bytes(++last_xid_, rpc::Direction::call, rpc::rpc_version,
                                     nfs4::callback_program, 1U, 1U, rpc::IgnoredAuth{}, rpc::IgnoredAuth{});
        append(message, nfs4::Name{}, minor_version, 0U, 2U);
        append(message, cb_sequence, nfs4::SlotUse{client.session, client.callbacks + 1}, false, 0U);
        append(message, cb_recall, stateid, false, Storage::handle_of(file));
        const Blob reply = client.backchannel->line->call_back(message);
        xdr::Decoder in(reply);
        in.read<rpc::ReplyHeader>();
        const auto code = in.read<Code>();
        world_.note("server: recalls", file, static_cast<uint32_t>(code));
        if (code != Code::bad_session) ++client.callbacks;
        // The client never had the reply that granted it.
        if (code == Code::bad_stateid) state_.revoke(stateid);
    }

    World& world_;
    Disk& disk_;
    const uint32_t slot_count_;
    Nfs4State state_;
    std::map<size_t, Client> clients_;
    // These outlast a restart.
    std::map<std::string, size_t> by_owner_;
    std::map<uint64_t, size_t> by_number_;
    uint64_t last_number_ = 0;
    uint32_t last_xid_ = 0;
};

} // namespace

std::unique_ptr<Server> make_nfs4_server(World& world, Disk& disk, uint32_t slots, bool delegates) {
    return std::make_unique<Nfs4Server>(world, disk, slots, delegates);
}

} // namespace nfsrdma::simulation::cluster
