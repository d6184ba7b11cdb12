#include "tests/simulation/cluster/server/nfs4_state.hpp"

#include "tests/simulation/service.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

uint64_t number_in(const nfs4::StateId& stateid) {
    return io::load_big<uint64_t>(stateid.other.data());
}

uint64_t end_of(uint64_t offset, uint64_t length) {
    return length == UINT64_MAX ? UINT64_MAX : offset + length;
}

} // namespace

nfs4::StateId Nfs4State::Grant::stateid() const {
    nfs4::StateId made{sequence};
    io::store_big(made.other.data(), number);
    return made;
}

nfs4::StateId Nfs4State::Grant::advance() {
    ++sequence;
    return stateid();
}

void Nfs4State::Grant::cut_out(uint64_t start, uint64_t end) {
    for (const Range& range : std::exchange(ranges, {})) {
        if (range.start < start)
            ranges.push_back({range.start, std::min(range.end, start), range.is_exclusive});
        if (range.end > end) ranges.push_back({std::max(range.start, end), range.end, range.is_exclusive});
    }
}

void Nfs4State::restart() {
    grants_.clear();
    complete_.erase(complete_.lower_bound(first_provisional_client), complete_.end());
    reclaiming_.merge(complete_);
    complete_.clear();
}

Code Nfs4State::complete_reclaim(size_t client) {
    reclaiming_.erase(client);
    return complete_.insert(client).second ? Code::ok : Code::complete_already;
}

void Nfs4State::forget_client(size_t client) {
    for (const auto& [number, grant] : grants_)
        require(grant.client != client || grant.ranges.empty(), "a lock outlived its client");
    std::erase_if(grants_, [client](const auto& item) { return item.second.client == client; });
    reclaiming_.erase(client);
    complete_.erase(client);
}

Code Nfs4State::check_period(size_t client, bool reclaims) const {
    if (reclaims) return reclaiming_.contains(client) ? Code::ok : Code::no_grace;
    return is_in_grace() || !complete_.contains(client) ? Code::grace : Code::ok;
}

Code Nfs4State::break_delegations(size_t client, const DiskFile& file, bool will_change) {
    Code code = Code::ok;
    for (const auto& [number, grant] : grants_) {
        if (grant.kind != Kind::delegation || grant.file != file.number || grant.client == client) continue;
        if (!will_change && grant.share == nfs4::share_read) continue;
        recall_(grant.client, grant.stateid(), file.number);
        code = Code::delay;
    }
    return code;
}

void Nfs4State::revoke(const nfs4::StateId& stateid) {
    grants_.erase(number_in(stateid));
}

nfs4::OpenResult Nfs4State::open(size_t client, const DiskFile& file, const nfs4::Open& asked,
                                 bool may_delegate) {
    Grant& grant = find_or_add(Kind::open, client, file, asked.owner.owner.value);
    grant.share |= asked.share & nfs4::share_both;
    nfs4::OpenResult result{grant.advance()};
    if (delegates_ && may_delegate && (asked.share & nfs4::want_no_delegation) == 0 &&
        world_.dice.percent(50))
        result.delegation = delegate(client, file, asked.share & nfs4::share_both);
    return result;
}

nfs4::OfferedDelegation Nfs4State::delegate(size_t client, const DiskFile& file, uint32_t share) {
    using Type = nfs4::OfferedDelegation::Type;
    const bool is_contended = std::ranges::any_of(grants_, [&](const auto& item) {
        const Grant& other = item.second;
        if (other.file != file.number) return false;
        if (other.client == client) return other.kind == Kind::delegation;
        return ((share | other.share) & nfs4::share_write) != 0;
    });
    if (is_contended) return {};
    world_.note("server: delegations", file.number, client);
    Grant& grant = find_or_add(Kind::delegation, client, file, "");
    grant.share = share;
    return {share == nfs4::share_read ? Type::read : Type::write, grant.advance()};
}

Code Nfs4State::downgrade(size_t client, const DiskFile& file, nfs4::StateId& stateid, uint32_t share) {
    Grant* open = nullptr;
    if (const Code code = find(client, file, stateid, Kind::open, open); code != Code::ok) return code;
    require((share & ~open->share) == 0, "an OPEN_DOWNGRADE asks for more than was granted");
    open->share = share;
    stateid = open->advance();
    return Code::ok;
}

// As Linux's nfsd4_close(), which frees the open's locks.
Code Nfs4State::close(size_t client, const DiskFile& file, const nfs4::StateId& stateid) {
    Grant* open = nullptr;
    if (const Code code = find(client, file, stateid, Kind::open, open); code != Code::ok) return code;
    std::erase_if(grants_, [number = open->number](const auto& item) {
        return item.first == number || item.second.open == number;
    });
    return Code::ok;
}

Code Nfs4State::return_delegation(size_t client, const DiskFile& file, const nfs4::StateId& stateid) {
    Grant* delegation = nullptr;
    const Code code = find(client, file, stateid, Kind::delegation, delegation);
    if (code == Code::ok) revoke(stateid);
    return code;
}

