#include "tests/differential/side.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

namespace nfsrdma::differential {
namespace {

void demand(Actor& actor, const std::string& what, const Actor::Work& work) {
    actor.start(work);
    const std::optional<Outcome> outcome = actor.finish();
    if (!outcome || outcome->error != 0)
        throw std::runtime_error("cannot " + what + ": " + (outcome ? outcome->verdict() : "it hangs"));
}

} // namespace

Side::Side(std::string mount_point, std::string exported_folder)
    : mount(std::move(mount_point)), exported(std::move(exported_folder)) {
    for (const User& user : users) actors.emplace_back(*this, user);
}

void Side::enter(const std::string& name, mode_t mode, bool with_acls) {
    folder = joined(mount, name);
    on_server = joined(exported, name);
    reads_acls = with_acls;
    once_silly.clear();
    once_entered.clear();
    abandoned.clear();
    untimed.clear();
    demand(actors[root], "make " + folder, [&](Actor&) {
        const char* path = folder.c_str();
        return status_of(mkdir(path, 0777) != 0 || chown(path, 0, team) != 0 ? -1 : chmod(path, mode));
    });
    for (Actor& actor : actors) {
        demand(actor, "enter " + folder, [&](Actor&) {
            umask(0);
            return status_of(chdir(folder.c_str()));
        });
    }
    rescan();
}

void Side::leave() {
    for (Actor& actor : actors) {
        demand(actor, "leave " + folder, [](Actor& self) {
            for (size_t slot = 0; slot < self.mappings.size(); ++slot) self.unmap(slot);
            for (size_t slot = 0; slot < self.descriptors.size(); ++slot) self.close(slot);
            self.directory = {};
            return status_of(chdir("/"));
        });
    }
    // The client may be removing a silly name at the same time.
    std::error_code failure;
    for (int attempt = 0; attempt < 10 && (attempt == 0 || failure); ++attempt)
        std::filesystem::remove_all(on_server, failure);
    if (failure) throw std::system_error(failure, "cannot remove " + on_server);
}

void Side::rescan() {
    tree = Tree::scan(on_server, reads_acls);
    for (const Node& node : tree.silly) once_silly.insert(node.status.st_ino);
}

void Side::review_holds() {
    for (Actor& actor : actors) {
        once_entered.insert(actor.directory.inode);
        for (Hold* hold : actor.holds()) {
            const Node* node = tree.with_inode(hold->inode);
            if (node == nullptr) hold->is_gone = true;
            if (hold->is_gone) continue;
            if (hold->rights.empty()) hold->rights = node->rights();
            // Servers let a file's owner read and write it whatever its mode.
            const uid_t uid = actor.user.uid;
            const bool is_exempt = uid == 0 || (node->is(S_IFREG) && node->status.st_uid == uid);
            if (!is_exempt && hold->rights != node->rights()) hold->may_be_refused = true;
        }
    }
}

void Side::await_silly_names() {
    constexpr int most_pauses = 100;
    const auto is_due = [this](const Node& node) {
        return !holds(node.status.st_ino) && !abandoned.contains(node.status.st_ino);
    };
    for (int pauses = 0; pauses < most_pauses && std::ranges::any_of(tree.silly, is_due); ++pauses) {
        if (pauses > 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
        rescan();
    }
    // Whoever removed the file has since lost the right to.
    for (const Node& node : tree.silly) {
        if (is_due(node)) abandoned.insert(node.status.st_ino);
    }
}

bool Side::is_kernels_client() const {
    struct statfs system{};
    return statfs(mount.c_str(), &system) == 0 && system.f_type == NFS_SUPER_MAGIC;
}

bool Side::holds(ino_t inode) {
    for (Actor& actor : actors) {
        for (const Hold* hold : actor.holds()) {
            if (hold->inode == inode && !hold->is_gone) return true;
        }
    }
    return false;
}

bool Side::has_unsynced_stores(ino_t inode) const {
    for (const Actor& actor : actors) {
        for (const Mapping& mapping : actor.mappings) {
            if (mapping.inode == inode && mapping.is_dirty) return true;
        }
    }
    return false;
}

bool Side::has_sure_time(ino_t inode, mode_t mode) const {
    return S_ISDIR(mode) ? once_silly.empty() : !has_unsynced_stores(inode) && !untimed.contains(inode);
}

} // namespace nfsrdma::differential
