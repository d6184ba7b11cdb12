// The C API's functions that make, move and remove names.
#include <fcntl.h>

#include "lib/api/operation.hpp"

using namespace nfsrdma;
using namespace nfsrdma::api;

namespace {

Action make_node(nfsrdma_client& client, Start start, std::string path, NewNode node) {
    CO_ASSIGN(vfs::Pathnames paths, start.in(client));
    co_return co_await paths.make_node(path, node);
}

Action make_directory(nfsrdma_client& client, Start start, std::string path, uint32_t mode) {
    return make_node(client, start, std::move(path), {FileType::directory, new_mode_from(mode), {}, {}});
}

Action make_special(nfsrdma_client& client, Start start, std::string path, uint32_t mode, Device device) {
    const NewNode node{file_type_of(mode).value_or(FileType::regular), new_mode_from(mode), device, {}};
    if (node.type == FileType::regular || node.type == FileType::directory || node.type == FileType::symlink)
        co_return Error(Layer::usage, EINVAL, "the mode must name a device, a FIFO or a socket");
    auto making = make_node(client, start, path, node);
    co_return co_await making;
}

Action make_symlink(nfsrdma_client& client, Start start, std::string path, std::string target) {
    const NewNode node{FileType::symlink, 0777, {}, std::move(target)};
    if (node.link_target.empty()) co_return Error(Layer::usage, ENOENT);
    auto making = make_node(client, start, path, node);
    co_return co_await making;
}

Job read_symlink(nfsrdma_client& client, Start start, std::string path, char* target, size_t size) {
    CO_ASSIGN(vfs::Pathnames paths, start.in(client));
    CO_ASSIGN(const vfs::InodeRef inode, co_await paths.find(path, Follow::not_last_link));
    if (inode->attributes().type != FileType::symlink)
        co_return Error(Layer::usage, EINVAL, "not a symbolic link");
    CO_ASSIGN(const std::string text, co_await vfs::read_link(*inode, paths.caller()));
    co_return copy_text(text, target, size);
}

Job find_real_path(nfsrdma_client& client, std::string path, char* resolved, size_t size) {
    CO_ASSIGN(const std::string text, co_await client.pathnames->real_path(path));
    co_return copy_text(text, resolved, size);
}

Action make_link(nfsrdma_client& client, Start start, std::string existing_path, Start new_start,
                 std::string new_path) {
    CO_ASSIGN(vfs::Pathnames paths, start.in(client));
    CO_ASSIGN(vfs::Pathnames new_paths, new_start.in(client));
    co_return co_await paths.link(existing_path, new_paths, new_path);
}

Action move_name(nfsrdma_client& client, Start start, std::string old_path, Start new_start,
                 std::string new_path) {
    CO_ASSIGN(vfs::Pathnames paths, start.in(client));
    CO_ASSIGN(vfs::Pathnames new_paths, new_start.in(client));
    co_return co_await paths.rename(old_path, new_paths, new_path);
}

Action remove_name(nfsrdma_client& client, Start start, std::string path, int flags) {
    CO_TRY(check_at_flags(flags, AT_REMOVEDIR));
    CO_ASSIGN(vfs::Pathnames paths, start.in(client));
    co_return co_await paths.remove(path, flags != 0);
}

// Null unless both are there.
nfsrdma_client* client_of_both(nfsrdma_dir* first, const nfsrdma_dir* second) {
    return second != nullptr ? client_of(first) : nullptr;
}

} // namespace

DEFINE_TWINS(int, nfsrdma_mkdir, (nfsrdma_client* client, const char* path, uint32_t mode), make_directory,
             client, nullptr, path, mode)
DEFINE_TWINS(int, nfsrdma_mkdirat, (nfsrdma_dir * dir, const char* path, uint32_t mode), make_directory,
             client_of(dir), dir, path, mode)
DEFINE_TWINS(int, nfsrdma_mknod,
             (nfsrdma_client* client, const char* path, uint32_t mode, uint32_t rdev_major,
              uint32_t rdev_minor),
             make_special, client, nullptr, path, mode, Device{rdev_major, rdev_minor})
DEFINE_TWINS(int, nfsrdma_mknodat,
             (nfsrdma_dir * dir, const char* path, uint32_t mode, uint32_t rdev_major, uint32_t rdev_minor),
             make_special, client_of(dir), dir, path, mode, Device{rdev_major, rdev_minor})
DEFINE_TWINS(int, nfsrdma_symlink, (nfsrdma_client* client, const char* target, const char* path),
             make_symlink, client, nullptr, path, target)
DEFINE_TWINS(int, nfsrdma_symlinkat, (nfsrdma_dir * dir, const char* target, const char* path), make_symlink,
             client_of(dir), dir, path, target)
DEFINE_TWINS(int, nfsrdma_readlink, (nfsrdma_client* client, const char* path, char* target, size_t size),
             read_symlink, client, nullptr, path, target, size)
DEFINE_TWINS(int, nfsrdma_readlinkat, (nfsrdma_dir * dir, const char* path, char* target, size_t size),
             read_symlink, client_of(dir), dir, path, target, size)
DEFINE_TWINS(int, nfsrdma_realpath, (nfsrdma_client* client, const char* path, char* resolved, size_t size),
             find_real_path, client, path, resolved, size)
DEFINE_TWINS(int, nfsrdma_link, (nfsrdma_client* client, const char* existing_path, const char* new_path),
             make_link, client, nullptr, existing_path, nullptr, new_path)
DEFINE_TWINS(int, nfsrdma_linkat,
             (nfsrdma_dir * dir, const char* existing_path, nfsrdma_dir* new_dir, const char* new_path),
             make_link, client_of_both(dir, new_dir), dir, existing_path, new_dir, new_path)
DEFINE_TWINS(int, nfsrdma_rename, (nfsrdma_client* client, const char* old_path, const char* new_path),
             move_name, client, nullptr, old_path, nullptr, new_path)
DEFINE_TWINS(int, nfsrdma_renameat,
             (nfsrdma_dir * dir, const char* old_path, nfsrdma_dir* new_dir, const char* new_path), move_name,
             client_of_both(dir, new_dir), dir, old_path, new_dir, new_path)
DEFINE_TWINS(int, nfsrdma_unlink, (nfsrdma_client* client, const char* path), remove_name, client, nullptr,
             path, 0)
DEFINE_TWINS(int, nfsrdma_rmdir, (nfsrdma_client* client, const char* path), remove_name, client, nullptr,
             path, AT_REMOVEDIR)
DEFINE_TWINS(int, nfsrdma_unlinkat, (nfsrdma_dir * dir, const char* path, int flags), remove_name,
             client_of(dir), dir, path, flags)
