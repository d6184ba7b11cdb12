#include "lib/nfs3/lock_journal.hpp"

#include <dirent.h>
#include <fmt/format.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <charconv>
#include <climits>
#include <mutex>
#include <set>

#include "lib/base/mountinfo.hpp"
#include "rpc/xdr/decoder.hpp"
#include "rpc/xdr/encoder.hpp"

namespace nfsrdma::nfs3 {
namespace {

constexpr std::string_view folder_prefix = "nfsrdma-locks-v1.";
// A link whose age is the time since its folder's client was first found dead.
constexpr const char* death_mark = "dead";
// Another client may take a new folder for a dead one's before it is locked.
constexpr int attempts_per_place = 4;

struct StoredRecord {
    xdr::String<NAME_MAX> server;
    uint32_t port = 0;
    xdr::String<NAME_MAX> source;
    uint64_t network_namespace = 0;
    xdr::String<NAME_MAX> host;
    int32_t process = 0;
    FileHandle file;
    rpc::AuthFlavor flavor = rpc::AuthFlavor::sys;
    uint32_t uid = 0, gid = 0;
    xdr::Array<uint32_t, rpc::Credential::max_groups> groups;
    XDR_FIELDS {
        codec(self.server, self.port, self.source, self.network_namespace, self.host, self.process, self.file,
              self.flavor, self.uid, self.gid, self.groups);
    }
};

std::string to_text(const LockRecord& record) {
    const rpc::Identity& identity = record.identity;
    const StoredRecord stored{{record.server.host()},
                              record.server.port(),
                              {record.source.host()},
                              record.network_namespace,
                              {record.host},
                              record.process,
                              record.file,
                              record.flavor,
                              identity.uid,
                              identity.gid,
                              {identity.groups}};
    return fmt::format("{:02x}", fmt::join(xdr::to_bytes(stored), ""));
}

std::optional<LockRecord> from_text(std::string_view text) {
    std::vector<std::byte> bytes;
    for (; text.size() >= 2; text.remove_prefix(2)) {
        const std::array digits{text[0], text[1]};
        uint8_t value = 0;
        if (std::from_chars(digits.begin(), digits.end(), value, 16).ptr != digits.end()) return std::nullopt;
        bytes.push_back(std::byte{value});
    }
    xdr::Decoder decoder(bytes);
    const auto stored = decoder.read<StoredRecord>();
    const auto server = io::Address::parse(stored.server.value);
    const auto source = io::Address::parse(stored.source.value);
    if (!decoder.ok() || !server || !source) return std::nullopt;
    return LockRecord{server->with_port(static_cast<uint16_t>(stored.port)),
                      *source,
                      stored.network_namespace,
                      stored.host.value,
                      stored.process,
                      stored.file,
                      stored.flavor,
                      {stored.uid, stored.gid, stored.groups.items}};
}

// The descriptors that hold this process's flocks. A forked child cannot use its parent's clients, so it
// closes them: it must not keep a dead parent looking alive.
struct HeldFolders {
    std::mutex mutex;
    std::set<io::Descriptor*> descriptors;
};

// Never destroyed, since clients end at exit.
HeldFolders& held_folders() {
    static HeldFolders* const only = [] {
        auto* made = new HeldFolders;
        pthread_atfork([] { held_folders().mutex.lock(); }, [] { held_folders().mutex.unlock(); },
                       [] {
                           for (io::Descriptor* descriptor : held_folders().descriptors) *descriptor = {};
                           held_folders().mutex.unlock();
                       });
        return made;
    }();
    return *only;
}

// On a remote file system another host would not see the flock. The mount table tells, because asking the
// file system itself could wait for a dead server, or for this very client.
bool is_remote(const std::string& place) {
    constexpr std::array<std::string_view, 10> remote{"9p",   "autofs", "ceph", "cifs", "fuse",
                                                      "gpfs", "lustre", "nfs",  "smb",  "virtiofs"};
    std::string type;
    size_t longest = 0;
    for (const base::MountInfo& mount : base::read_mountinfo()) {
        const std::string& point = mount.point;
        if (point.size() < longest || (point != "/" && !(place + "/").starts_with(point + "/"))) continue;
        longest = point.size();
        type = mount.type;
    }
    return std::ranges::any_of(remote, [&type](std::string_view kind) { return type.starts_with(kind); });
}

Result<io::Descriptor> open_private_folder(const std::string& path) {
    TRY_ASSIGN(
        io::Descriptor folder,
        io::Descriptor::adopt(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), "open"));
    struct stat status{};
    if (fstat(folder.get(), &status) != 0) return Error::from_errno("stat");
    if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0)
        return Error(Layer::system, EPERM, "a folder there is not private");
    return folder;
}

std::vector<std::string> names_in(int folder, const char* path, std::string_view prefix = "") {
    std::vector<std::string> names;
    dirent** entries = nullptr;
    const int count = scandirat(folder, path, &entries, nullptr, nullptr);
    for (dirent* entry : std::span(entries, static_cast<size_t>(std::max(count, 0)))) {
        const std::string_view name = entry->d_name;
        if (name.starts_with(prefix) && !name.starts_with('.')) names.emplace_back(name);
        free(entry);
    }
    free(entries);
    return names;
}

