// A small NFSv4.1 server in memory, whose answers a test can script.
//
// It has a codec of its own, so that a mistake in the product's cannot cancel out.
#pragma once

#include <map>
#include <set>

#include "tests/unit/support.hpp"

namespace nfsrdma::test {

namespace op {
inline constexpr uint32_t access = 3, close = 4, commit = 5, delegreturn = 8, getattr = 9, getfh = 10,
                          lock = 12, locku = 14, open = 18, putfh = 22, putrootfh = 24, read = 25,
                          savefh = 32, setattr = 34, write = 38, bind_connection = 41, exchange_id = 42,
                          create_session = 43, destroy_session = 44, free_stateid = 45, sequence = 53,
                          test_stateid = 55, destroy_clientid = 57, reclaim_complete = 58, copy = 60;
} // namespace op

namespace err {
inline constexpr uint32_t delay = 10008, grace = 10013, client_id_in_use = 10017, minor_mismatch = 10021,
                          bad_stateid = 10025, no_grace = 10033, bad_xdr = 10036, illegal = 10044,
                          bad_session = 10052, bad_slot = 10053, misordered = 10063,
                          sequence_position = 10064, uncached = 10068, too_many_operations = 10070,
                          not_in_session = 10071;
} // namespace err

// Sessions, stateids and handles are small numbers, in their last word.
inline Blob wide(uint32_t number) {
    return words({0, 0, 0, number});
}

class Nfs4Server {
public:
    static constexpr uint32_t root = 1;
    static constexpr uint32_t slot_count = 4;
    static constexpr std::chrono::seconds lease{60};
    static constexpr int always = INT32_MAX;

    struct Slot {
        uint32_t sequence = 0;
        Blob reply;
        bool is_running = false;
    };
    struct Use {
        uint32_t slot = 0, sequence = 0;
        bool operator==(const Use&) const = default;
    };

    void refuse(uint32_t opcode, uint32_t status, int times = 1) { refusals_[opcode] = {status, times}; }
    void restart() {
        ++client_id_;
        ++verifier;
        is_confirmed_ = false;
        session = 0;
        stateids.clear();
    }

    // From a COMPOUND's arguments to its results.
    Blob execute(WordReader& in) {
        in.opaque();
        in.skip(1);
        const uint32_t count = in.word();
        Blob results;
        uint32_t status = 0;
        uint32_t done = 0;
        slot_ = nullptr;
        for (; done < count && status == 0; ++done) {
            last_opcode = in.word();
            ++asked[last_opcode];
            Blob result;
            if (last_opcode == op::sequence) {
                const uint32_t named = in.last_of(4);
                const uint32_t sequence = in.word();
                uses.push_back({in.word(), sequence});
                in.skip(2);
                status = refusal();
                if (status == 0) status = check_sequence(named, uses.back());
                if (status == 0 && slot_ == nullptr) return slots.at(uses.back().slot).reply;
                result = wide(session) + words({sequence, uses.back().slot, highest_slot, target_slot, 0});
            } else {
                status = refusal();
                if (status == 0) result = run(in, status);
            }
            if (status == 0) ++ran[last_opcode];
            results = results + words({last_opcode, status}) + (status == 0 ? result : Blob());
        }
        Blob reply = words({status, 0, done}) + results;
        if (slot_ != nullptr) slot_->reply = reply;
        return reply;
    }

    bool offers_backchannel = true;
    bool delegates = false;
    uint32_t highest_slot = slot_count - 1, target_slot = slot_count - 1;
    uint32_t verifier = 1;
    uint32_t minor_id = 0;
    std::function<void()> before_commit = [] {};

    Blob owner, another_principals_owner;
    uint32_t session = 0;
    std::array<Slot, slot_count> slots;
    std::map<uint32_t, Blob> files;
    std::set<uint32_t> stateids;
    uint32_t delegation = 0;

    std::map<uint32_t, int> asked, ran; // by opcode
    std::vector<Use> uses;
    std::vector<uint32_t> lock_kinds;
    uint32_t last_opcode = 0;
    uint32_t last_share = 0;
    int reclaims = 0;

private:
    uint32_t refusal() {
        auto& [status, times] = refusals_[last_opcode];
        if (times == 0) return 0;
        --times;
        return status;
    }

    // As Linux's check_slot_seqid(). A replay leaves `slot_` null.
    uint32_t check_sequence(uint32_t named, Use use) {
        if (named != session) return err::bad_session;
        if (use.slot > highest_slot) return err::bad_slot;
        Slot& slot = slots.at(use.slot);
        if (slot.is_running) return use.sequence == slot.sequence ? err::delay : err::misordered;
        if (use.sequence == slot.sequence) return slot.reply.empty() ? err::uncached : 0;
        if (use.sequence != slot.sequence + 1) return err::misordered;
        ++slot.sequence;
        slot_ = &slot;
        return 0;
    }

