// The C API's functions that make, move and remove names, and that list them.
#include "lib/api/operation.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

const std::optional<SillyRenames::Victim> unknown_victim;

io::Task<Parent> parent_to_change(nfsrdma_client& client, std::string_view path, int if_no_name) {
    CO_TRY(client.files().check_writable());
    const Caller caller = client.caller();
    co_return co_await resolve_parent(client.root(), caller, path, if_no_name);
}

// A trailing slash demands a directory, and no link to one.
io::Task<void> check_is_directory(nfsrdma_client& client, const Parent& parent) {
    const Caller caller = client.caller();
    CO_ASSIGN(const Entry entry, co_await client.backend().lookup(caller, parent.directory, parent.name));
    if (entry.attributes.type != FileType::directory) co_return Error(Layer::usage, ENOTDIR);
    co_return {};
}

// For a new name of anything but a directory.
io::Task<Parent> parent_of_new_file(nfsrdma_client& client, std::string_view path) {
    CO_ASSIGN(const Parent parent, co_await parent_to_change(client, path, EEXIST));
    if (!path.ends_with('/')) co_return parent;
    const Caller caller = client.caller();
    CO_TRY(co_await client.backend().lookup(caller, parent.directory, parent.name));
    co_return Error(Layer::usage, EEXIST);
}

Job make(nfsrdma_client& client, std::string_view path, const NewNode& node) {
    auto finding = node.type == FileType::directory ? parent_to_change(client, path, EEXIST)
                                                    : parent_of_new_file(client, path);
    CO_ASSIGN(const Parent parent, co_await finding);
    const Caller caller = client.caller();
    CO_TRY(co_await client.backend().make_node(caller, parent.directory, parent.name, node));
    co_return 0;
}

Job make_directory(nfsrdma_client& client, std::string path, uint32_t mode) {
    const NewNode node{FileType::directory, mode & 07777, {}, {}};
    co_return co_await make(client, path, node);
}

Job make_special(nfsrdma_client& client, std::string path, uint32_t mode, Device device) {
    const NewNode node{file_type_of(mode).value_or(FileType::regular), mode & 07777, device, {}};
    if (node.type == FileType::regular || node.type == FileType::directory || node.type == FileType::symlink)
        co_return Error(Layer::usage, EINVAL, "the mode must name a device, a FIFO or a socket");
    co_return co_await make(client, path, node);
}

Job make_symlink(nfsrdma_client& client, std::string path, std::string target) {
    const NewNode node{FileType::symlink, 0777, {}, std::move(target)};
    if (node.link_target.empty()) co_return Error(Layer::usage, ENOENT);
    co_return co_await make(client, path, node);
}

Job read_symlink(nfsrdma_client& client, std::string path, char* target, size_t size) {
    CO_ASSIGN(const Entry entry, co_await find(client, path, Follow::not_last_link));
    if (entry.attributes.type != FileType::symlink)
        co_return Error(Layer::usage, EINVAL, "not a symbolic link");
    const Caller caller = client.caller();
    CO_ASSIGN(const std::string text, co_await client.backend().read_link(caller, entry.handle));
    co_return copy_text(text, target, size);
}

// The first path is the subject of every error, so one that is the second's fault names that too.
io::Task<Parent> blaming(std::string_view path, io::Task<Parent> finding) {
    Result<Parent> parent = co_await finding;
    if (!parent) co_return parent.error().prefixed("to " + std::string(path));
    co_return parent;
}

Job make_link(nfsrdma_client& client, std::string existing_path, std::string new_path) {
    CO_ASSIGN(const Entry entry, co_await find(client, existing_path, Follow::not_last_link));
    auto finding = blaming(new_path, parent_of_new_file(client, new_path));
    CO_ASSIGN(const Parent parent, co_await finding);
    const Caller caller = client.caller();
    CO_TRY(co_await client.files().flush(entry.handle));
    CO_TRY(co_await client.backend().link(caller, entry.handle, parent.directory, parent.name));
    co_return 0;
}