bool has_been_dead_too_long(int folder) {
    struct stat mark{};
    if (symlinkat(".", folder, death_mark) == 0 ||
        fstatat(folder, death_mark, &mark, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    using Clock = std::chrono::system_clock;
    return Clock::now() - Clock::from_time_t(mark.st_mtime) > LockJournal::kept_for;
}

void collect(int folder, const std::string& path, const std::vector<std::string>& names,
             std::vector<JournalEntry>& found) {
    for (const std::string& name : names) {
        std::array<char, PATH_MAX> target{};
        if (readlinkat(folder, name.c_str(), target.data(), target.size() - 1) < 0) continue;
        if (auto record = from_text(target.data())) found.push_back({std::move(*record), path, name});
    }
}

// The shared flock fails while the client lives, and keeps a client that is just starting from using the
// folder.
void collect_if_dead(const std::string& path, std::vector<JournalEntry>& found) {
    const Result<io::Descriptor> folder = open_private_folder(path);
    if (!folder || flock(folder->get(), LOCK_SH | LOCK_NB) != 0) return;
    const size_t found_before = found.size();
    const std::vector<std::string> names = names_in(folder->get(), ".");
    collect(folder->get(), path, names, found);
    if (found.size() > found_before && !has_been_dead_too_long(folder->get())) return;
    for (const std::string& name : names) unlinkat(folder->get(), name.c_str(), 0);
    rmdir(path.c_str());
}

} // namespace

// A record that stays only costs a later client one needless UNLOCK.
void JournalEntry::erase() const {
    if (const Result<io::Descriptor> opened = open_private_folder(folder))
        unlinkat(opened->get(), name.c_str(), 0);
}

// If it still has records it stays, for the next client.
LockJournal::Folder::~Folder() {
    if (!path_.empty()) rmdir(path_.c_str());
    const std::scoped_lock lock(held_folders().mutex);
    held_folders().descriptors.erase(&descriptor_);
    descriptor_ = {};
}

Result<void> LockJournal::Folder::make_in(const std::string& place) {
    if (is_remote(place)) return Error(Layer::system, EREMOTE, "it is not a local file system");
    std::string path = fmt::format("{}/{}XXXXXX", place, folder_prefix);
    if (mkdtemp(path.data()) == nullptr) return Error(Layer::system, errno);
    path_ = std::move(path);
    const std::scoped_lock lock(held_folders().mutex);
    held_folders().descriptors.insert(&descriptor_);
    TRY_ASSIGN(descriptor_, open_private_folder(path_));
    if (flock(descriptor_.get(), LOCK_EX | LOCK_NB) != 0) return Error(Layer::system, errno);
    return {};
}

// The supervisor has the flock.
Result<void> LockJournal::Folder::reopen(const std::string& path, uint64_t first_entry) {
    TRY_ASSIGN(descriptor_, open_private_folder(path));
    path_ = path;
    entries_made_ = first_entry;
    return {};
}

void LockJournal::Folder::record_in(rpc::Ledger* ledger) {
    if (ledger != nullptr) record_.store(*ledger, stored::LockJournal{{path_}});
}

Result<JournalEntry> LockJournal::Folder::add(const LockRecord& record) {
    const std::string name = std::to_string(++entries_made_);
    const std::string text = to_text(record);
    if (symlinkat(text.c_str(), descriptor_.get(), name.c_str()) != 0) return Error(Layer::system, errno);
    return JournalEntry{record, path_, name};
}

Result<JournalEntry> LockJournal::add_to_new_folder(const std::string& place, const LockRecord& record) {
    Result<JournalEntry> entry;
    for (int attempt = 0; attempt < attempts_per_place; ++attempt) {
        Folder& folder = folders_.emplace_back();
        const Result<void> made = folder.make_in(place);
        entry = made ? folder.add(record) : made.error();
        if (entry) {
            if (environment_.ledger != nullptr) environment_.ledger->keep_open(folder.descriptor());
            folder.record_in(environment_.ledger);
            break;
        }
        folders_.pop_back();
        if (entry.error().code() != ENOENT && entry.error().code() != EWOULDBLOCK) break;
    }
    return entry;
}

Result<JournalEntry> LockJournal::add(const LockRecord& record) {
    if (!folders_.empty()) {
        if (Result<JournalEntry> entry = folders_.back().add(record)) return entry;
    }
    std::vector<std::string> refusals;
    for (const std::string& place : places_) {
        Result<JournalEntry> entry = add_to_new_folder(place, record);
        if (entry && !refusals.empty())
            environment_.warn(fmt::format("NFSv3 locks are recorded in {}, which a reboot may empty ({})",
                                          place, refusals.front()));
        if (entry) return entry;
        refusals.push_back(place + ": " + entry.error().message());
    }
    return Error(Layer::system, ENOLCK,
                 fmt::format("cannot record the lock, which would outlive a crash ({})",
                             fmt::join(refusals, "; ")))
        .with_remedy("make room in one of these, or use NFSv4");
}

std::vector<JournalEntry> LockJournal::inherit(const std::string& folder) {
    std::vector<JournalEntry> found;
    Folder& inherited = folders_.emplace_back();
    if (!inherited.reopen(folder, environment_.random.next64() >> 1)) {
        folders_.pop_back();
        return found;
    }
    inherited.record_in(environment_.ledger);
    collect(inherited.descriptor(), folder, names_in(inherited.descriptor(), "."), found);
    return found;
}

std::vector<JournalEntry> LockJournal::entries_of_dead_clients() const {
    std::vector<JournalEntry> found;
    for (const std::string& place : places_) {
        if (is_remote(place)) continue;
        for (const std::string& name : names_in(AT_FDCWD, place.c_str(), folder_prefix))
            collect_if_dead(fmt::format("{}/{}", place, name), found);
    }
    return found;
}

} // namespace nfsrdma::nfs3
