// All that is known of one file, and the rules by which an answer from the server may change that.
#pragma once

#include <boost/intrusive/set_hook.hpp>

#include "lib/proto/nfs_inode.hpp"
#include "lib/vfs/dentry.hpp"
#include "lib/vfs/kernel_cache.hpp"
#include "lib/vfs/listing_cache.hpp"
#include "lib/vfs/written_file.hpp"
#include "rpc/io/sync.hpp"

namespace nfsrdma::vfs {

class Superblock;
class WriteBack;
struct LockWait;

// The kernel serves such a file by itself, once it has looked it up.
inline bool is_special(FileType type) {
    return type != FileType::regular && type != FileType::symlink && type != FileType::directory;
}

struct KnownRights {
    rpc::SharedCredential credential;
    uint32_t rights = 0;
    bool is_whole = true; // or only what a lookup has shown
    io::TimePoint learned, expiry;
};

using HandleHook =
    boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

// It lives while the kernel, an operation, an open, a delegation or an unreported loss refers to it.
class Inode final : public NfsInode, public HandleHook {
public:
    Inode(Superblock& owner, const Entry& entry);
    ~Inode() override;

    InodeRef ref() { return std::static_pointer_cast<Inode>(shared_from_this()); }
    const Attributes& attributes() const { return attributes_; }
    bool is_directory() const { return attributes_.type == FileType::directory; }
    bool needs_ticket() const { return needs_ticket_; }
    bool is_special() const { return vfs::is_special(attributes_.type); }

    // Takes in attributes that were asked for at `asked`, unless newer ones are known.
    void learn(const Attributes& attributes, Moment asked);
    // The same, for attributes that no reply will carry to the kernel.
    void learn_aside(const Attributes& attributes, Moment asked);
    // The same, for those that came with the answer to a change by this client.
    void learn_change(const Attributes& attributes, Moment asked);
    // After learn(), for attributes that had been kept since they arrived.
    void note_age(Moment asked, io::TimePoint arrived);
    // After one of those three, if the file had this delegation all along.
    void note_delegation(DelegationId delegation, const Attributes& told);
    // After this client has changed the file or its entries, so that no older answer is believed.
    void note_changed();
    // The same, for a change of the mode, the owners or an ACL.
    void note_rights_changed();
    // After a change that the kernel knows nothing of, or believes in wrongly.
    void invalidate() override;

    // False for one from a former daemon, until the server has been asked.
    bool has_attributes() const { return as_of_ != Moment(); }
    Moment as_of() const { return as_of_; }
    Moment answered() const { return answered_; }
    Moment changed() const { return changed_; }
    // Whether the attributes may be from before a change by this client.
    bool is_stale() const { return is_stale_; }
    // Whether they are from after `moment` and after all this client's writes.
    bool is_current(Moment moment) const { return as_of_ > moment && !is_stale_ && was_settled(as_of_); }
    std::chrono::seconds lifetime() const { return lifetime_; }
    io::Duration trust_left() const;
    // Under which the known rights hold, whatever their expiry.
    DelegationId delegation() const;
    bool has_delegated_attributes() const override;
    // Whether none of its known names can have been taken from it without a recall.
    bool has_delegated_names() const;
    // Some servers count no links for any directory.
    bool has_lost_last_link() const { return has_lost_last_link_; }

    const KnownRights* rights_of(const rpc::Credential& credential) const;
    void learn_rights(KnownRights known, Moment asked);
    void forget_rights() { rights_.clear(); }

    // At an open: whether the pages that the kernel has from before still hold.
    bool revalidate_pages();
    void distrust_pages();
    // After a write of all of it, unless another has begun since.
    void keep_written(io::ConstBytes data, Stamp after);
    // Nothing unless the file is still as that write left it.
    std::optional<io::ConstBytes> written_contents() const;
    bool keeps_written() const { return written_ && written_->stamp; }
    void drop_written() { written_.reset(); }

    // Around each write. The first gives what the second needs.
    uint64_t begin_write(uint64_t end);
    void end_write(uint64_t end, uint64_t old_size, bool succeeded);
    // The file reaches this far once the server has all that has been accepted.
    void note_written(uint64_t end) { written_end_ = std::max(written_end_, end); }
    void note_truncation(uint64_t size) { written_end_ = std::min(written_end_, size); }
    void note_write_answered();
    // After the server itself has changed the data for us, up to `end`.
    void note_server_change(uint64_t end);
    // Whether the server has had all our writes, for good, since `asked`.
    bool was_settled(Moment asked) const;
    // Corrects a size that the server may have reported before it had all our writes.
    uint64_t reconcile(uint64_t size, Moment asked);

    std::vector<Place> places() const override;
    io::Task<void> write_out() override;
    bool has_unwritten() const override;
    void wake_lock_waiters() override;
    void follow_entries(uint64_t before, uint64_t after) override;
    void follow_attributes(uint64_t before, const Attributes& after) override;
    bool has_cached_data() const override { return cached_pages_ || written_; }
    io::Task<PosixAcls> posix_acls(Caller caller) override; // in xattrs.cpp

    // Null for the root, and for a directory that has been removed.
    Inode* parent() const { return names.empty() ? nullptr : names.front().directory; }
    bool has_several_names() const { return !names.empty() && &names.front() != &names.back(); }
    // Whether a stale handle is this client's doing.
    bool is_unlinked() const { return was_removed || (has_lost_a_name && names.empty()); }
    // Once the kernel has let go of it. The caller holds a reference.
    void on_evicted();

    Superblock& superblock;
    std::unique_ptr<KernelCache::InodeState> kernel_state;
    io::List<Dentry, ByTarget> names;
    DentryTable entries;
    std::unique_ptr<ListingCache> listing;
    std::unique_ptr<std::string> link_target;
    // Its dirty data, direct I/O and errors. Null unless it is open, being changed, or has an unreported
    // loss.
    WriteBack* write_back = nullptr;
    io::List<LockWait> lock_waits;
    uint32_t writers = 0;
    // In progress, and never both at once.
    uint32_t appends = 0;
    uint32_t resizes = 0;
    // For SillyRenames: what keeps the file alive, and how much of that is about to end.
    uint32_t holds = 0;
    uint32_t ending_holds = 0;
    bool was_removed = false;     // by this client, which took its last name
    bool has_lost_a_name = false; // the same, but it may have had others
    bool has_acls_coming = false;

private:
    // A kernel has counted a write by when it sends it, and the next append must land behind this one. Anyone
    // else is shown only what could be read.
    bool counts_writes_at_once() const;
    bool is_news(const Attributes& attributes, Moment asked) const;
    void take_in(Attributes attributes, Moment asked);
    void drop_names();

    bool is_stale_ = false;
    bool has_lost_last_link_ = false;
    uint32_t writes_ = 0;
    Attributes attributes_;
    Moment as_of_{};    // when they were asked for
    Moment answered_{}; // when they came
    Moment changed_{};  // when this client last changed the file or its entries
    Moment last_write_; // when a write was last answered
    uint64_t written_end_ = 0;
    io::TimePoint learned_;
    std::chrono::seconds lifetime_{};
    io::TimePoint lifetime_end_;
    DelegationId delegation_{};
    Moment delegated_since_{};
    uint64_t change_when_delegated_ = 0;
    std::vector<KnownRights> rights_;
    std::optional<Stamp> cached_pages_;
    std::unique_ptr<WrittenFile> written_;
    // The change attribute that this client's changes of a directory's entries have led to.
    std::optional<uint64_t> followed_change_;
    const bool needs_ticket_;
};

} // namespace nfsrdma::vfs
