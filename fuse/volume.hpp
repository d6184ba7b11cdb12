// One mounted file system: what its operations share, and the rules for what the kernel may cache.
#pragma once

#include "fuse/copiers.hpp"
#include "fuse/credentials.hpp"
#include "fuse/nodes.hpp"
#include "fuse/notifier.hpp"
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
    ~Volume() { files().on_file_at_risk = nullptr; }

    Backend& backend() const { return mount.backend(); }
    FileSystem& files() const { return mount.files(); }

    // Takes in attributes that were asked for at `asked`. Gives the seconds for which the kernel may keep the
    // node's.
    double learn(Node& node, Attributes attributes, Moment asked);
    // The same, for attributes that no reply will carry to the kernel.
    double learn_aside(Node& node, const Attributes& attributes, Moment asked);
    double seconds_of_trust_left(const Node& node) const;
    void forget(uint64_t id, uint64_t lookups);
    // After this client has changed the node, so that no older answer is believed.
    void note_changed(Node& node) const;
    struct stat status_of(Node& node) const;
    uint64_t inode_number(uint64_t fsid, uint64_t fileid) const;

    // The reply for a name. Once the kernel has it, the caller counts the lookup.
    fuse_entry_param describe(Node& directory, const std::string& name, Node& node,
                              const Attributes& attributes, Moment asked);
    fuse_entry_param describe_absent(Node& directory, const std::string& name, Moment asked);
    void distrust_children(Node& directory);
    // Whether the kernel must ask before each use of a name in it, since it checks no permission itself.
    bool guards_names(const Node& directory) const;
    // The server's answer to ACCESS, kept for as long as the node's attributes.
    io::Task<uint32_t> rights_of(Node& node, rpc::SharedCredential credential);

    rpc::Environment& environment;
    Mount& mount;
    const MountOptions& options;
    const bool is_shared;
    Credentials credentials;
    Notifier notifier;
    Copiers copiers;
    NodeTable nodes;

    io::List<OpenHandle> open_files;
    io::List<Listing> listings;
    io::Semaphore read_budget;
    io::Condition closed_a_file;
    size_t hidden_files_closing = 0;
    // Threads whose open was sent back to look its path up again, and when.
    std::map<pid_t, io::TimePoint> sent_back;
    // Names confirmed before this may lead to a stale handle.
    io::TimePoint last_stale_handle;

private:
    double trust(Node& directory, Name& name, Moment asked) const;
    void return_memory();

    size_t forgotten_ = 0;
    io::Timer trim_timer_;
};

} // namespace nfsrdma::fuse
