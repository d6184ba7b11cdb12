# shellcheck shell=bash
# shellcheck disable=SC2034 # tools/mutants reads the tables
# Lists the mutants, and writes each into the copy of the tree that tools/mutants has made.
cat >mutant.hpp <<'END'
#pragma once
#include <cstdlib>
#include <string_view>
inline bool is_mutant(std::string_view name) {
    static const char* const chosen = std::getenv("NFSRDMA_MUTANT");
    return chosen != nullptr && name == chosen;
}
END

names=()
declare -A kinds complaints

# mutant NAME KIND COMPLAINT: a history of that KIND must fail with the regex COMPLAINT, after the edits that follow.
mutant() {
    names+=("$1")
    kinds[$1]=$2
    complaints[$1]=$3
}

# edit FILE OLD NEW: replaces the one OLD. In NEW, @ stands for OLD, and MUTANT is true if this one is awake.
edit() {
    local file=$1 old=$2 new=${3//MUTANT/is_mutant(\"${names[-1]}\")} text
    [[ $(grep -cF -- "$old" "$file") == 1 ]] || die "$file does not have exactly one line with: $old"
    text=$(<"$file")
    printf '#include "mutant.hpp"\n%s\n' "${text/"$old"/"${new//@/"$old"}"}" >"$file"
}

# Fences, verifiers and paths.
lost_data='acknowledged data is not on stable storage|a read gave|a synced file|a file has the wrong size'
mutant no-fence single 'a key was unmapped before its fence'
edit xprtrdma/reply.cpp 'if (!must_wait) return complete(request);' 'if (MUTANT) return complete(request); @'
mutant buffered-verifier-ignored single "$lost_data"
edit lib/vfs/write_back.cpp 'extent.verifiers.is_covered_by(committed)' 'MUTANT || @'
mutant direct-verifier-ignored single "$lost_data"
edit lib/io/io_engine.cpp 'written.is_covered_by(committed)' 'MUTANT || @'
mutant only-last-verifier-kept single "$lost_data"
edit lib/io/write_verifiers.hpp 'if (known->verifier != added.verifier)' 'if (MUTANT) known->verifier = added.verifier; @'
mutant change-moves-address single 'applied twice'
edit rpc/routing.cpp 'return !precedent ||' '@ MUTANT ||'
mutant write-moves-address single "$lost_data"
edit rpc/retry_policy.hpp 'writes_may_move = false' '@ || MUTANT'

# Appends.
mutant kernel-size-guessed cluster 'a record appended by O_APPEND is lost'
edit fuse/files.cpp 'return (flags & O_APPEND) != 0 &&' \
    'if (MUTANT && offset != KernelInode::of(inode).size.likely()) return false; @'
edit fuse/locks.cpp 'inode.writers == 0 ||' 'MUTANT || @'
mutant kernel-size-not-taught cluster 'a record appended by RWF_APPEND is lost'
edit fuse/locks.cpp 'inode.writers == 0 ||' 'MUTANT || @'
mutant lock-with-stale-attributes cluster 'a stale size was found under a lock'
edit lib/vfs/locking.cpp 'Result<void> forgotten = co_await revalidate(inode, caller);' \
    'Result<void> forgotten; if (!MUTANT) forgotten = co_await revalidate(inode, caller);'
mutant older-reply-wins cluster 'a record appended by [A-Z]+_APPEND is lost'
edit lib/vfs/inode.cpp 'is_news(attributes, asked)' 'MUTANT || @'

# Write errors.
mutant close-consumes-error cluster 'an fsync succeeded after a lost write'
edit fuse/opening.cpp 'const LockOwner owner{info.lock_owner};' 'if (MUTANT) handle->file->mark_errors_seen(); @'
mutant error-not-inherited cluster 'an fsync succeeded after a lost write'
edit lib/vfs/open_file.cpp 'if (mode().write) ++inode_.writers;' 'if (MUTANT) cursor_.at_sync = errors_at_open_; @'
mutant dying-fsync-consumes-error cluster 'an fsync succeeded after a lost write'
edit fuse/files.cpp 'co_await file.commit()' '@.under(MUTANT ? &inode->superblock.uncancellable : nullptr)'
edit fuse/files.cpp 'Result<void> outcome = file.unseen_by_sync();' '@ if (MUTANT) file.mark_errors_seen();'
mutant refused-pages-kept cluster 'a read gave bytes that the server never took'
edit lib/vfs/write_back.cpp 'inode_->invalidate();' 'if (!MUTANT) @'
edit fuse/files.cpp '(void)co_await drop_pages(inode);' 'if (!MUTANT) @'
mutant refusal-drops-all-users cluster 'data is lost that the server never refused'
edit lib/vfs/write_back.cpp 'committed.error().layer() == Layer::nfs' '!MUTANT && @'

# Killed callers.
mutant unsent-change-not-withdrawn cluster "a change was sent after its caller's death"
edit fuse/request.cpp 'cancellation_.cancel();' 'if (!MUTANT) @'
mutant dead-change-sent-again cluster "a change was sent after its caller's death"
edit rpc/routing.cpp 'if (exchange.abandoned_) return' 'if (!MUTANT) @'
mutant orphan-not-awaited cluster "a dead caller's change undid a later one"
edit fuse/request.cpp 'return orphan != this &&' '@ !MUTANT &&'
mutant unlock-overtakes-write cluster 'an unlock overtook a change made under the lock'
edit fuse/request.cpp 'return orphan != this &&' '@ !MUTANT &&'
edit lib/vfs/locking.cpp 'may_give_up ?' '!MUTANT && @'

# Replaced and removed files.
lost_file='a reader lost a file that its own client replaced'
mutant replaced-file-not-kept cluster "$lost_file"
edit lib/vfs/silly_rename.cpp 'if (may_replace)' 'if (!MUTANT) @'
mutant retry-holds-no-file cluster "$lost_file"
edit fuse/stale_retries.cpp 'inode->is_directory() ?' 'MUTANT || @'
mutant lookup-overtakes-rename cluster "$lost_file"
edit lib/vfs/names.cpp '++directory.entries.lookups;' '@ const std::string locked = MUTANT ? "" : name;'
edit lib/vfs/names.cpp 'to_look(directory.handle, name)' 'to_look(directory.handle, locked)'
mutant removed-file-opened cluster "$lost_file"
edit fuse/opening.cpp '!was_resized && !has_no_name(inode)' '!was_resized && (MUTANT || !has_no_name(inode))'
mutant library-removes-open-file cluster 'a process lost an open file that it had removed'
edit lib/vfs/silly_rename.cpp '!victim && holds_ > 0' '@ && !MUTANT'
mutant rename-before-data cluster 'a rename published a file without its data'
edit lib/vfs/names.cpp 'moved && moved->has_unwritten()' '@ && !MUTANT'

# Access.
mutant cached-way-unchecked cluster "a user got past a directory's ACL"
edit fuse/permissions.cpp 'directory->entries.may_be_skipped()' '(@ && !MUTANT)'
mutant attributes-shown-to-all cluster "a user got past a directory's ACL"
edit fuse/status.cpp '!vfs::may_be_reached_unasked(inode)' '(MUTANT || @)'
mutant closing-acl-ignored cluster "a user got past a directory's ACL"
edit lib/vfs/guarding.cpp 'learn_acl(lets_all_search' '@ || MUTANT'
mutant old-groups-used cluster "a user got past a directory's group"
edit fuse/credentials.cpp 'rpc::Identity identity = identity_of(sender);' \
    'if (MUTANT && known.sender == sender) return known.credential; @'
mutant fifo-unchecked cluster "a user got past a FIFO's mode"
edit fuse/lookups.cpp 'found->inode->is_special()' '@ && !MUTANT'
mutant owner-truncates-read-only cluster "a user got past a read-only file's mode"
edit lib/vfs/attributes.cpp 'changes.size && writer == nullptr' '@ && !MUTANT'

# Crashed daemons.
mutant crash-loses-data-silently crashes 'an? (fsync|close) succeeded after a lost write'
edit lib/vfs/takeover.cpp '!kept.holds_data' 'MUTANT || @'
mutant change-runs-twice crashes 'a record was appended twice'
edit fuse/request.cpp 'kind_ != Kind::change' 'MUTANT || @'
mutant crash-drops-locks crashes 'an unlock overtook a change made under the lock'
edit lib/nfs4/takeover.cpp 'if (held->taken_through != nullptr)' 'if (!MUTANT) @'
mutant crash-forgets-names crashes "$lost_file"
edit fuse/inodes.cpp 'find(name.directory)' 'MUTANT ? nullptr : @'

# Layouts.
mutant data-server-verifier-ignored layouts "$lost_data"
edit lib/pnfs/commit.cpp '*verifier == entry.verifier' 'MUTANT || @'
mutant no-layoutcommit layouts "$lost_data"
edit lib/pnfs/commit.cpp 'outcome && written.end > 0' '@ && !MUTANT'
mutant one-mirror-written layouts "$lost_data"
edit lib/pnfs/read_write.cpp 'if (segment.writes_one_mirror) break;' 'if (MUTANT) break; @'
