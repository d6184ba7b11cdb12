#include "cli/remote.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <system_error>
#include <utility>

#include "cli/xattrs.hpp"

namespace nfsrdma::cli {
namespace {

constexpr std::chrono::milliseconds patience_after_signal{500};

// NFSv4 answers EINVAL for an owner that it cannot map.
bool was_allowed(const Remote& remote, const Result<>& result, const std::string& path) {
    const int code = result ? 0 : result.error().code;
    if (code == EPERM || code == EACCES || code == EINVAL) return false;
    remote.check(result, "set the owner of", path);
    return true;
}

Client create_client(const std::string& url, const std::string& options) {
    Result<Client> client = Client::create(url, options);
    const int code = client ? 0 : client.error().code;
    if (code == EINVAL || code == ENOTSUP || code == EPROTONOSUPPORT)
        throw UsageError(client.error().message);
    return check_plainly(std::move(client));
}

uint32_t under_umask(uint32_t mode) {
    return NFSRDMA_UMASKED(mode, process_umask() & (S_IRWXG | S_IRWXO));
}

// Such a name would lead out of its folder.
bool is_plain_name(const std::string& name) {
    return !name.empty() && name != "." && name != ".." && name.find('/') == std::string::npos;
}

} // namespace

RemoteFile::RemoteFile(const Remote& remote, const std::string& path, int flags, uint32_t mode)
    : remote_(remote), path_(path) {
    const auto [folder, rest] = remote.start_of(path);
    file_ = remote.check(folder->openat(rest, flags, mode).wait(), (flags & O_CREAT) != 0 ? "create" : "open",
                         path);
}

RemoteFile::~RemoteFile() {
    const Deadline deadline(patience_for_tidying);
    file_ = {};
}

int64_t RemoteFile::check(int64_t result, const char* action) const {
    if (result < 0) remote_.check<void>(Error{static_cast<int>(-result), nfsrdma_error()}, action, path_);
    return result;
}

size_t RemoteFile::read(std::span<char> buffer, uint64_t offset) {
    return remote_.check(file_.pread(std::as_writable_bytes(buffer), offset).wait(), "read", path_);
}

void RemoteFile::write(std::span<const char> data, uint64_t offset) {
    remote_.check(file_.pwrite(std::as_bytes(data), offset).wait(), "write", path_);
}

void RemoteFile::resize(uint64_t size) {
    remote_.check(file_.ftruncate(size).wait(), "write", path_);
}

Attributes RemoteFile::attributes() {
    return remote_.check(file_.fstat().wait(), "reach", path_);
}

bool RemoteFile::set_owner(uint32_t uid, uint32_t gid) {
    return was_allowed(remote_, file_.fchown(uid, gid).wait(), path_);
}

void RemoteFile::set_mode(uint32_t mode) {
    remote_.check(file_.fchmod(mode).wait(), "set the mode of", path_);
}

void RemoteFile::set_times(const Attributes& like) {
    remote_.check(file_.futimens(like.atime, like.mtime).wait(), "set the times of", path_);
}

void RemoteFile::sync() {
    remote_.check(file_.fsync().wait(), "write", path_);
}

void RemoteFile::sync_and_close() {
    remote_.check(file_.close().wait(), "write", path_);
}

Remote::Remote(const std::string& url, const std::string& options)
    : client_(create_client(url, options)), host_(setting("host")) {
    if (host_.find(':') != std::string::npos) host_ = "[" + host_ + "]";
    nfsrdma_set_log(client_.native(), log, this);
    cancellation_.emplace(OnSignal::When::at_once, [this] { (void)client_.cancel_all(); });
}

// Every file that was written has been closed, and has told of its own failures.
Remote::~Remote() {
    cancellation_.reset();
    const Deadline deadline(is_interrupted() ? patience_after_signal : patience_for_tidying);
    all_memory_.clear();
    root_.reset();
    client_ = {};
}

// One command may mount several times, with the same warnings about its options.
void Remote::log(const char* line, void* self) {
    static std::mutex mutex;
    static std::set<std::string> warnings;
    if (!static_cast<Remote*>(self)->is_mounted_) {
        const std::lock_guard lock(mutex);
        if (!warnings.insert(line).second) return;
    }
    if (!is_interrupted()) tell(line);
}

void Remote::mount(const std::string& folder) {
    check_interruption();
    check_plainly(client_.mount(folder).wait());
    // A core file would have the keys.
    if (setting("sec").starts_with("krb5") || setting("xprtsec") != "none") prctl(PR_SET_DUMPABLE, 0);
    root_ = std::make_shared<Directory>(check_plainly(client_.finddir("/").wait()));
    folder_ = folder;
    is_mounted_ = true;
}

std::string Remote::setting(const char* name) const {
    return check_plainly(client_.setting(name));
}

std::string Remote::summary() const {
    return check_plainly(client_.describe());
}

std::vector<Export> Remote::exports() const {
    return check_plainly(client_.list_exports().wait());
}

Space Remote::space(const std::string& path) const {
    return check(client_.statfs(path).wait(), "measure", path);
}

void Remote::make_folder_with(const std::string& path, uint32_t mode) const {
    const auto [folder, rest] = start_of(path);
    check(folder->mkdirat(rest, mode).wait(), "create", path);
}

void Remote::remove_folder(const std::string& path) {
    const auto [folder, rest] = start_of(path);
    check(folder->unlinkat(rest, AT_REMOVEDIR).wait(), "remove", path);
}

std::optional<std::string> Remote::real_path(const std::string& path) const {
    std::array<char, PATH_MAX> real{};
    const Result<size_t> length = client_.realpath(path, real).wait();
    if (length ? *length >= real.size() : length.error().code == EXDEV) return std::nullopt;
    return std::string(real.data(), check(length, "reach", path));
}

Remote::Start Remote::start_of(const std::string& path) const {
    const std::lock_guard lock(held_mutex_);
    const auto held = held_.find(std::string_view(path).substr(0, path.rfind('/')));
    return held != held_.end() ? Start{held->second, last_name_of(path)} : Start{root_, path};
}

// Without the handle each call walks the path, and tells of whatever is wrong with it.
std::shared_ptr<void> Remote::hold_folder(const std::string& path) {
    const auto [outer, rest] = start_of(path);
    Result<Directory> found = path != "/" ? outer->finddirat(rest).wait() : Error{};
    if (!found) return nullptr;
    const auto folder = std::make_shared<const Directory>(*std::move(found));
    const std::lock_guard lock(held_mutex_);
    if (!held_.try_emplace(path, folder).second) return nullptr;
    // The handle is closed with the last copy, outside the lock.
    return {nullptr, [self = shared_from_this(), path, folder](void* /*nothing*/) {
                const std::lock_guard inner(self->held_mutex_);
                self->held_.erase(path);
            }};
}

// The library's message starts with the path below the mount, which means nothing to the user.
Failure Remote::failure(const Error& error, const char* action, const std::string& path) const {
    std::string_view cause = error.message;
    for (const std::string& subject : {path + ": ", last_name_of(path) + ": "}) {
        if (cause.starts_with(subject)) cause.remove_prefix(subject.size());
    }
    // Of a call on two names, it may start with the other.
    if (cause.ends_with(": " + std::generic_category().message(error.code)) && cause.find_first_of("/.") == 0)
        cause = {};
    return {error.code, action, describe(path), cause};
}

Remote::Memory Remote::borrow(size_t size) {
    const auto give_back = [this, size](char* memory) {
        const std::lock_guard lock(memory_mutex_);
        idle_memory_.emplace_back(size, memory);
    };
    {
        const std::lock_guard lock(memory_mutex_);
        const auto idle = std::ranges::find(idle_memory_, size, &std::pair<size_t, char*>::first);
        if (idle != idle_memory_.end()) {
            char* memory = idle->second;
            idle_memory_.erase(idle);
            return {memory, give_back};
        }
    }
    Buffer fresh = check_plainly(client_.alloc(size));
    const std::lock_guard lock(memory_mutex_);
    return {reinterpret_cast<char*>(all_memory_.emplace_back(std::move(fresh)).data()), give_back};
}

std::string Remote::describe(const std::string& path) const {
    return host_ + ":" + absolute(path);
}

std::string Remote::absolute(const std::string& path) const {
    return path == "/" ? folder_ : join(folder_, path.substr(1));
}

std::optional<Attributes> Remote::find(const std::string& path) {
    const auto [folder, rest] = start_of(path);
    const Result<Attributes> attributes = folder->statat(rest, AT_SYMLINK_NOFOLLOW).wait();
    if (!attributes && attributes.error().code == ENOENT) return std::nullopt;
    return check(attributes, "reach", path);
}

std::vector<Entry> Remote::list(const std::string& path) {
    const auto [outer, rest] = start_of(path);
    const Directory folder = check(outer->finddirat(rest).wait(), "list", path);
    std::vector<Entry> entries;
    while (const auto entry = check(folder.readdir().wait(), "list", path)) {
        check_interruption();
        const std::string& name = entry->name;
        if (!is_plain_name(name))
            throw Failure(EIO, "list", describe(path), "the server sent the name '" + name + "'");
        // One that cannot be reached, such as a referral, is reported and leaves the others be.
        attempt([&] {
            const auto attributes = entry->attributes ? entry->attributes : find(join(path, name));
            if (attributes) entries.push_back({name, *attributes});
        });
    }
    return entries;
}

std::string Remote::read_link(const std::string& path) {
    const auto [folder, rest] = start_of(path);
    for (std::vector<char> target(PATH_MAX);;) {
        const size_t length = check(folder->readlinkat(rest, target).wait(), "read", path);
        if (length < target.size()) return {target.data(), length};
        target.resize(length + 1);
    }
}

void Remote::check_writable(const std::string& path) {
    const auto [folder, rest] = start_of(path);
    check(folder->accessat(rest, W_OK).wait(), "write", path);
}

// The library would follow a link inside the mounted folder alone, so Servers has done that already.
std::unique_ptr<File> Remote::open(const std::string& path, Follow /*follow*/) {
    return std::make_unique<RemoteFile>(*this, path, O_RDONLY | O_NOFOLLOW, 0);
}

std::unique_ptr<File> Remote::open_to_write(const std::string& path) {
    return std::make_unique<RemoteFile>(*this, path, O_WRONLY | O_NOFOLLOW, 0);
}

// Only NFSv4.2 can show both the ACL and the user's attributes, and not every server of it does.
std::optional<Xattrs> Remote::xattrs(const std::string& path) {
    if (setting("vers") != "4.2") return std::nullopt;
    Xattrs found = visible_xattrs(path);
    if (!found.contains(nfs4_acl_name)) return std::nullopt;
    if (found.size() == 1 &&
        nfsrdma_getxattr(client_.native(), path.c_str(), any_user_xattr, nullptr, 0) != -ENODATA)
        return std::nullopt;
    return found;
}

Xattrs Remote::visible_xattrs(const std::string& path) {
    return read_xattrs(std::bind_front(nfsrdma_listxattr, client_.native(), path.c_str()),
                       std::bind_front(nfsrdma_getxattr, client_.native(), path.c_str()))
        .value_or(Xattrs{});
}

Xattrs Remote::user_xattrs(const std::string& path) {
    if (setting("vers") != "4.2") return {};
    return read_user_xattrs(std::bind_front(nfsrdma_listxattr, client_.native(), path.c_str()),
                            std::bind_front(nfsrdma_getxattr, client_.native(), path.c_str()),
                            describe(path));
}

std::optional<std::string> Remote::read_acl(const std::string& path, const char* name) {
    if ((setting("vers") == "3") == (std::string_view(name) == nfs4_acl_name)) return std::nullopt;
    return read_acl_through(std::bind_front(nfsrdma_getxattr, client_.native(), path.c_str(), name),
                            describe(path));
}

bool Remote::remove_xattr(const std::string& path, const std::string& name) {
    return nfsrdma_removexattr(client_.native(), path.c_str(), name.c_str()) == 0;
}

bool Remote::set_xattr(const std::string& path, const std::string& name, const std::string& value) {
    return nfsrdma_setxattr(client_.native(), path.c_str(), name.c_str(), value.data(), value.size(), 0) == 0;
}

std::unique_ptr<File> Remote::create(const std::string& path, uint32_t mode, Umask umask) {
    return std::make_unique<RemoteFile>(*this, path, O_WRONLY | O_CREAT | O_EXCL,
                                        umask == Umask::applied ? under_umask(mode) : mode);
}

void Remote::make_folder(const std::string& path, uint32_t mode) {
    make_folder_with(path, under_umask(mode));
}

void Remote::make_link(const std::string& path, const std::string& target) {
    const auto [folder, rest] = start_of(path);
    check(folder->symlinkat(target, rest).wait(), "create", path);
}

void Remote::make_special(const std::string& path, const Attributes& like) {
    const auto [folder, rest] = start_of(path);
    check(folder->mknodat(rest, under_umask(like.mode), like.rdev_major, like.rdev_minor).wait(), "create",
          path);
}

void Remote::make_hard_link(const std::string& path, const std::string& existing) {
    const Start old = start_of(existing);
    const auto [folder, rest] = start_of(path);
    check(old.folder->linkat(old.rest, *folder, rest).wait(), "create", path);
}

void Remote::rename(const std::string& from, const std::string& to) {
    const Start old = start_of(from);
    const auto [folder, rest] = start_of(to);
    check(old.folder->renameat(old.rest, *folder, rest).wait(), "create", to);
}

void Remote::unlink(const std::string& path) {
    const auto [folder, rest] = start_of(path);
    check(folder->unlinkat(rest).wait(), "remove", path);
}

bool Remote::set_owner(const std::string& path, uint32_t uid, uint32_t gid) {
    const auto [folder, rest] = start_of(path);
    return was_allowed(*this, folder->chownat(rest, uid, gid, AT_SYMLINK_NOFOLLOW).wait(), path);
}

void Remote::set_mode(const std::string& path, uint32_t mode) {
    const auto [folder, rest] = start_of(path);
    check(folder->chmodat(rest, mode).wait(), "set the mode of", path);
}

void Remote::set_times(const std::string& path, const Attributes& like) {
    const auto [folder, rest] = start_of(path);
    check(folder->utimensat(rest, like.atime, like.mtime, AT_SYMLINK_NOFOLLOW).wait(), "set the times of",
          path);
}

} // namespace nfsrdma::cli
