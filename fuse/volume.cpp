#include "fuse/volume.hpp"

#include <malloc.h>
#include <sys/sysmacros.h>

namespace nfsrdma::fuse {
namespace {

constexpr size_t read_buffer_bytes = size_t{64} << 20;
// The kernel never says when it forgets that a name is absent, so these need a limit.
constexpr size_t max_absent_children = 1024;
constexpr size_t max_known_rights = 64;
constexpr int max_revalidations = 16;
// Spares a reader a request for each read(2).
constexpr double seconds_lent_to_reader = 0.01;
constexpr size_t forgets_per_trim = 10'000;

bool has_one_identity(const Options& options) {
    return options.uid || options.gid;
}

bool is_later(const Time& one, const Time& other) {
    return std::pair(one.seconds, one.nanoseconds) > std::pair(other.seconds, other.nanoseconds);
}

// The server may run overlapping requests in any order. So, as in Linux's nfs_inode_attrs_cmp(), its own time
// of change decides between those, and the order in which they began only where that is the same.
bool is_news(const Node& node, const Attributes& attributes, Moment asked) {
    const bool follows_own_changes = asked.count > node.changed.count;
    if (follows_own_changes && asked.count > node.answered.count) return true;
    if (attributes.changed != node.attributes.changed)
        return is_later(attributes.changed, node.attributes.changed);
    return follows_own_changes && asked.count > node.as_of.count;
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
      placing_appends(shared.loop, 1),
      size_settled(shared.loop),
      retries(shared.loop, mounted.files().silly_renames()),
      uncancellable(shared.loop, io::never),
      trim_timer_(shared.loop, io::Callback::to<&Volume::return_memory>(this)) {
    learn(*nodes.root(), backend().root().attributes, files().now());
    files().on_file_at_risk = [this](const FileHandle& handle) {
        if (const NodeRef node = nodes.find(handle)) invalidate(*node);
    };
    files().silly_renames().on_deleted = [this](const SillyRenames::HiddenName& hidden) {
        const NodeRef directory = nodes.find(hidden.directory);
        if (!directory) return;
        note_changed(*directory);
        if (directory->child(hidden.name) != nullptr)
            notifier.expire_name(nodes.id_of(*directory), hidden.name, true);
    };
}

Volume::~Volume() {
    files().on_file_at_risk = nullptr;
    files().silly_renames().on_deleted = nullptr;
}

void Volume::learn(Node& node, Attributes attributes, Moment asked) {
    if (is_news(node, attributes, asked)) return take_in(node, attributes, asked);
    files().reconcile(node.handle, node.attributes, node.as_of);
}

// Attributes that overlapped it may be from before or after, so they are trusted no more than its own.
void Volume::learn_change(Node& node, Attributes attributes, Moment asked) {
    const bool is_alone = asked.count > std::max(node.answered.count, node.changed.count);
    if (is_alone || !is_later(node.attributes.changed, attributes.changed)) take_in(node, attributes, asked);
    note_changed(node);
    node.is_stale = !is_alone;
}

io::Task<void> Volume::revalidate(Node& node, Caller caller) {
    const Moment start = files().now();
    for (int round = 0; round < max_revalidations; ++round) {
        if (node.write_back) CO_TRY(co_await node.write_back->flush());
        const Moment asked = files().now();
        CO_ASSIGN(const Attributes attributes, co_await backend().get_attributes(caller, node.handle));
        learn_aside(node, attributes, asked);
        if (node.as_of.count > start.count && !node.is_stale) co_return {};
    }
    co_return Error(Layer::nfs, EIO, "a file changes too often for its size to be known");
}

void Volume::take_in(Node& node, Attributes attributes, Moment asked) {
    files().reconcile(node.handle, attributes, asked);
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
        node.link_target.reset();
        distrust_children(node);
    }
    node.has_lost_last_link = attributes.links == 0 && (node.attributes.links > 0 || node.has_lost_last_link);
    attributes.type = node.attributes.type;
    if (node.writes > 0) attributes.size = std::max(attributes.size, node.attributes.size);
    node.attributes = attributes;
    node.as_of.count = std::max(node.as_of.count, asked.count);
    node.answered = files().now();
    node.is_stale = node.is_stale && asked.count < node.changed.count;
    node.learned = now;
}

void Volume::learn_aside(Node& node, const Attributes& attributes, Moment asked) {
    const Stamp before(node.attributes);
    learn(node, attributes, asked);
    if (before != Stamp(node.attributes)) notifier.expire_attributes(nodes.id_of(node));
}

double Volume::seconds_of_trust_left(const Node& node) const {
    if (node.is_stale || node.writes > 0 || !files().was_settled(node.handle, node.as_of)) return 0;
    return std::max(
        0.0, std::chrono::duration<double>(node.learned + node.lifetime - environment.loop.now()).count());
}

double Volume::seconds_for_kernel(Node& node, bool is_for_reader) const {
    if (!is_shared || &node == nodes.root().get()) return seconds_of_trust_left(node);
    if (!is_for_reader) return 0;
    node.has_lent_attributes = true;
    return std::min(seconds_of_trust_left(node), seconds_lent_to_reader);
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
    node.is_stale = true;
}

void Volume::invalidate(Node& node) {
    note_changed(node);
    node.rights.clear();
    node.cached_pages.reset();
    notifier.expire_attributes(nodes.id_of(node));
    if (node.attributes.type == FileType::regular) notifier.expire_pages(nodes.id_of(node));
    distrust_children(node);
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
    node.kernel_size.offer(attributes.size);
    const bool is_hidden = files().silly_renames().hidden_name_of(node.handle) != nullptr;
    struct stat status{};
    status.st_ino = inode_number(node);
    status.st_mode = attributes.mode();
    status.st_nlink = attributes.links - (is_hidden && attributes.links > 0 ? 1 : 0);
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

// The kernel counts from when it has the reply.
void Volume::note_names_trusted(Node& directory) const {
    directory.names_trusted_until =
        environment.loop.now() + options.directory_attributes.most + std::chrono::seconds(1);
}

double Volume::trust(Node& directory, Name& name, Moment asked) const {
    name.io::ListHook<ByTrust>::unlink();
    name.confirmed = environment.loop.now();
    if (options.lookup_cache == LookupCache::none || guards_names(directory) ||
        asked.count < directory.as_of.count || (name.target != nullptr && name.target->is_special()))
        return 0;
    if (directory.lifetime.count() == 0) return 0;
    directory.trusted.push_back(name);
    note_names_trusted(directory);
    return static_cast<double>(directory.lifetime.count());
}

fuse_entry_param Volume::describe(Node& directory, const std::string& name, Node& node,
                                  const Attributes& attributes, Moment asked) {
    fuse_entry_param entry{};
    entry.ino = nodes.id_of(node);
    learn(node, attributes, asked);
    entry.attr_timeout = seconds_for_kernel(node);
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

const KnownRights* Volume::known_rights(Node& node, const rpc::Credential& credential) const {
    std::erase_if(node.rights,
                  [now = environment.loop.now()](const auto& known) { return known.expiry <= now; });
    const auto found = std::ranges::find_if(node.rights, [&](const auto& known) {
        return known.credential->identity() == credential.identity();
    });
    return found != node.rights.end() ? &*found : nullptr;
}

void Volume::keep_rights(Node& node, KnownRights known, Moment asked) const {
    if (asked.count < node.changed.count) return;
    std::erase_if(node.rights, [&](const auto& old) {
        return old.credential->identity() == known.credential->identity();
    });
    if (node.rights.size() == max_known_rights) node.rights.erase(node.rights.begin());
    known.expiry = environment.loop.now() + node.lifetime;
    node.rights.push_back(std::move(known));
}

io::Task<uint32_t> Volume::rights_of(Node& node, rpc::SharedCredential credential) {
    const KnownRights* known = known_rights(node, *credential);
    if (known != nullptr && known->is_whole) co_return known->rights;

    const Caller caller{credential.get()};
    const Moment asked = files().now();
    CO_ASSIGN(const Granted granted, co_await backend().access(caller, node.handle));
    learn_aside(node, granted.attributes, asked);
    keep_rights(node, {.credential = credential, .rights = granted.rights}, asked);
    co_return granted.rights;
}

io::Task<bool> Volume::may_search(Node& directory, rpc::SharedCredential credential) {
    if (const KnownRights* known = known_rights(directory, *credential))
        co_return (known->rights & rights::lookup) != 0;
    CO_ASSIGN(const uint32_t granted, co_await rights_of(directory, credential));
    co_return (granted & rights::lookup) != 0;
}

void Volume::note_searched(Node& directory, const rpc::SharedCredential& credential, Moment asked) {
    const KnownRights* known = known_rights(directory, *credential);
    if (asked.count > directory.answered.count && (known == nullptr || (known->rights & rights::lookup) == 0))
        keep_rights(directory, {.credential = credential, .rights = rights::lookup, .is_whole = false},
                    asked);
}

} // namespace nfsrdma::fuse
