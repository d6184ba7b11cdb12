#include "tests/differential/episode.hpp"

#include <algorithm>
#include <climits>

#include "tests/differential/moves.hpp"

namespace nfsrdma::differential {
namespace {

struct Move {
    void (*play)(Episode&);
    size_t weight;
    Family family = Family::basics;
};

constexpr auto moves = std::to_array<Move>({
    {open_existing, 16},
    {open_new, 7},
    {open_directory, 3},
    {open_path, 4, Family::path_descriptors},
    {open_unnamed, 1, Family::tmpfile},
    {reopen, 4, Family::reopening},
    {close_descriptor, 5},
    {change_status_flags, 1},
    {read_data, 22},
    {write_data, 24},
    {truncate_file, 6},
    {seek, 5},
    {seek_content, 6, Family::holes},
    {copy_data, 7, Family::copies},
    {sync_file, 3},
    {allocate, 6, Family::fallocate},
    {examine, 18},
    {check_access, 5},
    {change_mode, 7, Family::modes},
    {change_owner, 6, Family::owners},
    {change_times, 6, Family::times},
    {change_umask, 2, Family::umasks},
    {make_directory, 3},
    {make_special, 3, Family::special_files},
    {make_symlink, 3, Family::symlinks},
    {read_symlink, 3, Family::symlinks},
    {make_link, 4, Family::links},
    {remove_name, 5},
    {rename_name, 6},
    {list_directory, 4},
    {change_directory, 4, Family::chdir},
    {use_xattr, 14, Family::xattrs},
    {use_posix_acl, 10, Family::posix_acls},
    {use_nfs4_acl, 10, Family::nfs4_acls},
    {use_process_lock, 16, Family::locks},
    {use_ofd_lock, 16, Family::ofd_locks},
    {use_flock, 14, Family::flocks},
    {map_file, 6, Family::mappings},
    {use_mapping, 22, Family::mappings},
    {change_file_elsewhere, 2, Family::other_client},
    {change_locked_file_elsewhere, 1, Family::other_client},
    {change_name_elsewhere, 2, Family::other_client},
});

constexpr const char* guarded_dots = " (guarded dots)";
constexpr size_t page = 4096;
constexpr size_t largest_size = 150'000;

// Not everyone may search it.
bool is_guarded(const Node& node) {
    const bool has_access_acl = !node.acls.empty() && node.acls.front() != '/';
    return node.is(S_IFDIR) && ((node.status.st_mode & 0111) != 0111 || has_access_acl);
}

bool is_held_past_guard(const Tree& tree, Actor& actor, const std::string& path) {
    for (std::string step = path; !step.empty(); step = parent_of(step)) {
        const Node* above = tree.at(parent_of(step));
        if (above == nullptr || !is_guarded(*above)) continue;
        for (const Hold* hold : actor.holds()) {
            if (!hold->is_gone && (tree.with_inode(hold->inode)->path + "/").starts_with(step + "/"))
                return true;
        }
    }
    return false;
}

// Whether the arguments name an O_PATH descriptor whose file lies below such a directory.
bool starts_past_guard(const Tree& tree, const Actor& actor, const std::string& arguments) {
    for (size_t slot = 0; slot < actor.descriptors.size(); ++slot) {
        const Descriptor& held = actor.descriptors[slot];
        if (held.fd < 0 || (held.flags & O_PATH) == 0 || held.is_gone ||
            arguments.find(fmt::format("fd{}", slot)) == std::string::npos)
            continue;
        for (std::string step = tree.with_inode(held.inode)->path; !step.empty(); step = parent_of(step)) {
            const Node* above = tree.at(parent_of(step));
            if (above != nullptr && is_guarded(*above)) return true;
        }
    }
    return false;
}

bool has_other_name_in_sticky(const Tree& tree, const Node& node) {
    return std::ranges::any_of(tree.named, [&](const auto& item) {
        return item.second.status.st_ino == node.status.st_ino && item.first != node.path &&
               (tree.at(parent_of(item.first))->status.st_mode & S_ISVTX) != 0;
    });
}

bool leads_to_guarded(const Side& side, const Node& node) {
    struct stat status{};
    if (stat(joined(side.on_server, node.path).c_str(), &status) != 0) return false;
    const Node* target = side.tree.with_inode(status.st_ino);
    return target != nullptr && is_guarded(*target);
}

} // namespace

std::string Place::text() const {
    std::string quoted = fmt::format("\"{}{}\"{}", is_absolute ? "$TOP/" : "", shown(path), remarks);
    if (!slot) return quoted;
    return path.empty() ? fmt::format("fd{}", *slot) : fmt::format("fd{}/{}", *slot, quoted);
}

Episode::Episode(Sides& sides, const Plan& given, uint64_t seed, bool tells)
    : dice(seed),
      plan(given),
      model(sides.kernels),
      chosen_(choose_families()),
      only_user_(dice.below(users.size())),
      trial_(sides, choose_setting(), tells) {}

Families Episode::choose_families() {
    Families chosen;
    for (size_t i = 0; i < families.size(); ++i) chosen[i] = dice.percent(families[i].percent);
    const auto drop = [&chosen](Family family) { chosen.reset(static_cast<size_t>(family)); };
    const auto holds = [&chosen](Family family) { return chosen.test(static_cast<size_t>(family)); };
    // What the version lacks can only be refused.
    if (dice.percent(85)) drop(plan.is_version_4 ? Family::posix_acls : Family::nfs4_acls);
    if (dice.percent(85) && !plan.is_version_4) drop(Family::xattrs);
    chosen &= ~plan.left_out;
    if (!holds(Family::acl_umask) && (holds(Family::posix_acls) || holds(Family::nfs4_acls)))
        drop(Family::umasks);
    // Under a delegation Linux keeps locks to itself, and there a flock never meets a lock on a range.
    if (plan.is_version_4 && holds(Family::flocks)) drop(Family::locks);
    // It lets one open file's flock replace that file's OFD locks on the server, but not in its own table.
    if (holds(Family::flocks)) drop(Family::ofd_locks);
    return chosen;
}

Setting Episode::choose_setting() {
    return {has(Family::set_id) ? dice.pick<mode_t>({0777, 01777, 02777}) : 0777,
            has(Family::posix_acls) || has(Family::nfs4_acls)};
}

Record Episode::play() {
    std::vector<const Move*> urn;
    for (const Move& move : moves) {
        if (has(move.family)) urn.insert(urn.end(), move.weight, &move);
    }
    for (const auto first : {make_directory, open_new, open_new, write_data, write_data}) first(*this);
    // A move does nothing if it finds nothing to aim at.
    for (size_t turn = 0; turn < 20 * plan.length; ++turn) {
        if (trial_.have_parted() || trial_.calls_made() >= plan.length) break;
        urn[dice.below(urn.size())]->play(*this);
        examine_and_close_removed(*this);
    }
    return trial_.finish();
}

bool Episode::make(size_t user, std::string kind, std::string arguments, Effect effect, Actor::Work work) {
    if (starts_past_guard(model.tree, model.actors[user], arguments)) arguments += " (O_PATH past a guard)";
    return trial_.make({user, std::move(kind), std::move(arguments), effect, std::move(work)});
}

size_t Episode::any_user() {
    return has(Family::several_users) ? dice.below(users.size()) : only_user_;
}

size_t Episode::user_for(const Node& node) {
    const auto owner = std::ranges::find(users, node.status.st_uid, &User::uid);
    if (!has(Family::several_users) || owner == users.end() || dice.percent(50)) return any_user();
    return static_cast<size_t>(owner - users.begin());
}

std::optional<Node> Episode::any_node(mode_t type) {
    std::vector<const Node*> found;
    for (const auto& [path, node] : model.tree.named) {
        if (!path.empty() && (type == 0 || node.is(type))) found.push_back(&node);
    }
    if (found.empty()) return std::nullopt;
    return **one_of(found);
}

std::string Episode::new_path() {
    const std::optional<Node> directory = dice.percent(60) ? any_node(S_IFDIR) : std::nullopt;
    std::string path;
    for (int attempt = 0; attempt < 3 && model.tree.at(path) != nullptr; ++attempt) {
        std::string name(1, static_cast<char>('a' + dice.below(8)));
        if (dice.percent(2)) name.resize(dice.pick<size_t>({NAME_MAX, NAME_MAX + 1}), 'x');
        if (dice.percent(2)) name += " \n\xff";
        path = joined(directory ? directory->path : "", name);
    }
    return path;
}

Place Episode::place_of(size_t user, const std::string& path, bool may_use_descriptor) {
    Place place = way_to(user, path, may_use_descriptor);
    if (user != root && is_held_past_guard(model.tree, model.actors[user], path))
        place.remarks += " (held past a guard)";
    const Node* node = model.tree.at(path);
    if (node == nullptr) return place;
    if (user != root && model.once_entered.contains(node->status.st_ino) &&
        is_guarded(*model.tree.at(parent_of(path))))
        place.remarks += " (entered past a guard)";
    if (node->is(S_IFLNK) && has_other_name_in_sticky(model.tree, *node))
        place.remarks += " (also in a sticky directory)";
    return place;
}

Place Episode::way_to(size_t user, const std::string& path, bool may_use_descriptor) {
    const Actor& actor = model.actors[user];
    const auto way_from = [&](const Hold& hold) -> std::optional<std::string> {
        if (hold.type != S_IFDIR || hold.is_gone) return std::nullopt;
        const std::string& start = model.tree.with_inode(hold.inode)->path;
        if (path.starts_with(start + "/")) return path.substr(start.size() + 1);
        if (start.empty() || parent_of(start) != parent_of(path) || !dice.percent(30)) return std::nullopt;
        return "../" + path.substr(path.rfind('/') + 1);
    };
    const auto remarks_on = [&](const Hold& hold, const std::string& way) {
        return way.starts_with("../") && is_guarded(*model.tree.with_inode(hold.inode)) ? guarded_dots : "";
    };
    for (size_t slot = 0; may_use_descriptor && slot < actor.descriptors.size(); ++slot) {
        const std::optional<std::string> way = way_from(actor.descriptors[slot]);
        if (way && dice.percent(70)) return {*way, slot, false, remarks_on(actor.descriptors[slot], *way)};
    }
    if (const std::optional<std::string> way = way_from(actor.directory))
        return {*way, std::nullopt, false, remarks_on(actor.directory, *way)};
    return {path, std::nullopt, actor.directory.inode != 0 || dice.percent(10)};
}

Target Episode::target(mode_t type, bool may_use_descriptor) {
    std::optional<Node> node = any_node(dice.percent(92) ? type : 0);
    if (!node || dice.percent(3)) {
        const std::string path = new_path();
        node = model.tree.at(path) != nullptr ? *model.tree.at(path) : Node{path};
    }
    const size_t user = user_for(*node);
    Place place = place_of(user, node->path, may_use_descriptor);
    if (dice.percent(2)) place.path += dice.pick({"/", "/.", "/a"});
    if (place.path.ends_with("/.") && leads_to_guarded(model, *node)) place.remarks += guarded_dots;
    return {user, place, *node};
}

Target Episode::new_target() {
    const std::string path = new_path();
    const size_t user = user_for(*model.tree.at(parent_of(path)));
    return {user, place_of(user, path), Node{path}};
}

Target Episode::target_or_descriptor(bool may_use_directory) {
    const std::optional<Opened> file = any_opened([](const Opened& it) { return !it.is_gone; });
    if (!file || dice.percent(60)) return target(0, may_use_directory);
    return {file->user, {"", file->slot}, *model.tree.with_inode(file->inode)};
}

std::vector<Opened> Episode::all_opened(const std::function<bool(const Opened&)>& suits) {
    std::vector<Opened> found;
    for (size_t user = 0; user < users.size(); ++user) {
        const auto& descriptors = model.actors[user].descriptors;
        for (size_t slot = 0; slot < descriptors.size(); ++slot) {
            if (descriptors[slot].fd < 0) continue;
            const Opened opened{descriptors[slot], user, slot};
            if (suits(opened)) found.push_back(opened);
        }
    }
    return found;
}

std::optional<Opened> Episode::any_opened(const std::function<bool(const Opened&)>& suits) {
    return one_of(all_opened(suits));
}

std::optional<Opened> Episode::opened_for(int access) {
    const bool takes_any = dice.percent(2);
    return any_opened([=](const Opened& file) {
        const bool fits = (access != O_WRONLY && file.reads()) || (access != O_RDONLY && file.writes());
        return file.is_usable_file() && (fits || takes_any);
    });
}

size_t Episode::free_slot(size_t user, std::optional<size_t> spared) {
    const Actor& actor = model.actors[user];
    size_t slot = dice.below(actor.descriptors.size());
    if (slot == spared) slot = (slot + 1) % actor.descriptors.size();
    for (size_t other = 0; other < actor.descriptors.size(); ++other) {
        if (actor.fd(other) < 0) return other;
    }
    close(user, slot);
    return slot;
}

void Episode::close(size_t user, size_t slot) {
    make(user, "close", fmt::format("fd{}", slot), Effect::state,
         [slot](Actor& actor) { return actor.close(slot); });
}

bool Episode::is_crowded() const {
    return model.tree.named.size() > 10;
}

mode_t Episode::any_mode(bool for_directory) {
    mode_t mode = for_directory ? 0777 : 0666;
    if (has(Family::modes) && dice.percent(55)) {
        mode = for_directory ? dice.pick<mode_t>({0755, 0775, 0770, 0700, 0711, 0733, 0555, 0766})
                             : dice.pick<mode_t>({0644, 0664, 0660, 0600, 0444, 0755, 0777, 0622});
        if (dice.percent(10)) mode = static_cast<mode_t>(dice.below(01000));
    }
    if (has(Family::set_id) && dice.percent(40))
        mode |= dice.pick<mode_t>({01000, 02000, 02010, 04000, 06110});
    return mode;
}

off_t Episode::any_offset() {
    const size_t kind = dice.below(100);
    if (kind < 30) return 0;
    if (kind < 60) return static_cast<off_t>(dice.below(300));
    if (kind < 80) return static_cast<off_t>(dice.between(1, 3) * page + dice.below(3) - 1);
    return static_cast<off_t>(dice.below(kind < 99 ? 5 * page : 2 * largest_size));
}

size_t Episode::any_size() {
    const size_t kind = dice.below(100);
    if (kind < 2) return 0;
    if (kind < 55) return dice.between(1, 300);
    if (kind < 70) return page * dice.between(1, 2);
    return dice.between(1, kind < 99 ? 3 * page : largest_size);
}

std::string_view Episode::any_bytes(size_t size) {
    static const std::string pool = [] {
        simulation::Dice own;
        std::string bytes(2 * largest_size, '\0');
        for (char& byte : bytes) byte = static_cast<char>(own.between(1, 255));
        return bytes;
    }();
    return std::string_view(pool).substr(dice.below(largest_size), size);
}

std::string flags_text(int flags, std::initializer_list<FlagName> names) {
    std::string text;
    for (const auto& [value, name] : names) {
        if ((flags & value) != value) continue;
        text += (text.empty() ? "" : "|") + std::string(name);
        flags &= ~value;
    }
    return text.empty() ? "0" : text;
}

} // namespace nfsrdma::differential
