#include "fuse/nodes.hpp"

#include "fuse/libfuse.hpp"

namespace nfsrdma::fuse {

Node::~Node() {
    while (!names.empty()) names.front().directory->drop_child(*names.front().text);
}

bool Node::is_special() const {
    return attributes.type != FileType::regular && attributes.type != FileType::symlink && !is_directory();
}

NodeRef Node::node_named(const std::string& name) {
    const Name* known = child(name);
    return known != nullptr && known->target != nullptr ? known->target->shared_from_this() : nullptr;
}

Name* Node::child(const std::string& name) {
    const auto found = children.find(name);
    return found != children.end() ? &found->second : nullptr;
}

Name& Node::set_child(const std::string& name, Node* target) {
    // A directory has one name. If it had another, someone else has moved it.
    if (target != nullptr && target->is_directory() && !target->names.empty()) {
        const Name& old = target->names.front();
        if (old.directory != this || *old.text != name) old.directory->drop_child(*old.text);
    }
    const auto [position, is_new] = children.try_emplace(name);
    Name& entry = position->second;
    if (!is_new && entry.target == nullptr) --absent_children;
    entry.io::ListHook<ByTarget>::unlink();
    entry.directory = this;
    entry.text = &position->first;
    entry.target = target;
    if (target != nullptr) {
        target->names.push_front(entry);
    } else {
        ++absent_children;
    }
    return entry;
}

void Node::drop_child(const std::string& name) {
    const auto found = children.find(name);
    if (found == children.end()) return;
    if (found->second.target == nullptr) --absent_children;
    children.erase(found);
}

NodeTable::NodeTable(const Entry& root) : root_(std::make_shared<Node>(root)) {
    by_handle_.insert(*root_);
}

NodeTable::~NodeTable() {
    std::vector<NodeRef> held;
    for (Node& node : by_handle_) held.push_back(std::move(node.held_for_kernel));
}

uint64_t NodeTable::id_of(const Node& node) const {
    return &node == root_.get() ? FUSE_ROOT_ID : reinterpret_cast<uintptr_t>(&node);
}

NodeRef NodeTable::by_id(uint64_t id) const {
    return id == FUSE_ROOT_ID ? root_ : reinterpret_cast<Node*>(id)->shared_from_this();
}

NodeRef NodeTable::find(const FileHandle& handle) {
    const auto found = by_handle_.find(key_of(handle));
    return found != by_handle_.end() ? found->shared_from_this() : nullptr;
}

NodeRef NodeTable::find_or_add(const Entry& entry) {
    NodeRef node = find(entry.handle);
    if (node && node->attributes.type == entry.attributes.type) return node;
    // The server has given a dead file's handle to a new one.
    if (node) node->unlink();
    node = std::make_shared<Node>(entry);
    by_handle_.insert(*node);
    return node;
}

void NodeTable::count_lookup(Node& node) {
    if (node.lookups++ == 0) node.held_for_kernel = node.shared_from_this();
}

void NodeTable::forget(uint64_t id, uint64_t lookups) {
    const NodeRef node = by_id(id);
    node->lookups -= std::min(node->lookups, lookups);
    if (node->lookups == 0) node->held_for_kernel.reset();
}

} // namespace nfsrdma::fuse
