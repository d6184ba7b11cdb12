#include "cli/remote.hpp"

#include <fcntl.h>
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
    : remote_(remote),
      path_(path),
      file_(remote.check(remote.client().open(path, flags, mode).wait(),
                         (flags & O_CREAT) != 0 ? "create" : "open", path)) {}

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

bool RemoteFile::set_owner(uint32_t uid, uint32_t gid) {
    return was_allowed(remote_, file_.fchown(uid, gid).wait(), path_);
}

void RemoteFile::set_mode(uint32_t mode) {
    remote_.check(file_.fchmod(mode).wait(), "set the mode of", path_);
}

void RemoteFile::set_times(const Attributes& like) {
    remote_.check(file_.futimens(like.atime, like.mtime).wait(), "set the times of", path_);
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
    check(client_.mkdir(path, mode).wait(), "create", path);
}

void Remote::remove_folder(const std::string& path) const {
    check(client_.rmdir(path).wait(), "remove", path);
}

// The library's message starts with the path below the mount, which means nothing to the user.
Failure Remote::failure(const Error& error, const char* action, const std::string& path) const {
    std::string_view cause = error.message;
    if (cause.starts_with(path + ": ")) {
        cause.remove_prefix(path.size() + 2);
    } else if (cause.starts_with('/') && cause.ends_with(std::generic_category().message(error.code))) {
        cause = {};
    }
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
    const Result<Attributes> attributes = client_.lstat(path).wait();
    if (!attributes && attributes.error().code == ENOENT) return std::nullopt;
    return check(attributes, "reach", path);
}

std::vector<Entry> Remote::list(const std::string& path) {
    const Directory folder = check(client_.opendir(path).wait(), "list", path);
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
    for (std::vector<char> target(PATH_MAX);;) {
        const size_t length = check(client_.readlink(path, target).wait(), "read", path);
        if (length < target.size()) return {target.data(), length};
        target.resize(length + 1);
    }
}

void Remote::check_writable(const std::string& path) {
    check(client_.access(path, W_OK).wait(), "write", path);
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

std::unique_ptr<File> Remote::create(const std::string& path, uint32_t mode) {
    return std::make_unique<RemoteFile>(*this, path, O_WRONLY | O_CREAT | O_EXCL, under_umask(mode));
}

void Remote::make_folder(const std::string& path, uint32_t mode) {
    make_folder_with(path, under_umask(mode));
}

void Remote::make_link(const std::string& path, const std::string& target) {
    check(client_.symlink(target, path).wait(), "create", path);
}

void Remote::make_special(const std::string& path, const Attributes& like) {
    check(client_.mknod(path, under_umask(like.mode), like.rdev_major, like.rdev_minor).wait(), "create",
          path);
}

void Remote::rename(const std::string& from, const std::string& to) {
    check(client_.rename(from, to).wait(), "create", to);
}

void Remote::unlink(const std::string& path) {
    check(client_.unlink(path).wait(), "remove", path);
}

bool Remote::set_owner(const std::string& path, uint32_t uid, uint32_t gid) {
    return was_allowed(*this, client_.lchown(path, uid, gid).wait(), path);
}

void Remote::set_mode(const std::string& path, uint32_t mode) {
    check(client_.chmod(path, mode).wait(), "set the mode of", path);
}

void Remote::set_times(const std::string& path, const Attributes& like) {
    check(client_.lutimens(path, like.atime, like.mtime).wait(), "set the times of", path);
}

} // namespace nfsrdma::cli