Code Nfs4State::check_io(size_t client, const DiskFile& file, const nfs4::StateId& stateid, bool writes) {
    if (number_in(stateid) == 0) return is_in_grace() ? Code::grace : break_delegations(client, file, writes);
    // A real server may be slow between this check and the WRITE itself, so refusing it would hide the fault.
    require(!writes || !unlocked_.contains(number_in(stateid)),
            "an unlock overtook a change made under the lock");
    const Grant* grant = find(client, stateid);
    if (grant == nullptr || grant->file != file.number) return Code::bad_stateid;
    if (grant->kind == Kind::lock) grant = &grants_.at(grant->open);
    return writes && (grant->share & nfs4::share_write) == 0 ? Code::open_mode : Code::ok;
}

Code Nfs4State::test(size_t client, const nfs4::StateId& stateid) {
    return find(client, stateid) != nullptr ? Code::ok : Code::bad_stateid;
}

Code Nfs4State::free(size_t client, const nfs4::StateId& stateid) {
    const Grant* grant = find(client, stateid);
    if (grant == nullptr) return Code::bad_stateid;
    if (grant->kind != Kind::lock || !grant->ranges.empty()) return Code::locks_held;
    revoke(stateid);
    return Code::ok;
}

Code Nfs4State::lock(size_t client, const DiskFile& file, const nfs4::Lock& asked, Blob& result) {
    using enum nfs4::LockKind;
    Grant* named = nullptr;
    Code code = find(client, file, asked.stateid, asked.is_new_owner ? Kind::open : Kind::lock, named);
    if (code == Code::ok) code = check_period(client, asked.reclaim);
    if (code != Code::ok) return code;

    const std::string owner = asked.is_new_owner ? asked.owner.owner.value : named->owner;
    const Range wanted{asked.offset, end_of(asked.offset, asked.length),
                       asked.kind == write || asked.kind == write_and_wait};
    for (const auto& [number, other] : grants_) {
        if (other.file != file.number || (other.client == client && other.owner == owner)) continue;
        for (const Range& held : other.ranges) {
            if (held.end <= wanted.start || wanted.end <= held.start) continue;
            if (!held.is_exclusive && !wanted.is_exclusive) continue;
            world_.note(asked.reclaim ? "server: reclaims denied" : "server: locks denied", client);
            const uint64_t length = held.end == UINT64_MAX ? UINT64_MAX : held.end - held.start;
            append(result, nfs4::LockConflict{
                               held.start, length, held.is_exclusive ? write : read, {0, {other.owner}}});
            return Code::denied;
        }
    }
    world_.note(asked.reclaim ? "server: locks reclaimed" : "server: locks granted", file.number, client);
    Grant& grant = find_or_add(Kind::lock, client, file, owner);
    if (asked.is_new_owner) grant.open = named->number;
    grant.cut_out(wanted.start, wanted.end);
    grant.ranges.push_back(wanted);
    unlocked_.erase(grant.number);
    append(result, grant.advance());
    return Code::ok;
}

Code Nfs4State::unlock(size_t client, const DiskFile& file, const nfs4::StateId& stateid, uint64_t offset,
                       uint64_t length, Blob& result) {
    Grant* grant = nullptr;
    if (const Code code = find(client, file, stateid, Kind::lock, grant); code != Code::ok) return code;
    world_.note("server: unlocks", file.number, client);
    grant->cut_out(offset, end_of(offset, length));
    if (grant->ranges.empty()) unlocked_.insert(grant->number);
    append(result, grant->advance());
    return Code::ok;
}

Nfs4State::Grant* Nfs4State::find(size_t client, const nfs4::StateId& stateid) {
    const auto found = grants_.find(number_in(stateid));
    return found != grants_.end() && found->second.client == client ? &found->second : nullptr;
}

// RFC 8881, section 8.2.2: a sequence number of 0 stands for the latest.
Code Nfs4State::find(size_t client, const DiskFile& file, const nfs4::StateId& stateid, Kind kind,
                     Grant*& found) {
    found = find(client, stateid);
    if (found == nullptr || found->file != file.number || found->kind != kind ||
        stateid.sequence > found->sequence)
        return Code::bad_stateid;
    return stateid.sequence == 0 || stateid.sequence == found->sequence ? Code::ok : Code::old_stateid;
}

Nfs4State::Grant& Nfs4State::find_or_add(Kind kind, size_t client, const DiskFile& file,
                                         const std::string& owner) {
    for (auto& [number, grant] : grants_) {
        if (grant.kind == kind && grant.client == client && grant.file == file.number && grant.owner == owner)
            return grant;
    }
    const uint64_t number = ++last_number_;
    return grants_[number] = {
               .kind = kind, .client = client, .file = file.number, .owner = owner, .number = number};
}

} // namespace nfsrdma::simulation::cluster
