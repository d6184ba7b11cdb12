// Moves on extended attributes, and on the two kinds of ACL that travel in them.
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>

#include "tests/differential/moves.hpp"

namespace nfsrdma::differential {
namespace {

struct Value {
    std::string bytes;
    std::string text;
};

Outcome filled(ssize_t size, std::string& buffer) {
    if (size < 0 || buffer.empty()) return count_of(size);
    return count_of(size).with("value", buffer.erase(static_cast<size_t>(size)));
}

size_t any_room(Episode& episode) {
    return episode.dice.percent(80) ? 4096 : episode.dice.pick<size_t>({0, 0, 5});
}

void get_xattr(Episode& episode, const Target& target, const std::string& kind, const std::string& name) {
    const Place& place = target.place;
    const size_t room = any_room(episode);
    episode.make(target.user, "get " + kind, fmt::format("{}, {}, {}", place.text(), shown(name), room),
                 Effect::none, [=](Actor& actor) {
                     std::string value(room, '\0');
                     return filled(
                         place.slot ? fgetxattr(place.base(actor), name.c_str(), value.data(), room)
                                    : lgetxattr(place.name(actor).c_str(), name.c_str(), value.data(), room),
                         value);
                 });
}

void set_xattr(Episode& episode, const Target& target, const std::string& kind, const std::string& name,
               const Value& value, int flags) {
    const Place& place = target.place;
    episode.make(target.user, "set " + kind,
                 fmt::format("{}, {}, {}, {}", place.text(), shown(name), value.text,
                             flags_text(flags, {{XATTR_CREATE, "CREATE"}, {XATTR_REPLACE, "REPLACE"}})),
                 name.starts_with("system.") ? Effect::tree : Effect::state, [=](Actor& actor) {
                     const std::string& bytes = value.bytes;
                     return status_of(place.slot ? fsetxattr(place.base(actor), name.c_str(), bytes.data(),
                                                             bytes.size(), flags)
                                                 : lsetxattr(place.name(actor).c_str(), name.c_str(),
                                                             bytes.data(), bytes.size(), flags));
                 });
}

void remove_xattr(Episode& episode, const Target& target, const std::string& kind, const std::string& name) {
    const Place& place = target.place;
    episode.make(target.user, "remove " + kind, fmt::format("{}, {}", place.text(), shown(name)),
                 name.starts_with("system.") ? Effect::tree : Effect::state, [=](Actor& actor) {
                     return status_of(place.slot ? fremovexattr(place.base(actor), name.c_str())
                                                 : lremovexattr(place.name(actor).c_str(), name.c_str()));
                 });
}

void list_xattrs(Episode& episode, const Target& target) {
    const Place& place = target.place;
    const size_t room = any_room(episode);
    episode.make(
        target.user, "listxattr", fmt::format("{}, {}", place.text(), room), Effect::none, [=](Actor& actor) {
            std::string list(room, '\0');
            const ssize_t size = place.slot ? flistxattr(place.base(actor), list.data(), room)
                                            : llistxattr(place.name(actor).c_str(), list.data(), room);
            if (size < 0 && errno == EACCES) {
                const int flags = AT_SYMLINK_NOFOLLOW | place.empty_flag();
                return Outcome{EACCES, {}}.whether(
                    "can be found",
                    faccessat(place.base(actor), place.name(actor).c_str(), F_OK, flags) == 0);
            }
            if (size < 0 || room == 0) return count_of(size);
            std::string all;
            for (const std::string& name : sorted_names(list.erase(static_cast<size_t>(size))))
                all += shown(name) + ",";
            return Outcome().with("names", all);
        });
}

uint16_t any_permissions(simulation::Dice& dice) {
    return dice.pick<uint16_t>({7, 7, 7, 6, 5, 4, 0});
}

Value any_posix_acl(simulation::Dice& dice) {
    const posix_acl_xattr_header header{htole32(POSIX_ACL_XATTR_VERSION)};
    Value acl{std::string(reinterpret_cast<const char*>(&header), sizeof header), ""};
    const auto add = [&](uint16_t tag, const char* label, std::optional<uint32_t> id = std::nullopt) {
        const uint16_t permissions = any_permissions(dice);
        const posix_acl_xattr_entry entry{htole16(tag), htole16(permissions),
                                          htole32(id.value_or(UINT32_MAX))};
        acl.bytes.append(reinterpret_cast<const char*>(&entry), sizeof entry);
        acl.text += fmt::format("{}:{}:{} ", label, id ? std::to_string(*id) : "", permissions);
    };
    const bool names_user = dice.percent(60);
    const bool names_group = dice.percent(50);
    add(ACL_USER_OBJ, "u");
    if (names_user) add(ACL_USER, "u", users.at(dice.between(1, 3)).uid);
    add(ACL_GROUP_OBJ, "g");
    if (names_group) add(ACL_GROUP, "g", team);
    if (dice.percent(names_user || names_group ? 97 : 20)) add(ACL_MASK, "m");
    add(ACL_OTHER, "o");
    return acl;
}

// RFC 8881, section 6.2.1.
Value any_nfs4_acl(simulation::Dice& dice, bool for_directory) {
    constexpr uint32_t inherited_by_all = 0x3;
    constexpr uint32_t names_a_group = 0x40;
    constexpr uint32_t read_data = 0x1;
    constexpr uint32_t execute = 0x20;
    const uint32_t write_data = for_directory ? 0x46 : 0x6;
    const uint32_t inheritance = dice.percent(for_directory ? 60 : 2) ? inherited_by_all : 0;

    std::vector<std::pair<std::string, uint32_t>> entries{{"OWNER@", 0}};
    if (dice.percent(60)) entries.emplace_back(std::to_string(users.at(dice.between(1, 3)).uid), 0);
    entries.emplace_back("GROUP@", names_a_group);
    if (dice.percent(50)) entries.emplace_back(std::to_string(team), names_a_group);
    entries.emplace_back("EVERYONE@", 0);

    Value acl;
    const auto put = [&acl](size_t number) {
        const uint32_t word = htobe32(static_cast<uint32_t>(number));
        acl.bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
    };
    put(entries.size());
    for (const auto& [who, flags] : entries) {
        const bool denies = dice.percent(8);
        const uint16_t permissions = any_permissions(dice);
        put(denies ? 1 : 0);
        put(flags | inheritance);
        put(((permissions & R_OK) != 0 ? read_data : 0) | ((permissions & W_OK) != 0 ? write_data : 0) |
            ((permissions & X_OK) != 0 ? execute : 0));
        put(who.size());
        acl.bytes += who + std::string(-who.size() % 4, '\0');
        acl.text +=
            fmt::format("{}:{}:{}:{} ", denies ? "D" : "A", inheritance != 0 ? "fd" : "", who, permissions);
    }
    return acl;
}

// Setting an ACL need not send what was written first, which the new ACL might then refuse.
void use_acl(Episode& episode, const Target& target, const std::string& kind, const char* name,
             const Value& acl) {
    const size_t choice = episode.dice.below(100);
    if (choice < 40) return get_xattr(episode, target, kind, name);
    if (choice < 45) return list_xattrs(episode, target);
    sync_writers(episode, target.node.status.st_ino);
    if (choice < 52) return remove_xattr(episode, target, kind, name);
    set_xattr(episode, target, kind, name, acl, 0);
}

Target acl_target(Episode& episode) {
    return episode.dice.percent(35) ? episode.target(S_IFDIR, false) : episode.target_or_descriptor(false);
}

} // namespace

void use_xattr(Episode& episode) {
    simulation::Dice& dice = episode.dice;
    const Target target = episode.target_or_descriptor(false);
    std::string name = dice.pick({"user.a", "user.a", "user.a", "user.b"});
    if (dice.percent(5)) name = dice.pick({"user.", "trusted.a", "security.a", "other.a"});
    if (dice.percent(2)) name.resize(255, 'n');
    const size_t choice = dice.below(100);
    if (choice < 25) return get_xattr(episode, target, "xattr", name);
    if (choice < 40) return list_xattrs(episode, target);
    if (choice < 50) return remove_xattr(episode, target, "xattr", name);
    const std::string bytes(episode.any_bytes(dice.pick<size_t>({0, 1, 10, 10, 100, 1500})));
    const int flags = dice.percent(25) ? dice.pick<int>({XATTR_CREATE, XATTR_REPLACE}) : 0;
    set_xattr(episode, target, "xattr", name, {bytes, fmt::format("{} bytes", bytes.size())}, flags);
    if (dice.percent(40)) get_xattr(episode, target, "xattr", name);
}

void use_posix_acl(Episode& episode) {
    const Target target = acl_target(episode);
    const char* name = episode.dice.percent(target.node.is(S_IFDIR) ? 60 : 4) ? default_acl : access_acl;
    use_acl(episode, target, "POSIX ACL", name, any_posix_acl(episode.dice));
}

void use_nfs4_acl(Episode& episode) {
    const Target target = acl_target(episode);
    use_acl(episode, target, "NFSv4 ACL", nfs4_acl, any_nfs4_acl(episode.dice, target.node.is(S_IFDIR)));
}

} // namespace nfsrdma::differential
