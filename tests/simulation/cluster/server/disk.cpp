#include "tests/simulation/cluster/server/disk.hpp"

#include <sys/stat.h>

#include <bit>

#include "lib/config/text.hpp"
#include "rpc/xdr/decoder.hpp"
#include "rpc/xdr/encoder.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

bool is_directory(const DiskFile& file) {
    return file.attributes.type == FileType::directory;
}

Time time_after(io::Duration elapsed) {
    constexpr int64_t some_day = 1'700'000'000;
    return {some_day + elapsed / 1s, static_cast<uint32_t>((elapsed % 1s).count())};
}

void store(Blob& contents, uint64_t offset, io::ConstBytes data) {
    contents.resize(std::max<size_t>(contents.size(), offset + data.size()));
    io::copy_bytes(data, contents.data() + offset);
}

} // namespace

Disk::Disk(World& world, io::Duration tick, io::Duration linger)
    : world_(world), start_(world.now()), tick_(tick), linger_(linger) {
    files_[1] = {1, {.type = FileType::directory, .permissions = 0777, .links = 2, .fsid = 1, .fileid = 1}};
}

FileHandle Disk::handle_of(const DiskFile& file) {
    FileHandle handle;
    handle.assign(xdr::to_bytes(file.number));
    return handle;
}

DiskFile* Disk::find(io::ConstBytes handle) {
    return find(xdr::Decoder(handle).read<uint32_t>());
}

DiskFile* Disk::find(uint32_t number) {
    const auto found = files_.find(number);
    return found != files_.end() && world_.now() < found->second.stale_from ? &found->second : nullptr;
}

DiskFile* Disk::child(const DiskFile& directory, const std::string& name) {
    const auto found = directory.entries.find(name);
    return found != directory.entries.end() ? find(found->second) : nullptr;
}

DiskFile* Disk::at(std::string_view path) {
    DiskFile* file = &root();
    for (const std::string_view name : text::split(path, "/")) {
        if (file != nullptr) file = child(*file, std::string(name));
    }
    return file;
}

DiskFile& Disk::add(std::string_view path, uint32_t mode, uint32_t owner, const Blob& contents) {
    const size_t name_start = path.rfind('/') + 1;
    DiskFile& file =
        add_entry(*at(path.substr(0, name_start)), std::string(path.substr(name_start)), mode, owner, owner);
    file.cached = file.stable = contents;
    touch(file, true);
    if (world_.dice.percent(70)) file.attributes.changed.seconds -= 60;
    return file;
}

uint32_t Disk::rights_of(const DiskFile& file, const rpc::Identity& user) {
    const Attributes& of = file.attributes;
    const bool is_member = user.gid == of.gid || std::ranges::count(user.groups, of.gid) > 0;
    uint32_t bits = of.permissions >> (user.uid == of.uid ? 6 : is_member ? 3 : 0);
    if (user.uid == 0) bits = S_IRWXO;
    if (user.uid == file.shut_out) bits = 0;
    const uint32_t writing = rights::modify | rights::extend | (is_directory(file) ? rights::remove : 0);
    const uint32_t executing = is_directory(file) ? rights::lookup : rights::execute;
    return ((bits & S_IROTH) != 0 ? rights::read : 0) | ((bits & S_IWOTH) != 0 ? writing : 0) |
           ((bits & S_IXOTH) != 0 ? executing : 0);
}

Code Disk::check_io(const DiskFile& file, const rpc::Identity& user, uint32_t right) {
    if (is_directory(file)) return Code::is_directory;
    return user.uid == file.attributes.uid || (rights_of(file, user) & right) != 0 ? Code::ok
                                                                                   : Code::no_access;
}

Code Disk::check_may_change(const DiskFile& directory, const rpc::Identity& user) {
    constexpr uint32_t needed = rights::lookup | rights::modify;
    if (!is_directory(directory)) return Code::not_directory;
    return (rights_of(directory, user) & needed) == needed ? Code::ok : Code::no_access;
}

