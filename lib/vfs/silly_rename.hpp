// Keeps a file that is removed or replaced while in use under a silly name, until its last user lets go.
#pragma once

#include <unordered_map>

#include "lib/vfs/inode.hpp"

namespace nfsrdma::vfs {

// A removal either sees a file's holds, or has ended before whoever took them asks the server for the file.
class SillyRenames : io::NonMovable {
public:
    // Keeps a file alive for as long as it lasts.
    class Hold : io::NonMovable {
    public:
        explicit Hold(Inode& file);
        ~Hold();

        // A removal then waits for the hold to end, which costs less than a silly rename.
        void announce_end();

    private:
        InodeRef file_;
        bool is_ending_ = false;
    };

    SillyRenames(Superblock& superblock, bool is_enabled);

    // Follows a hold, before the file is opened: waits for the removals that were too early to see the hold.
    io::Task<void> await_removals(const Inode& file);

    // The caller holds the names' locks. `victim` is the file that loses its name, if that is known.
    io::Task<void> remove(rpc::SharedCredential credential, Inode& directory, const std::string& name,
                          InodeRef victim);
    io::Task<void> rename(rpc::SharedCredential credential, Inode& from, const std::string& from_name,
                          Inode& to, const std::string& to_name, InodeRef victim);

    bool has_silly_name(const Inode& file) const { return silly_name_of(file) != nullptr; }
    bool has_any_in(const Inode& directory) const;
    // Waits for the silly names whose files have been let go of, or are about to be. Null means all files.
    io::Task<void> await_deletions(const Inode* file = nullptr);
    // For a daemon that takes over, once it has the open files. The name goes if the file is not among them.
    void inherit(const stored::SillyName& kept);

private:
    struct SillyName {
        InodeRef file;
        InodeRef directory;
        std::string name;
        rpc::SharedCredential credential;
        bool is_in_doubt = false; // the call that was to make it got no answer
        std::shared_ptr<stored::Record> record;
    };

    // One in progress, from before it looks at the holds.
    struct Removal : io::ListHook<>, io::NonMovable {
        Removal(SillyRenames& all, InodeRef file) : owner(all), victim(std::move(file)) {}
        ~Removal() { owner.progress_.notify_all(); }

        SillyRenames& owner;
        InodeRef victim; // null if it could be any file
        uint64_t serial = 0;
        bool is_deletion = false; // of a silly name
        // These are set if the victim needs a silly name.
        std::optional<Hold> hold;
        SillyName silly;
        uint32_t owner_of_victim = 0;
    };

    void record(SillyName& silly) const;
    const SillyName* silly_name_of(const Inode& file) const;
    io::Task<void> begin(Removal& removal, const rpc::SharedCredential& credential, Inode& directory,
                         const std::string& name);
    io::Task<void> send_rename(Caller caller, const Inode& from, const std::string& from_name,
                               const Inode& to, const std::string& to_name, const Inode* victim);
    io::Task<void> rename_over_held(Removal& removal, const Inode& from, const std::string& from_name,
                                    const std::string& to_name);
    io::Task<bool> may_remove_link(const Removal& removal);
    Result<void> note_outcome(Removal& removal, Result<void> outcome);
    io::Task<void> delete_name(SillyName silly);
    io::Task<void> delete_file(InodeRef file);

    Superblock& superblock_;
    const bool is_enabled_;
    size_t holds_ = 0;
    std::unordered_multimap<const Inode*, SillyName> names_;
    io::List<Removal> removals_;
    uint64_t removals_begun_ = 0;
    io::Condition progress_;
};

} // namespace nfsrdma::vfs