Job move_name(nfsrdma_client& client, std::string old_path, std::string new_path) {
    CO_ASSIGN(const Parent from, co_await parent_to_change(client, old_path, EBUSY));
    auto finding = blaming(new_path, parent_to_change(client, new_path, EBUSY));
    CO_ASSIGN(const Parent to, co_await finding);
    if (old_path.ends_with('/') || new_path.ends_with('/')) CO_TRY(co_await check_is_directory(client, from));
    const Caller caller = client.caller();
    FileSystem& files = client.files();
    CO_TRY(co_await files.flush(caller, from.directory, from.name));
    CO_ASSIGN(const auto guards,
              co_await files.name_locks().to_rename(from.directory, from.name, to.directory, to.name));
    CO_TRY(co_await files.silly_renames().rename(client.mount->credential(), from.directory, from.name,
                                                 to.directory, to.name, unknown_victim));
    co_return 0;
}

Job remove_name(nfsrdma_client& client, std::string path, bool is_directory) {
    CO_ASSIGN(const Parent parent, co_await parent_to_change(client, path, is_directory ? EINVAL : EISDIR));
    if (!is_directory && path.ends_with('/')) CO_TRY(co_await check_is_directory(client, parent));
    const Caller caller = client.caller();
    SillyRenames& renames = client.files().silly_renames();
    if (is_directory) CO_TRY(co_await renames.await_deletions());
    CO_ASSIGN(const auto guard,
              co_await client.files().name_locks().to_change(parent.directory, parent.name));
    auto removing = is_directory ? client.backend().remove(caller, parent.directory, parent.name, true)
                                 : renames.remove(client.mount->credential(), parent.directory, parent.name,
                                                  unknown_victim);
    CO_TRY(co_await removing);
    co_return 0;
}

io::Task<void> next_page(nfsrdma_dir& dir) {
    const uint64_t cookie = dir.page.empty() ? 0 : dir.page.back().cookie;
    CO_ASSIGN(const auto entries, co_await dir.directory.entries_after(cookie, true));
    if (entries.empty()) co_return {};
    dir.page.assign(entries.begin(), entries.end());
    dir.next = 0;
    for (DirectoryEntry& entry : dir.page) {
        if (entry.details)
            dir.client.files().reconcile(entry.details->handle, entry.details->attributes,
                                         dir.directory.asked());
    }
    co_return {};
}

Job open_directory(nfsrdma_client& client, std::string path, nfsrdma_dir*& dir) {
    dir = nullptr;
    CO_ASSIGN(const Entry entry, co_await find(client, path));
    if (entry.attributes.type != FileType::directory) co_return Error(Layer::usage, ENOTDIR);
    auto opened = std::make_unique<nfsrdma_dir>(
        client, Directory(client.files(), client.mount->credential(), entry.handle));
    CO_TRY(co_await next_page(*opened));
    dir = opened.release();
    client.open_directories.push_back(*dir);
    co_return 0;
}

// False if the page is used up.
bool take_entry(nfsrdma_dir& dir, const nfsrdma_dirent*& entry) {
    if (dir.next == dir.page.size()) return false;
    const DirectoryEntry& found = dir.page[dir.next++];
    if (found.details) dir.attributes = to_public(found.details->attributes);
    dir.entry = {found.name.c_str(), found.fileid, found.details ? &dir.attributes : nullptr};
    entry = &dir.entry;
    return true;
}

Error busy() {
    return {Layer::usage, EBUSY, "a read of the directory is in progress"};
}

// Taken on the caller's thread, so that a second call is refused even before the first has started.
class DirectoryTurn {
public:
    explicit DirectoryTurn(nfsrdma_dir* dir) : dir_(dir->is_busy.exchange(true) ? nullptr : dir) {}
    explicit operator bool() const { return dir_ != nullptr; }

private:
    struct Release {
        void operator()(nfsrdma_dir* dir) const { dir->is_busy = false; }
    };
    std::unique_ptr<nfsrdma_dir, Release> dir_;
};