Code Disk::look_up(const Origin& origin, const DiskFile& directory, const std::string& name,
                   DiskFile*& found) {
    if (!is_directory(directory)) return Code::not_directory;
    if ((rights_of(directory, origin.user) & rights::lookup) == 0) return Code::no_access;
    found = child(directory, name);
    return found != nullptr ? Code::ok : Code::no_entry;
}

Code Disk::make(const Origin& origin, DiskFile& directory, const std::string& name, uint32_t mode,
                const std::optional<Verifier>& verifier, DiskFile*& made) {
    const Code found = look_up(origin, directory, name, made);
    if (found == Code::ok) return verifier && made->created_with == verifier ? Code::ok : Code::exists;
    if (const Code code = check_may_change(directory, origin.user); code != Code::ok) return code;
    announce(origin, directory, name);
    made = &add_entry(directory, name, mode, origin.user.uid, origin.user.gid);
    made->created_with = verifier;
    world_.note("server: files made", made->number, origin.client);
    return Code::ok;
}

Code Disk::link(const Origin& origin, DiskFile& file, DiskFile& directory, const std::string& name) {
    if (const Code code = check_may_change(directory, origin.user); code != Code::ok) return code;
    if (file.attributes.links == 0) return Code::no_entry;
    announce(origin, directory, name);
    if (!directory.entries.emplace(name, file.number).second) return Code::exists;
    world_.note("server: links", file.number, origin.client);
    ++file.attributes.links;
    touch(file, false);
    touch(directory, true);
    return Code::ok;
}

Code Disk::remove(const Origin& origin, DiskFile& directory, const std::string& name) {
    if (const Code code = check_may_change(directory, origin.user); code != Code::ok) return code;
    const DiskFile* victim = child(directory, name);
    if (victim == nullptr) return Code::no_entry;
    if (!victim->entries.empty()) return Code::not_empty;
    announce(origin, directory, name);
    world_.note("server: removals", victim->number, origin.client);
    drop_entry(directory, name);
    return Code::ok;
}

Code Disk::rename(const Origin& origin, DiskFile& from, const std::string& from_name, DiskFile& to,
                  const std::string& to_name) {
    for (const DiskFile* directory : {&from, &to}) {
        if (const Code code = check_may_change(*directory, origin.user); code != Code::ok) return code;
    }
    DiskFile* moved = child(from, from_name);
    const DiskFile* victim = child(to, to_name);
    if (moved == nullptr) return Code::no_entry;
    if (moved == victim) return Code::ok;
    announce(origin, from, from_name);
    world_.note("server: renames", moved->number, victim != nullptr ? victim->number : 0);
    if (victim != nullptr) drop_entry(to, to_name);
    from.entries.erase(from_name);
    to.entries[to_name] = moved->number;
    touch(*moved, false);
    touch(from, true);
    touch(to, true);
    return Code::ok;
}

Code Disk::set_attributes(const Origin& origin, DiskFile& file, std::optional<uint32_t> permissions,
                          std::optional<uint64_t> size) {
    if (permissions && origin.user.uid != 0 && origin.user.uid != file.attributes.uid) return Code::not_owner;
    if (const Code code = size ? check_io(file, origin.user, rights::modify) : Code::ok; code != Code::ok)
        return code;
    announce(origin, file);
    file.attributes.permissions = permissions.value_or(file.attributes.permissions);
    if (size) {
        world_.note("server: truncations", file.number, *size);
        file.cached.resize(*size);
        file.stable.resize(*size);
    }
    touch(file, size.has_value());
    return Code::ok;
}

bool Disk::read(const DiskFile& file, uint64_t offset, size_t count, Blob& data) {
    const io::ConstBytes all = file.cached;
    const io::ConstBytes rest = all.subspan(std::min<uint64_t>(offset, all.size()));
    const io::ConstBytes taken = rest.first(perhaps_fewer(std::min(count, rest.size())));
    data.assign(taken.begin(), taken.end());
    return taken.size() == rest.size();
}

