#include "lib/nfs4/idmap.hpp"

#include <grp.h>
#include <pwd.h>
extern "C" {
#include <nfsidmap.h>
}

#include "lib/config/text.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma::nfs4 {
namespace {

constexpr uint32_t nobody = 65534;
constexpr size_t max_known = 4096;
constexpr std::chrono::minutes known_for{10};
// A group's record holds all its members.
constexpr size_t record_size = size_t{1} << 20;

// What the kernel's client gets from nfsidmap(8). It may block on DNS. libnfsidmap has global state and no
// locks, so it is asked once in a process.
const char* host_domain() {
    static const auto domain = [] {
        std::array<char, NFS4_MAX_DOMAIN_LEN> name{};
        // This reads idmapd.conf. It settles the domain even if a plugin then fails to load.
        nfs4_init_name_mapping(nullptr);
        nfs4_get_default_domain(nullptr, name.data(), name.size());
        return name;
    }();
    return domain.data();
}

// Calls one of the getpw and getgr functions, which may block on a directory service.
template <class Key, class Record, class Use>
void query(int (*get)(Key, Record*, char*, size_t, Record**), std::type_identity_t<Key> key, Use use) {
    std::vector<char> room(record_size);
    Record record{};
    Record* found = nullptr;
    if (get(key, &record, room.data(), room.size(), &found) == 0 && found != nullptr) use(record);
}

} // namespace

Idmap::Idmap(io::Loop& loop, std::string domain) : loop_(loop), domain_(std::move(domain)) {}

io::Task<std::string> Idmap::domain() {
    if (domain_.empty()) {
        auto asking = io::offload<const char*>(loop_, host_domain);
        CO_ASSIGN(domain_, co_await asking);
    }
    co_return text::lowercase(domain_);
}

io::Task<Attributes> Idmap::complete(const ReceivedAttributes& received) {
    for (const Attribute needed : {Attribute::type, Attribute::change, Attribute::size}) {
        if (!received.present.has(needed)) co_return absurd_reply("attributes that lack a mandatory one");
    }
    Attributes attributes = received.file;
    CO_ASSIGN(attributes.uid, co_await id_of(Kind::user, received.owner.value));
    CO_ASSIGN(attributes.gid, co_await id_of(Kind::group, received.group.value));
    co_return attributes;
}

io::Task<uint32_t> Idmap::id_of(Kind kind, const std::string& owner) {
    if (const auto id = text::parse_number(owner, 0, UINT32_MAX)) co_return static_cast<uint32_t>(*id);
    const size_t at = owner.rfind('@');
    if (at == std::string::npos || owner.find('\0') != std::string::npos) co_return nobody;
    CO_ASSIGN(const std::string ours, co_await domain());
    if (text::lowercase(owner.substr(at + 1)) != ours) co_return nobody;

    const std::pair key(kind, owner.substr(0, at));
    if (const auto known = known_.find(key); known != known_.end() && loop_.now() < known->second.expiry)
        co_return known->second.id;
    uint32_t id = nobody;
    auto asking = io::offload(loop_, [&] {
        if (kind == Kind::user)
            query(getpwnam_r, key.second.c_str(), [&](const passwd& user) { id = user.pw_uid; });
        if (kind == Kind::group)
            query(getgrnam_r, key.second.c_str(), [&](const group& team) { id = team.gr_gid; });
        return Result<void>();
    });
    CO_TRY(co_await asking);
    if (known_.size() == max_known) known_.clear();
    known_[key] = {id, loop_.now() + known_for};
    co_return id;
}

io::Task<std::string> Idmap::name_of(Kind kind, uint32_t id) {
    std::string name;
    auto asking = io::offload(loop_, [&] {
        if (kind == Kind::user) query(getpwuid_r, id, [&](const passwd& user) { name = user.pw_name; });
        if (kind == Kind::group) query(getgrgid_r, id, [&](const group& team) { name = team.gr_name; });
        return Result<void>();
    });
    CO_TRY(co_await asking);
    CO_ASSIGN(const std::string ours, co_await domain());
    const std::string owner = name + "@" + ours;
    co_return name.empty() || owner.size() > max_owner ? std::to_string(id) : owner;
}

io::Task<SentAttributes> Idmap::encode(const AttributeChanges& changes, bool by_name) {
    std::string owner = std::to_string(changes.uid.value_or(0));
    std::string group = std::to_string(changes.gid.value_or(0));
    if (by_name && changes.uid) {
        CO_ASSIGN(owner, co_await name_of(Kind::user, *changes.uid));
    }
    if (by_name && changes.gid) {
        CO_ASSIGN(group, co_await name_of(Kind::group, *changes.gid));
    }
    co_return SentAttributes::of(changes, owner, group);
}

} // namespace nfsrdma::nfs4
