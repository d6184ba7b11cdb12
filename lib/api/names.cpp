// The C API's functions that make, move and remove names, and that list them.
#include "lib/api/operation.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

Action make_directory(nfsrdma_client& client, std::string path, uint32_t mode) {
    const NewNode node{FileType::directory, new_mode_from(mode), {}, {}};
    co_return co_await client.pathnames->make_node(path, node);
}

Action make_special(nfsrdma_client& client, std::string path, uint32_t mode, Device device) {
    const NewNode node{file_type_of(mode).value_or(FileType::regular), new_mode_from(mode), device, {}};
    if (node.type == FileType::regular || node.type == FileType::directory || node.type == FileType::symlink)
        co_return Error(Layer::usage, EINVAL, "the mode must name a device, a FIFO or a socket");
    co_return co_await client.pathnames->make_node(path, node);
}

Action make_symlink(nfsrdma_client& client, std::string path, std::string target) {
    const NewNode node{FileType::symlink, 0777, {}, std::move(target)};
    if (node.link_target.empty()) co_return Error(Layer::usage, ENOENT);
    co_return co_await client.pathnames->make_node(path, node);
}

Job read_symlink(nfsrdma_client& client, std::string path, char* target, size_t size) {
    CO_ASSIGN(const vfs::InodeRef inode, co_await client.pathnames->find(path, Follow::not_last_link));
    if (inode->attributes().type != FileType::symlink)
        co_return Error(Layer::usage, EINVAL, "not a symbolic link");
    CO_ASSIGN(const std::string text, co_await vfs::read_link(*inode, client.pathnames->caller()));
    co_return copy_text(text, target, size);
}

Job find_real_path(nfsrdma_client& client, std::string path, char* resolved, size_t size) {
    CO_ASSIGN(const std::string text, co_await client.pathnames->real_path(path));
    co_return copy_text(text, resolved, size);
}

Action make_link(nfsrdma_client& client, std::string existing_path, std::string new_path) {
    co_return co_await client.pathnames->link(existing_path, new_path);
}

Action move_name(nfsrdma_client& client, std::string old_path, std::string new_path) {
    co_return co_await client.pathnames->rename(old_path, new_path);
}

Action remove_name(nfsrdma_client& client, std::string path, bool is_directory) {
    co_return co_await client.pathnames->remove(path, is_directory);
}

io::Task<void> next_page(nfsrdma_dir& dir) {
    const uint64_t cookie = dir.page.empty() ? 0 : dir.page.back().cookie;
    CO_ASSIGN(const auto entries, co_await dir.directory.entries_after(cookie, true));
    if (entries.empty()) co_return {};
    dir.page.assign(entries.begin(), entries.end());
    dir.next = 0;
    co_return {};
}

Job open_directory(nfsrdma_client& client, std::string path, nfsrdma_dir*& dir) {
    dir = nullptr;
    CO_ASSIGN(const vfs::InodeRef inode, co_await client.pathnames->find(path));
    if (inode->attributes().type != FileType::directory) co_return Error(Layer::usage, ENOTDIR);
    auto opened = std::make_unique<nfsrdma_dir>(client, vfs::Directory(inode, client.pathnames->credential));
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

DEFINE_TWINS(int, nfsrdma_mkdir, (nfsrdma_client* client, const char* path, uint32_t mode), make_directory,
             client, path, mode)
DEFINE_TWINS(int, nfsrdma_mknod,
             (nfsrdma_client* client, const char* path, uint32_t mode, uint32_t rdev_major,
              uint32_t rdev_minor),
             make_special, client, path, mode, Device{rdev_major, rdev_minor})
DEFINE_TWINS(int, nfsrdma_symlink, (nfsrdma_client* client, const char* target, const char* path),
             make_symlink, client, path, target)
DEFINE_TWINS(int, nfsrdma_readlink, (nfsrdma_client* client, const char* path, char* target, size_t size),
             read_symlink, client, path, target, size)
DEFINE_TWINS(int, nfsrdma_realpath, (nfsrdma_client* client, const char* path, char* resolved, size_t size),
             find_real_path, client, path, resolved, size)
DEFINE_TWINS(int, nfsrdma_link, (nfsrdma_client* client, const char* existing_path, const char* new_path),
             make_link, client, existing_path, new_path)
DEFINE_TWINS(int, nfsrdma_rename, (nfsrdma_client* client, const char* old_path, const char* new_path),
             move_name, client, old_path, new_path)
DEFINE_TWINS(int, nfsrdma_unlink, (nfsrdma_client* client, const char* path), remove_name, client, path,
             false)
DEFINE_TWINS(int, nfsrdma_rmdir, (nfsrdma_client* client, const char* path), remove_name, client, path, true)
DEFINE_TWINS(int, nfsrdma_opendir, (nfsrdma_client* client, const char* path, nfsrdma_dir** dir),
             open_directory, client, path, dir)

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
