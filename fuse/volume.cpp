#include "fuse/volume.hpp"

#include <malloc.h>
#include <sys/sysmacros.h>

namespace nfsrdma::fuse {
namespace {

constexpr size_t read_buffer_bytes = size_t{64} << 20;
// The kernel never says when it forgets that a name is absent, so these need a limit.
constexpr size_t max_absent_children = 1024;
constexpr size_t max_known_rights = 8;
constexpr size_t forgets_per_trim = 10'000;

bool has_one_identity(const Options& options) {
    return options.uid || options.gid;
}

timespec to_timespec(const Time& time) {
    return {time.seconds, time.nanoseconds};
}

} // namespace

Volume::Volume(rpc::Environment& shared, const Lanes& lanes, Mount& mounted)
    : environment(shared),
      mount(mounted),
      options(mounted.options().mount),
      is_shared(options.allow_other.value_or(geteuid() == 0 && !has_one_identity(mounted.options()))),
      credentials(shared.loop, mounted.credential(),
                  has_one_identity(mounted.options()) || mounted.options().flavor == rpc::AuthFlavor::none),
      notifier(shared.loop),
      copiers(shared.loop, lanes),
      nodes(mounted.backend().root()),
      read_budget(shared.loop, read_buffer_bytes),
      closed_a_file(shared.loop),
      trim_timer_(shared.loop, io::Callback::to<&Volume::return_memory>(this)) {
    learn(*nodes.root(), backend().root().attributes, files().now());
    files().on_file_at_risk = [this](const FileHandle& handle) {
        const NodeRef node = nodes.find(handle);
        if (!node) return;
        note_changed(*node);
        node->rights.clear();
        notifier.expire_attributes(nodes.id_of(*node));
        notifier.expire_pages(nodes.id_of(*node));
    };
}

double Volume::learn(Node& node, Attributes attributes, Moment asked) {
    const bool is_settled = files().reconcile(node.handle, attributes, asked);
    if (asked.count < node.as_of.count) {
        files().reconcile(node.handle, node.attributes, node.as_of);
        return 0;
    }
    const Lifetimes& limits = node.is_directory() ? options.directory_attributes : options.file_attributes;
    const io::TimePoint now = environment.loop.now();
    const bool differs = node.as_of.count == 0 || Stamp(attributes) != Stamp(node.attributes) ||
                         attributes.mode() != node.attributes.mode() ||
                         attributes.uid != node.attributes.uid || attributes.gid != node.attributes.gid;
    if (differs || now >= node.lifetime_end) {
        node.lifetime = differs ? limits.least : std::min(node.lifetime * 2, limits.most);
        node.lifetime_end = now + node.lifetime;
    }
    if (differs) {
        node.rights.clear();
        distrust_children(node);
    }
    node.has_lost_last_link = attributes.links == 0 && (node.attributes.links > 0 || node.has_lost_last_link);
    attributes.type = node.attributes.type;
    if (node.writes > 0) attributes.size = std::max(attributes.size, node.attributes.size);
    node.attributes = attributes;
    node.as_of = asked;
    node.learned = now;
    return is_settled && asked.count > node.changed.count ? static_cast<double>(node.lifetime.count()) : 0;
}

double Volume::learn_aside(Node& node, const Attributes& attributes, Moment asked) {
    const Stamp before(node.attributes);
    const double lifetime = learn(node, attributes, asked);
    if (before != Stamp(node.attributes)) notifier.expire_attributes(nodes.id_of(node));
    return lifetime;
}

double Volume::seconds_of_trust_left(const Node& node) const {
    if (node.as_of.count < node.changed.count || node.writes > 0 ||
        !files().was_settled(node.handle, node.as_of))
        return 0;
    return std::max(
        0.0, std::chrono::duration<double>(node.learned + node.lifetime - environment.loop.now()).count());
}

void Volume::forget(uint64_t id, uint64_t lookups) {
    nodes.forget(id, lookups);
    if (++forgotten_ == forgets_per_trim) trim_timer_.start_after(std::chrono::seconds(1));
}

// The allocator would keep a million forgotten nodes' memory for good.
void Volume::return_memory() {
    forgotten_ = 0;
    malloc_trim(0);
}

void Volume::note_changed(Node& node) const {
    node.changed = files().now();
}

void Volume::distrust_children(Node& directory) {
    while (!directory.trusted.empty()) {
        const Name& name = io::take_front(directory.trusted);
        notifier.expire_name(nodes.id_of(directory), *name.text, name.target != nullptr);
        if (name.target == nullptr) directory.drop_child(*name.text);
    }
}

// File ids are unique only within one of the server's file systems, and FUSE has one device for all.
uint64_t Volume::inode_number(uint64_t fsid, uint64_t fileid) const {
    const uint64_t distance = fsid ^ backend().root().attributes.fsid;
    constexpr uint64_t golden_ratio = 0x9e37'79b9'7f4a'7c15;
    const uint64_t spread = distance * golden_ratio;
    return fileid ^ spread ^ (spread << 32);
}

struct stat Volume::status_of(Node& node) const {
    const Attributes& attributes = node.attributes;
    node.kernel_size = attributes.size;
    struct stat status{};
    status.st_ino = inode_number(attributes.fsid, attributes.fileid);
    status.st_mode = attributes.mode();
    status.st_nlink = attributes.links - (node.hidden && attributes.links > 0 ? 1 : 0);
    status.st_uid = attributes.uid;
    status.st_gid = attributes.gid;
    status.st_rdev = makedev(attributes.device.major_number, attributes.device.minor_number);
    status.st_size = static_cast<off_t>(attributes.size);
    status.st_blksize =
        static_cast<blksize_t>(node.is_directory() ? io::page_size : backend().limits().max_write);
    status.st_blocks = static_cast<blkcnt_t>((attributes.space_used + 511) / 512);
    status.st_atim = to_timespec(attributes.accessed);
    status.st_mtim = to_timespec(attributes.modified);
    status.st_ctim = to_timespec(attributes.changed);
    return status;
}

bool Volume::guards_names(const Node& directory) const {
    constexpr uint32_t searchable_by_all = S_IXUSR | S_IXGRP | S_IXOTH;
    return is_shared && (directory.attributes.permissions & searchable_by_all) != searchable_by_all;
}

double Volume::trust(Node& directory, Name& name, Moment asked) const {
    name.io::ListHook<ByTrust>::unlink();
    name.confirmed = environment.loop.now();
    if (options.lookup_cache == LookupCache::none || guards_names(directory) ||
        asked.count < directory.as_of.count)
        return 0;
    directory.trusted.push_back(name);
    return static_cast<double>(directory.lifetime.count());
}

fuse_entry_param Volume::describe(Node& directory, const std::string& name, Node& node,
                                  const Attributes& attributes, Moment asked) {
    fuse_entry_param entry{};
    entry.ino = nodes.id_of(node);
    entry.attr_timeout = learn(node, attributes, asked);
    entry.attr = status_of(node);
    entry.entry_timeout = trust(directory, directory.set_child(name, &node), asked);
    return entry;
}

fuse_entry_param Volume::describe_absent(Node& directory, const std::string& name, Moment asked) {
    fuse_entry_param entry{};
    if (directory.absent_children >= max_absent_children) distrust_children(directory);
    if (options.lookup_cache == LookupCache::all)
        entry.entry_timeout = trust(directory, directory.set_child(name, nullptr), asked);
    if (entry.entry_timeout == 0) directory.drop_child(name);
    return entry;
}

io::Task<uint32_t> Volume::rights_of(Node& node, rpc::SharedCredential credential) {
    const io::TimePoint now = environment.loop.now();
    std::erase_if(node.rights, [now](const KnownRights& known) { return known.expiry <= now; });
    for (const KnownRights& known : node.rights) {
        if (known.credential->identity() == credential->identity()) co_return known.rights;
    }
    const Caller caller{credential.get()};
    const Moment asked = files().now();
    CO_ASSIGN(const Granted granted, co_await backend().access(caller, node.handle));
    const bool may_keep = learn_aside(node, granted.attributes, asked) > 0;
    if (node.rights.size() == max_known_rights) node.rights.erase(node.rights.begin());
    if (may_keep) node.rights.push_back({credential, granted.rights, now + node.lifetime});
    co_return granted.rights;
}

} // namespace nfsrdma::fuse