Code Disk::write(const Origin& origin, DiskFile& file, uint64_t offset, io::ConstBytes& data,
                 bool is_stable) {
    require(offset + data.size() <= max_transfer, "a WRITE lies beyond anything that was written");
    if (file.may_run_out && world_.now() < full_until_ &&
        full_for_.value_or(origin.user.uid) == origin.user.uid) {
        world_.note("server: WRITEs refused for want of space", file.number, offset);
        return refuse(origin, file, full_for_ ? Code::over_quota : Code::no_space);
    }
    announce(origin, file);
    data = data.first(perhaps_fewer(data.size()));
    world_.note("server: WRITEs", offset, data.size());
    store(file.cached, offset, data);
    if (is_stable) store(file.stable, offset, data);
    touch(file, true);
    return Code::ok;
}

// As after a failure in Linux's nfsd_commit(), a new verifier tells other writers that their data has gone.
Code Disk::commit(const Origin& origin, DiskFile& file) {
    if (file.may_run_out && file.cached != file.stable && std::exchange(refuses_commit_, false)) {
        world_.note("server: COMMITs refused for want of space", file.number);
        lose_unstable_data(file);
        ++verifier_;
        return refuse(origin, file, Code::no_space);
    }
    world_.note("server: COMMITs", file.number, origin.client);
    file.stable = file.cached;
    return Code::ok;
}

Verifier Disk::verifier() const {
    return std::bit_cast<Verifier>(verifier_);
}

Time Disk::time_of_day() const {
    return time_after(world_.now() - start_);
}

void Disk::fill(io::TimePoint until, std::optional<uint32_t> user) {
    full_until_ = until;
    full_for_ = user;
}

void Disk::count_loss_by_client(std::span<const uint32_t> users) {
    for (auto& [number, file] : files_) {
        if (!file.may_run_out) continue;
        ++file.refusals;
        for (const uint32_t user : users) ++file.refusals_by_user[user];
    }
}

void Disk::make_room() {
    full_until_ = {};
    refuses_commit_ = false;
}

void Disk::restart() {
    ++restarts;
    ++verifier_;
    for (auto& [number, file] : files_) lose_unstable_data(file);
}

DiskFile& Disk::add_entry(DiskFile& directory, const std::string& name, uint32_t mode, uint32_t uid,
                          uint32_t gid) {
    const uint32_t number = directory.entries[name] = ++last_number_;
    DiskFile& file = files_[number];
    file.number = number;
    file.attributes = {.type = file_type_of(mode).value(),
                       .permissions = mode & 07777,
                       .links = S_ISDIR(mode) ? 2U : 1U,
                       .uid = uid,
                       .gid = gid,
                       .fsid = 1,
                       .fileid = number};
    touch(file, true);
    touch(directory, true);
    return file;
}

// A file without names keeps its place, so that the oracle can still look at it.
void Disk::drop_entry(DiskFile& directory, const std::string& name) {
    DiskFile& file = *child(directory, name);
    directory.entries.erase(name);
    file.attributes.links = is_directory(file) ? 0 : file.attributes.links - 1;
    if (file.attributes.links == 0) file.stale_from = world_.now() + world_.up_to(linger_) - 1ns;
    touch(file, false);
    touch(directory, true);
}

void Disk::announce(const Origin& origin, const DiskFile& changed, std::string_view name) const {
    for (const auto& observer : observers) observer(origin, changed, name);
}

void Disk::touch(DiskFile& file, bool is_modified) {
    last_stamp_ = std::max(last_stamp_ + 1ns, world_.now() - start_);
    const io::Duration stamp = last_stamp_ - last_stamp_ % tick_;
    Attributes& attributes = file.attributes;
    attributes.changed = time_after(stamp);
    if (is_modified) attributes.modified = attributes.changed;
    attributes.size = file.cached.size();
    ++attributes.change;
}

void Disk::lose_unstable_data(DiskFile& file) {
    if (file.cached == file.stable) return;
    world_.note("server: files that lost uncommitted data", file.number);
    file.cached = file.stable;
    touch(file, true);
}

Code Disk::refuse(const Origin& origin, DiskFile& file, Code code) {
    ++file.refusals;
    ++file.refusals_by_user[origin.user.uid];
    return code;
}

size_t Disk::perhaps_fewer(size_t count) {
    return count > 1 && world_.dice.percent(world_.weather.partial) ? world_.dice.between(1, count - 1)
                                                                    : count;
}

} // namespace nfsrdma::simulation::cluster
