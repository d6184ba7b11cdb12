// One of the two mounts, with its users and the server's view of its folder.
#pragma once

#include <deque>
#include <set>

#include "tests/differential/actor.hpp"
#include "tests/differential/tree.hpp"

namespace nfsrdma::differential {

struct Side {
    Side(std::string mount_point, std::string exported_folder);

    // Makes an empty folder through the mount, and puts every user in it.
    void enter(const std::string& name, mode_t mode, bool with_acls);
    void leave();
    void rescan();
    // Brings each hold up to date with the tree.
    void review_holds();
    // Waits a little for the silly names of closed files, which a client removes in the background.
    void await_silly_names();

    bool is_kernels_client() const;
    bool holds(ino_t inode);
    bool has_unsynced_stores(ino_t inode) const;
    // Silly names count as links and change their directory's time, at moments that nothing promises.
    bool has_sure_links(ino_t inode) const { return !once_silly.contains(inode); }
    bool has_sure_time(ino_t inode, mode_t mode) const;

    const std::string mount;
    const std::string exported;
    std::string folder;    // the episode's, in the mount
    std::string on_server; // the same, in the export
    std::deque<Actor> actors;
    Tree tree;
    std::set<ino_t> once_silly;
    std::set<ino_t> once_entered;
    std::set<ino_t> abandoned;
    std::set<ino_t> untimed; // emptied by Linux's client, which did not set the time
    bool reads_acls = false;
};

} // namespace nfsrdma::differential
