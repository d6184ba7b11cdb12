// The names that the kernel has been told of. A superblock with no kernel keeps none.
#pragma once

#include <map>
#include <optional>

#include "lib/vfs/moment.hpp"
#include "rpc/io/loop.hpp"

namespace nfsrdma::vfs {

class Inode;
using InodeRef = std::shared_ptr<Inode>;

struct ByTarget;
struct ByTrust;

// Its directory owns it, and it ends with its target.
struct Dentry : io::ListHook<ByTarget>, io::ListHook<ByTrust>, io::NonMovable {
    // Whether the kernel asks again even if it has heard of no expiry.
    bool has_timed_out() const;
    void confirm(const Attributes& seen, Moment when, Horizon horizon);

    Inode* directory = nullptr;
    const std::string* name = nullptr;
    Inode* target = nullptr; // null if the name is known not to exist
    io::TimePoint confirmed;
    // When the server was last asked for it, and the change attribute that its target then had.
    Moment asked{};
    uint64_t target_change = 0;
    // A file that loses a name changes. So if it was at rest, the name holds for as long as it has not.
    bool target_was_at_rest = false;
};

// One directory's.
class DentryTable : io::NonMovable {
public:
    explicit DentryTable(Inode& directory) : directory_(directory) {}

    bool empty() const { return by_name_.empty(); }
    const Dentry* find(const std::string& name) const;
    // Null unless the name is known to exist.
    InodeRef inode_named(const std::string& name) const;
    // Whether the name is still trusted not to exist.
    bool is_absent(const std::string& name) const;
    // Whether this client has made the directory, and still knows of every name in it.
    bool knows_all_names() const;

    // Takes in an answer that was asked for at `asked`. Gives how long the kernel may trust it.
    std::chrono::seconds learn(const std::string& name, Inode& target, const Attributes& seen, Moment asked,
                               Horizon horizon = {});
    std::chrono::seconds learn_absent(const std::string& name, Moment asked);
    // After this client has renamed `target` out of the directory that `from` belongs to.
    void learn_moved(const std::string& name, Inode& target, const DentryTable& from);
    // For a name that a former daemon told the kernel of, and that the kernel may go on trusting.
    void inherit(const std::string& name, Inode& target);
    // For a name that has gone, and for one that the kernel has only let go of.
    void drop(const std::string& name);
    void forget(const Dentry& dentry);
    // Makes the kernel ask for each name again.
    void distrust();

    // Whether the kernel must ask before each use of a name, since it checks no permission itself.
    bool is_guarded() const;
    // Whether a walk can have got through the directory with no lookup.
    bool may_be_skipped() const;

    // Whether examine_acl() should come before the kernel is told of a name.
    bool needs_acl() const;
    void learn_acl(bool lets_all_search, Moment asked);
    // After the directory was seen to have changed, which its ACL may have too.
    void note_change();
    // The same, if only this client's changes of its entries explain that.
    void note_own_change();
    // After this client has made the directory, and after each change of it that nobody else's came before.
    void note_made();
    void note_still_alone();
    // After this client has changed who may do what there.
    void note_rights_changed();
    // For a directory that someone was let into who may not search its parent. It stays guarded.
    void expose();
    bool is_exposed() const { return is_exposed_; }

    uint32_t lookups = 0; // it may wrap

private:
    Dentry& set(const std::string& name, Inode* target);
    std::chrono::seconds trust(Dentry& dentry, Moment asked);
    void note_trusted();
    bool has_closed_mode() const;
    void review_guard();
    void expire_attributes_below() const;

    Inode& directory_;
    std::map<std::string, Dentry, std::less<>> by_name_;
    io::List<Dentry, ByTrust> trusted_;
    std::optional<io::TimePoint> trusted_until_; // by when the kernel will ask again for every one
    std::optional<io::TimePoint> seen_alone_;    // when it was last seen to hold only what this client made
    Moment acl_as_of_{};
    Moment change_seen_{};
    uint32_t absent_ = 0;
    bool acl_lets_all_search_ = false;
    bool is_exposed_ = false;
    bool was_guarded_ = true;
};

} // namespace nfsrdma::vfs