Job read_directory(nfsrdma_dir& dir, DirectoryTurn turn, const nfsrdma_dirent*& entry) {
    if (!turn) co_return busy();
    if (dir.next == dir.page.size()) CO_TRY(co_await next_page(dir));
    co_return take_entry(dir, entry) ? 1U : 0U;
}

} // namespace

int nfsrdma_mkdir(nfsrdma_client* client, const char* path, uint32_t mode) {
    return block(make_directory, client, path, mode);
}

int nfsrdma_mkdir_async(nfsrdma_client* client, const char* path, uint32_t mode, nfsrdma_callback callback,
                        void* user_data) {
    return submit({callback, user_data}, make_directory, client, path, mode);
}

int nfsrdma_mknod(nfsrdma_client* client, const char* path, uint32_t mode, uint32_t rdev_major,
                  uint32_t rdev_minor) {
    return block(make_special, client, path, mode, Device{rdev_major, rdev_minor});
}

int nfsrdma_mknod_async(nfsrdma_client* client, const char* path, uint32_t mode, uint32_t rdev_major,
                        uint32_t rdev_minor, nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, make_special, client, path, mode, Device{rdev_major, rdev_minor});
}

int nfsrdma_symlink(nfsrdma_client* client, const char* target, const char* path) {
    return block(make_symlink, client, path, target);
}

int nfsrdma_symlink_async(nfsrdma_client* client, const char* target, const char* path,
                          nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, make_symlink, client, path, target);
}

int nfsrdma_readlink(nfsrdma_client* client, const char* path, char* target, size_t size) {
    return block(read_symlink, client, path, target, size);
}

int nfsrdma_readlink_async(nfsrdma_client* client, const char* path, char* target, size_t size,
                           nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, read_symlink, client, path, target, size);
}

int nfsrdma_link(nfsrdma_client* client, const char* existing_path, const char* new_path) {
    return block(make_link, client, existing_path, new_path);
}

int nfsrdma_link_async(nfsrdma_client* client, const char* existing_path, const char* new_path,
                       nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, make_link, client, existing_path, new_path);
}

int nfsrdma_rename(nfsrdma_client* client, const char* old_path, const char* new_path) {
    return block(move_name, client, old_path, new_path);
}

int nfsrdma_rename_async(nfsrdma_client* client, const char* old_path, const char* new_path,
                         nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, move_name, client, old_path, new_path);
}

int nfsrdma_unlink(nfsrdma_client* client, const char* path) {
    return block(remove_name, client, path, false);
}

int nfsrdma_unlink_async(nfsrdma_client* client, const char* path, nfsrdma_callback callback,
                         void* user_data) {
    return submit({callback, user_data}, remove_name, client, path, false);
}

int nfsrdma_rmdir(nfsrdma_client* client, const char* path) {
    return block(remove_name, client, path, true);
}

int nfsrdma_rmdir_async(nfsrdma_client* client, const char* path, nfsrdma_callback callback,
                        void* user_data) {
    return submit({callback, user_data}, remove_name, client, path, true);
}

int nfsrdma_opendir(nfsrdma_client* client, const char* path, nfsrdma_dir** dir) {
    return block(open_directory, client, path, dir);
}

int nfsrdma_opendir_async(nfsrdma_client* client, const char* path, nfsrdma_dir** dir,
                          nfsrdma_callback callback, void* user_data) {
    return submit({callback, user_data}, open_directory, client, path, dir);
}

int nfsrdma_readdir(nfsrdma_dir* dir, const nfsrdma_dirent** entry) {
    if (dir != nullptr && entry != nullptr && !dir->is_busy && take_entry(*dir, *entry)) return 1;
    return block(read_directory, dir, dir, entry);
}

int nfsrdma_readdir_async(nfsrdma_dir* dir, const nfsrdma_dirent** entry, nfsrdma_callback callback,
                          void* user_data) {
    return submit({callback, user_data}, read_directory, dir, dir, entry);
}

int nfsrdma_closedir(nfsrdma_dir* dir) {
    return on_loop(client_of(dir), {}, [dir]() -> Result<uint64_t> {
        if (dir->is_busy) return busy();
        delete dir;
        return 0;
    });
}