    Blob run(WordReader& in, uint32_t& status) {
        const auto stateid = [&] {
            const uint32_t number = in.last_of(4);
            if (!stateids.contains(number)) status = err::bad_stateid;
            return number;
        };
        switch (last_opcode) {
        case op::exchange_id:
            in.skip(2);
            owner = in.opaque();
            if (owner == another_principals_owner) status = err::client_id_in_use;
            return words({0, client_id_, 1, is_confirmed_ ? 1U << 31 : 0, 0, 0, minor_id, 0, 0, 0});
        case op::create_session: return create_session();
        case op::bind_connection:
            if (in.last_of(4) != session) status = err::bad_session;
            return wide(session) + words({3, 0});
        case op::destroy_session:
        case op::destroy_clientid:
        case op::reclaim_complete: return {};
        case op::putrootfh: current_ = root; return {};
        case op::putfh: current_ = word_at(in.opaque(), 0); return {};
        case op::savefh: saved_ = current_; return {};
        case op::getfh: return words({4, current_});
        case op::access: return words({0x3f, in.word()});
        case op::getattr: return attributes(in);
        case op::setattr:
            in.skip(4);
            in.skip(in.word());
            in.opaque();
            return words({0});
        case op::open: return open(in);
        case op::close:
            in.skip(1);
            stateids.erase(stateid());
            return wide(0);
        case op::delegreturn:
        case op::free_stateid: stateids.erase(stateid()); return {};
        case op::test_stateid: return test_stateids(in);
        case op::lock: {
            lock_kinds.push_back(in.word());
            reclaims += static_cast<int>(in.word());
            const bool is_new_owner = in.last_of(5) != 0;
            in.skip(is_new_owner ? 1 : 0);
            const uint32_t named = stateid();
            return wide(is_new_owner ? new_stateid() : named);
        }
        case op::locku: {
            in.skip(2);
            const uint32_t named = stateid();
            in.skip(4);
            return wide(named);
        }
        case op::read: {
            stateid();
            const uint32_t offset = in.last_of(2);
            return words({1}) + counted(part(files[current_], offset, in.word()));
        }
        case op::write: {
            stateid();
            const uint32_t offset = in.last_of(2);
            const uint32_t stability = in.word();
            return words({status == 0 ? store(offset, in.opaque()) : 0, stability, 0, verifier});
        }
        case op::copy: {
            const uint32_t from = in.last_of(10);
            const uint32_t to = in.last_of(2);
            return words({0, 0, store(to, part(files[saved_], from, in.last_of(2))), 0, 0, verifier, 1, 1});
        }
        case op::commit: before_commit(); return words({0, verifier});
        default: status = err::illegal; return {};
        }
    }

    Blob create_session() {
        is_confirmed_ = true;
        session = ++last_number_;
        slots = {};
        return wide(session) + words({1, offers_backchannel ? 2U : 0}) +
               words({0, 1 << 20, 1 << 20, 2048, 16, slot_count, 0}) + words({0, 4096, 4096, 0, 2, 1, 0});
    }

    // The type, change attribute, size and lease time, whatever is asked for.
    Blob attributes(WordReader& in) {
        in.skip(in.word());
        const auto size = static_cast<uint32_t>(files[current_].size());
        return words({1, 0x41a}) + counted(words({current_ == root ? 2U : 1U, 0, 1, 0, size,
                                                  static_cast<uint32_t>(lease.count())}));
    }

    Blob open(WordReader& in) {
        last_share = in.last_of(2);
        in.skip(3);
        in.opaque();
        const uint32_t claim = in.last_of(2);
        if (claim == 1) ++reclaims;
        in.skip(claim == 1 ? 1 : claim == 5 ? 4 : 0);
        uint32_t& opened = opens_[current_];
        if (!stateids.contains(opened)) opened = new_stateid();
        const Blob head = wide(opened) + words({0, 0, 0, 0, 0, 0, 0});
        if (!std::exchange(delegates, false)) return head + words({0});
        delegation = new_stateid();
        return head + words({1}) + wide(delegation) + words({0, 0, 0, 0, 0});
    }

    Blob test_stateids(WordReader& in) const {
        const uint32_t count = in.word();
        Blob result = words({count});
        for (uint32_t i = 0; i < count; ++i)
            result = result + words({stateids.contains(in.last_of(4)) ? 0 : err::bad_stateid});
        return result;
    }

    uint32_t store(size_t offset, const Blob& data) {
        Blob& file = files[current_];
        file.resize(std::max(file.size(), offset + data.size()));
        std::ranges::copy(data, file.data() + offset);
        return static_cast<uint32_t>(data.size());
    }

    uint32_t new_stateid() { return *stateids.insert(++last_number_).first; }

    std::map<uint32_t, std::pair<uint32_t, int>> refusals_;
    std::map<uint32_t, uint32_t> opens_;
    uint32_t client_id_ = 1;
    bool is_confirmed_ = false;
    uint32_t last_number_ = 0;
    uint32_t current_ = 0, saved_ = 0;
    Slot* slot_ = nullptr;
};

} // namespace nfsrdma::test
