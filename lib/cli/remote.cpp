#include "lib/cli/remote.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>
#include <system_error>
#include <utility>

#include "lib/cli/output.hpp"

namespace nfsrdma::cli {
namespace {

constexpr std::chrono::milliseconds patience_after_signal{500};

// For the functions that write as snprintf(3) does.
std::string fetch_text(const std::function<int64_t(char*, size_t)>& write) {
    std::string text(255, '\0');
    for (;;) {
        const auto length = static_cast<size_t>(write(text.data(), text.size() + 1));
        const bool has_fitted = length <= text.size();
        text.resize(length);
        if (has_fitted) return text;
    }
}

int64_t check_plainly(int64_t result) {
    if (result < 0) throw Failure(static_cast<int>(-result), nfsrdma_error());
    return result;
}

// NFSv4 answers EINVAL for an owner that it cannot map.
bool is_refusal(int result) {
    return result == -EPERM || result == -EACCES || result == -EINVAL;
}

// Such a name would lead out of its folder.
bool is_plain_name(const std::string& name) {
    return !name.empty() && name != "." && name != ".." && name.find('/') == std::string::npos;
}

} // namespace

RemoteFile::RemoteFile(const Remote& remote, const std::string& path, int flags, uint32_t mode)
    : remote_(remote), path_(path) {
    check(nfsrdma_open(remote.client(), path.c_str(), flags, mode, &file_),
          (flags & O_CREAT) != 0 ? "create" : "open");
}

RemoteFile::~RemoteFile() {
    if (file_ == nullptr) return;
    const Deadline deadline(patience_for_tidying);
    nfsrdma_close(file_);
}

int64_t RemoteFile::check(int64_t result, const char* action) const {
    return remote_.check(result, action, path_);
}

size_t RemoteFile::read(std::span<char> buffer, uint64_t offset) {
    return static_cast<size_t>(check(nfsrdma_pread(file_, buffer.data(), buffer.size(), offset), "read"));
}

void RemoteFile::write(std::span<const char> data, uint64_t offset) {
    check(nfsrdma_pwrite(file_, data.data(), data.size(), offset), "write");
}

void RemoteFile::resize(uint64_t size) {
    check(nfsrdma_ftruncate(file_, size), "write");
}

bool RemoteFile::set_owner(uint32_t uid, uint32_t gid) {
    const int result = nfsrdma_fchown(file_, uid, gid);
    return !is_refusal(result) && check(result, "set the owner of") == 0;
}

void RemoteFile::set_mode(uint32_t mode) {
    check(nfsrdma_fchmod(file_, mode), "set the mode of");
}

void RemoteFile::set_times(const Attributes& like) {
    const std::array times{like.atime, like.mtime};
    check(nfsrdma_futimens(file_, times.data()), "set the times of");
}

void RemoteFile::sync_and_close() {
    check(nfsrdma_close(std::exchange(file_, nullptr)), "write");
}

Remote::Remote(const std::string& url, const std::string& options) {
    const int created = nfsrdma_create(url.c_str(), options.c_str(), &client_);
    if (created == -EINVAL || created == -ENOTSUP || created == -EPROTONOSUPPORT)
        throw UsageError(nfsrdma_error());
    check_plainly(created);
    host_ = setting("host");
    if (host_.find(':') != std::string::npos) host_ = "[" + host_ + "]";
    nfsrdma_set_log(client_, log, this);
    cancellation_.emplace(OnSignal::When::at_once, [this] { nfsrdma_cancel_all(client_); });
}

// Every file that was written has been closed, and has told of its own failures.
Remote::~Remote() {
    cancellation_.reset();
    const Deadline deadline(is_interrupted() ? patience_after_signal : patience_for_tidying);
    nfsrdma_disconnect(client_);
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
    check_plainly(nfsrdma_mount(client_, folder.c_str()));
    folder_ = folder;
    is_mounted_ = true;
}

std::string Remote::setting(const char* name) const {
    return fetch_text(
        [&](char* text, size_t size) { return check_plainly(nfsrdma_setting(client_, name, text, size)); });
}

std::string Remote::summary() const {
    return fetch_text(
        [&](char* text, size_t size) { return check_plainly(nfsrdma_describe(client_, text, size)); });
}

std::vector<Export> Remote::exports() const {
    nfsrdma_export* first = nullptr;
    check_plainly(nfsrdma_list_exports(client_, &first));
    const std::unique_ptr<nfsrdma_export, decltype(&nfsrdma_free_exports)> owned(first, nfsrdma_free_exports);
    std::vector<Export> all;
    for (const nfsrdma_export* each = first; each != nullptr; each = each->next) {
        all.push_back({each->path, {}});
        for (const char* const* client = each->clients; *client != nullptr; ++client)
            all.back().clients.emplace_back(*client);
    }
    return all;
}

nfsrdma_space Remote::space(const std::string& path) const {
    nfsrdma_space space{};
    check(nfsrdma_statfs(client_, path.c_str(), &space), "measure", path);
    return space;
}

void Remote::remove_folder(const std::string& path) const {
    check(nfsrdma_rmdir(client_, path.c_str()), "remove", path);
}

// The library's message starts with the path below the mount, which means nothing to the user.
int64_t Remote::check(int64_t result, const char* action, const std::string& path) const {
    if (result >= 0) return result;
    const auto code = static_cast<int>(-result);
    std::string_view cause = nfsrdma_error();
    if (cause.starts_with(path + ": ")) {
        cause.remove_prefix(path.size() + 2);
    } else if (cause.starts_with('/') && cause.ends_with(std::generic_category().message(code))) {
        cause = {};
    }
    throw Failure(code, action, describe(path), cause);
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
    void* memory = nullptr;
    check_plainly(nfsrdma_alloc(client_, size, &memory));
    return {static_cast<char*>(memory), give_back};
}

std::string Remote::describe(const std::string& path) const {
    return host_ + ":" + absolute(path);
}

std::string Remote::absolute(const std::string& path) const {
    return path == "/" ? folder_ : join(folder_, path.substr(1));
}

std::optional<Attributes> Remote::find(const std::string& path) {
    Attributes attributes{};
    const int result = nfsrdma_lstat(client_, path.c_str(), &attributes);
    if (result == -ENOENT) return std::nullopt;
    check(result, "reach", path);
    return attributes;
}

std::vector<Entry> Remote::list(const std::string& path) {
    nfsrdma_dir* folder = nullptr;
    check(nfsrdma_opendir(client_, path.c_str(), &folder), "list", path);
    const std::unique_ptr<nfsrdma_dir, decltype(&nfsrdma_closedir)> owned(folder, nfsrdma_closedir);
    std::vector<Entry> entries;
    for (const nfsrdma_dirent* entry = nullptr; check(nfsrdma_readdir(folder, &entry), "list", path) > 0;) {
        check_interruption();
        const std::string name = entry->name;
        if (!is_plain_name(name))
            throw Failure(EIO, "list", describe(path), "the server sent the name '" + name + "'");
        // One that cannot be reached, such as a referral, is reported and leaves the others be.
        attempt([&] {
            const auto attributes =
                entry->attributes != nullptr ? *entry->attributes : find(join(path, name));
            if (attributes) entries.push_back({name, *attributes});
        });
    }
    return entries;
}

std::string Remote::read_link(const std::string& path) {
    return fetch_text([&](char* text, size_t size) {
        return check(nfsrdma_readlink(client_, path.c_str(), text, size), "read", path);
    });
}

void Remote::check_writable(const std::string& path) {
    check(nfsrdma_access(client_, path.c_str(), W_OK), "write", path);
}

// The library would follow a link inside the mounted folder alone, so Servers has done that already.
std::unique_ptr<File> Remote::open(const std::string& path, Follow /*follow*/) {
    return std::make_unique<RemoteFile>(*this, path, O_RDONLY | O_NOFOLLOW, 0);
}

std::unique_ptr<File> Remote::create(const std::string& path, uint32_t mode) {
    return std::make_unique<RemoteFile>(*this, path, O_WRONLY | O_CREAT | O_EXCL, mode);
}

void Remote::make_folder(const std::string& path, uint32_t mode) {
    check(nfsrdma_mkdir(client_, path.c_str(), mode), "create", path);
}

void Remote::make_link(const std::string& path, const std::string& target) {
    check(nfsrdma_symlink(client_, target.c_str(), path.c_str()), "create", path);
}

void Remote::make_special(const std::string& path, const Attributes& like) {
    check(nfsrdma_mknod(client_, path.c_str(), like.mode, like.rdev_major, like.rdev_minor), "create", path);
}

void Remote::rename(const std::string& from, const std::string& to) {
    check(nfsrdma_rename(client_, from.c_str(), to.c_str()), "create", to);
}

void Remote::unlink(const std::string& path) {
    check(nfsrdma_unlink(client_, path.c_str()), "remove", path);
}

bool Remote::set_owner(const std::string& path, uint32_t uid, uint32_t gid) {
    const int result = nfsrdma_lchown(client_, path.c_str(), uid, gid);
    return !is_refusal(result) && check(result, "set the owner of", path) == 0;
}

void Remote::set_mode(const std::string& path, uint32_t mode) {
    check(nfsrdma_chmod(client_, path.c_str(), mode), "set the mode of", path);
}

void Remote::set_times(const std::string& path, const Attributes& like) {
    const std::array times{like.atime, like.mtime};
    check(nfsrdma_lutimens(client_, path.c_str(), times.data()), "set the times of", path);
}

} // namespace nfsrdma::cli
