// One mounted file system: what its operations share, and the rules for what the kernel may cache.
#pragma once

#include "fuse/copiers.hpp"
#include "fuse/credentials.hpp"
#include "fuse/nodes.hpp"
#include "fuse/notifier.hpp"
#include "fuse/stale_retries.hpp"
#include "lib/client/mount.hpp"
#include "lib/core/directory.hpp"

namespace nfsrdma::fuse {

// What the kernel's `fh` points at. It holds itself until the kernel releases it.
struct Handle : io::ListHook<>, io::Pinned {
    template <class Derived>
    static std::shared_ptr<Derived> of(const fuse_file_info& info) {
        return info.fh != 0 ? reinterpret_cast<Derived*>(info.fh)->held_for_kernel : nullptr;
    }

    NodeRef node;
};

struct OpenHandle : Handle {
    std::unique_ptr<File> file;
    std::shared_ptr<OpenHandle> held_for_kernel;
};
using FileRef = std::shared_ptr<OpenHandle>;

struct Listing : Handle {
    Listing(io::Loop& loop, Directory listed) : directory(std::move(listed)), turn(loop, 1) {}

    Directory directory;
    Moment page_asked;
    io::TimePoint page_arrived;
    size_t nodes_told = 0;
    uint32_t names_asked_for_at_open = 0;
    io::Semaphore turn;
    std::shared_ptr<Listing> held_for_kernel;
};
using ListingRef = std::shared_ptr<Listing>;

class Volume : io::Pinned {
public:
    Volume(rpc::Environment& shared, const Lanes& lanes, Mount& mounted);
    ~Volume();

    Backend& backend() const { return mount.backend(); }
    FileSystem& files() const { return mount.files(); }

    // Takes in attributes that were asked for at `asked`, unless newer ones are known.
    void learn(Node& node, Attributes attributes, Moment asked);
    // The same, for attributes that no reply will carry to the kernel.
    void learn_aside(Node& node, const Attributes& attributes, Moment asked);
    // The same, for those that came with the answer to a change by this client.
    void learn_change(Node& node, Attributes attributes, Moment asked);
    // Ends with attributes that are newer than its start.
    io::Task<void> revalidate(Node& node, Caller caller);
    double seconds_of_trust_left(const Node& node) const;
    // How long the kernel may keep the node's attributes. It shows them to anyone who names the file.
    double seconds_for_kernel(Node& node, bool is_for_reader = false) const;
    void forget(uint64_t id, uint64_t lookups);
    // After this client has changed the node, so that no older answer is believed.
    void note_changed(Node& node) const;
    // After a change that the kernel knows nothing of, or believes in wrongly.
    void invalidate(Node& node);
    struct stat status_of(Node& node) const;
    uint64_t inode_number(uint64_t fsid, uint64_t fileid) const;
    uint64_t inode_number(const Node& node) const {
        return inode_number(node.attributes.fsid, node.attributes.fileid);
    }

    // The reply for a name. Once the kernel has it, the caller counts the lookup.
    fuse_entry_param describe(Node& directory, const std::string& name, Node& node,
                              const Attributes& attributes, Moment asked);
    fuse_entry_param describe_absent(Node& directory, const std::string& name, Moment asked);
    void distrust_children(Node& directory);
    void note_names_trusted(Node& directory) const;
    // Whether the kernel must ask before each use of a name in it, since it checks no permission itself.
    bool guards_names(const Node& directory) const;
    // The server's answer to ACCESS, kept for as long as the node's attributes.
    io::Task<uint32_t> rights_of(Node& node, rpc::SharedCredential credential);
    io::Task<bool> may_search(Node& directory, rpc::SharedCredential credential);
    // After a lookup that the server allowed, which spares an ACCESS.
    void note_searched(Node& directory, const rpc::SharedCredential& credential, Moment asked);

    rpc::Environment& environment;
    Mount& mount;
    const MountOptions& options;
    const bool is_shared;
    dev_t device = 0;
    Credentials credentials;
    Notifier notifier;
    Copiers copiers;
    NodeTable nodes;

    io::List<OpenHandle> open_files;
    io::List<Listing> listings;
    io::Semaphore read_budget;
    io::Condition closed_a_file;
    io::Semaphore placing_appends; // keeps those that must first ask for a size in order
    io::Condition size_settled;
    StaleRetries retries;
    io::Cancellation uncancellable;

private:
    void take_in(Node& node, Attributes attributes, Moment asked);
    double trust(Node& directory, Name& name, Moment asked) const;
    const KnownRights* known_rights(Node& node, const rpc::Credential& credential) const;
    void keep_rights(Node& node, KnownRights known, Moment asked) const;
    void return_memory();

    size_t forgotten_ = 0;
    io::Timer trim_timer_;
};

} // namespace nfsrdma::fuse
