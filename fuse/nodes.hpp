// The inodes and names that the kernel knows of.
#pragma once

#include <boost/intrusive/set.hpp>

#include <map>

#include "fuse/kernel_size.hpp"
#include "lib/core/write_back.hpp"

namespace nfsrdma::fuse {

struct Node;
using NodeRef = std::shared_ptr<Node>;

struct ByTarget;
struct ByTrust;

// A directory entry that the kernel was told of. Its directory owns it.
struct Name : io::ListHook<ByTarget>, io::ListHook<ByTrust>, io::Pinned {
    Node* directory = nullptr;
    const std::string* text = nullptr;
    Node* target = nullptr; // null if the name is known not to exist
    io::TimePoint confirmed;
};

// What tells one content of a file from another. NFSv3's change is a time, and may be coarse.
struct Stamp {
    explicit Stamp(const Attributes& of) : change(of.change), size(of.size), modified(of.modified) {}
    bool operator==(const Stamp&) const = default;

    uint64_t change;
    uint64_t size;
    Time modified;
};

struct KnownRights {
    rpc::SharedCredential credential;
    uint32_t rights = 0;
    io::TimePoint expiry;
    bool is_whole = true; // or only what a lookup has shown
};

using HandleHook =
    boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

// It lives while the kernel or an operation refers to it.
struct Node : HandleHook, std::enable_shared_from_this<Node>, io::Pinned {
    explicit Node(const Entry& entry) : handle(entry.handle), attributes(entry.attributes) {}
    ~Node();

    bool is_directory() const { return attributes.type == FileType::directory; }
    // The kernel serves it by itself, once it has looked it up.
    bool is_special() const;
    Name* child(const std::string& name);
    // Null unless the name is known to exist.
    NodeRef node_named(const std::string& name);
    Name& set_child(const std::string& name, Node* target);
    void drop_child(const std::string& name);
    // Null for the root, and for a directory that has been removed.
    Node* parent() const { return names.empty() ? nullptr : names.front().directory; }

    const FileHandle handle;
    uint64_t lookups = 0;
    NodeRef held_for_kernel;

    Attributes attributes;
    Moment as_of;             // when they were asked for
    Moment answered;          // when they came
    Moment changed;           // when this client last changed the node or its entries
    bool is_stale = false;    // they may be from before that
    bool was_removed = false; // by this client, which took its last name
    io::TimePoint learned;
    std::chrono::seconds lifetime{};
    io::TimePoint lifetime_end;
    std::vector<KnownRights> rights;
    io::List<Name, ByTarget> names;

    // Directories.
    std::map<std::string, Name, std::less<>> children;
    io::List<Name, ByTrust> trusted;                  // the children that the kernel may use without asking
    std::optional<io::TimePoint> names_trusted_until; // by when it will ask again for every one of them
    uint32_t absent_children = 0;
    uint32_t names_asked_for = 0;    // it may wrap
    bool has_lost_last_link = false; // some servers count no links for any directory

    // Symbolic links.
    std::unique_ptr<std::string> link_target;

    // Files.
    KernelSize kernel_size;
    // In progress. The kernel orders an append against every change of size but an open's.
    size_t writes = 0;
    size_t appends = 0;
    size_t truncating_opens = 0;
    std::optional<Stamp> cached_pages;
    bool has_lent_attributes = false; // the kernel may have them for a reader
    std::shared_ptr<WriteBack> write_back;
    size_t opens = 0;
    size_t writers = 0;
};

class NodeTable : io::Pinned {
public:
    explicit NodeTable(const Entry& root);
    ~NodeTable();

    const NodeRef& root() const { return root_; }
    // An id is its node's address, which stays taken until the kernel forgets it.
    uint64_t id_of(const Node& node) const;
    NodeRef by_id(uint64_t id) const;
    NodeRef find(const FileHandle& handle);
    NodeRef find_or_add(const Entry& entry);

    static void count_lookup(Node& node);
    void forget(uint64_t id, uint64_t lookups);

private:
    struct HandleOf {
        using type = std::string_view;
        std::string_view operator()(const Node& node) const { return key_of(node.handle); }
    };

    boost::intrusive::set<Node, boost::intrusive::key_of_value<HandleOf>,
                          boost::intrusive::constant_time_size<false>>
        by_handle_;
    NodeRef root_;
};

} // namespace nfsrdma::fuse
