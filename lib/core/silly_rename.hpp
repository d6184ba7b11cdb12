// Keeps a file that is removed or replaced while in use under a hidden name, until its last user lets go.
#pragma once

#include <unordered_map>

#include "lib/core/backend.hpp"
#include "rpc/environment.hpp"
#include "rpc/io/sync.hpp"

namespace nfsrdma {

// A removal either sees a file's holds, or has ended before whoever took them asks the server for the file.
class SillyRenames : io::Pinned {
public:
    struct HiddenName {
        FileHandle directory;
        std::string name;
        rpc::SharedCredential credential;
        bool is_in_doubt = false; // the call that was to make it got no answer
    };

    // The file that loses its name.
    struct Victim {
        FileHandle handle;
        // Then it is hidden only if this is its last name, or its directory could not be removed.
        bool may_be_open_by_another_name = false;
    };

    // Keeps a file alive for as long as it lasts.
    class Hold : io::Pinned {
    public:
        Hold(SillyRenames& owner, const FileHandle& file);
        ~Hold();

        // A removal then waits for the hold to end, which costs less than hiding the file.
        void announce_end();
        SillyRenames& owner() const { return owner_; }

    private:
        SillyRenames& owner_;
        FileHandle file_;
        bool is_ending_ = false;
    };

    SillyRenames(rpc::Environment& environment, Backend& backend, io::TaskGroup& background);

    std::unique_ptr<Hold> hold(const FileHandle& file) { return std::make_unique<Hold>(*this, file); }
    bool is_held(const FileHandle& file) const { return users_.contains(file); }
    // Follows hold(), before the file is opened: waits for the removals that were too early to see the hold.
    io::Task<void> await_removals(const FileHandle& file);

    // The caller holds the names' locks. Without a `victim`, it is looked up.
    io::Task<void> remove(rpc::SharedCredential credential, const FileHandle& directory,
                          const std::string& name, const std::optional<Victim>& victim);
    io::Task<void> rename(rpc::SharedCredential credential, const FileHandle& from,
                          const std::string& from_name, const FileHandle& to, const std::string& to_name,
                          const std::optional<Victim>& victim);

    // Null unless the file has one.
    const HiddenName* hidden_name_of(const FileHandle& file) const;
    bool hides_any_in(const FileHandle& directory) const;
    // Waits for the hidden names whose files have been let go of, or are about to be. Null means all files.
    io::Task<void> await_deletions(const FileHandle* file = nullptr);

    // For a cache above: a hidden name has gone.
    std::function<void(const HiddenName&)> on_deleted;

private:
    struct Users {
        size_t holds = 0;
        size_t ending = 0;
    };

    // One in progress, from before it looks at the holds.
    struct Removal : io::ListHook<>, io::Pinned {
        explicit Removal(SillyRenames& all) : owner(all) {}
        ~Removal() { owner.progress_.notify_all(); }

        SillyRenames& owner;
        uint64_t serial = 0;
        std::optional<FileHandle> victim; // unset if it could be any file
        bool is_deletion = false;         // of a hidden name
        // Both are set if the victim must be hidden.
        std::unique_ptr<Hold> hold;
        HiddenName hidden;
        uint32_t owner_of_victim = 0;
    };

    io::Task<void> begin(Removal& removal, const rpc::SharedCredential& credential,
                         const FileHandle& directory, const std::string& name,
                         const std::optional<Victim>& victim);
    io::Task<void> rename_over_held(Removal& removal, const FileHandle& from, const std::string& from_name,
                                    const std::string& to_name);
    io::Task<bool> may_remove_link(const Removal& removal);
    Result<void> note_outcome(Removal& removal, Result<void> outcome);
    bool is_ending(const FileHandle& file) const;
    io::Task<void> delete_name(HiddenName hidden);
    io::Task<void> delete_file(FileHandle file);

    rpc::Environment& environment_;
    Backend& backend_;
    io::TaskGroup& background_;
    std::unordered_map<FileHandle, Users, FileHandleHash> users_;
    std::unordered_multimap<FileHandle, HiddenName, FileHandleHash> hidden_;
    io::List<Removal> removals_;
    uint64_t removals_begun_ = 0;
    io::Condition progress_;
};

} // namespace nfsrdma
