// Making, changing and following names.
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cstring>

#include "compat/libnfs/call.hpp"

using namespace nfsrdma::libnfs;

namespace {

// The slash demands a directory.
Job enter_folder(Call& call, std::string path) {
    path += '/';
    std::array<char, PATH_MAX> folder{};
    const int length =
        co_await call.must(TWINS(realpath), call.client(), path.c_str(), folder.data(), folder.size());
    if (length >= PATH_MAX) co_return call.refuse(ENAMETOOLONG, "the new working folder's path is too long");
    call.context.change_folder(folder.data());
    co_return 0;
}

template <auto function, auto twin>
Job give_new_name(Call& call, std::string path, const char* new_path) {
    if (const int status = check_path(call.context, new_path); status < 0) co_return status;
    const std::string name = call.context.absolute(new_path);
    co_await call.must(function, twin, call.client(), path.c_str(), name.c_str());
    co_return 0;
}

Job make_link(Call& call, std::string path, const char* target) {
    co_await call.must(TWINS(symlink), call.client(), target, path.c_str());
    co_return 0;
}

Job make_node(Call& call, std::string path, uint32_t mode, uint32_t device) {
    co_await call.must(TWINS(mknod), call.client(), path.c_str(), mode & (S_IFMT | 07777), major(device),
                       minor(device));
    co_return 0;
}

// `room` counts the final NUL.
Job read_link(Call& call, std::string path, int room) {
    std::array<char, PATH_MAX + 1> target{};
    const int length =
        co_await call.must(TWINS(readlink), call.client(), path.c_str(), target.data(), target.size());
    if (length >= room || length > PATH_MAX)
        co_return call.refuse(ENAMETOOLONG, "the link's target does not fit in the buffer");
    co_return Outcome(0, target.data());
}

} // namespace

void nfs_getcwd(nfs_context* nfs, const char** path) {
    if (path != nullptr) *path = nfs->folder.c_str();
}

int nfs_readlink(nfs_context* nfs, const char* path, char* target, int size) {
    const nfs_cb copy = [](int, nfs_context*, void* data, void* place) {
        std::memcpy(place, data, std::strlen(static_cast<char*>(data)) + 1);
    };
    return start_at(Caller{nfs, target != nullptr ? copy : nullptr, target, true}, read_link, path, size);
}

int nfs_readlink2(nfs_context* nfs, const char* path, char** target) {
    if (target == nullptr) return nfs_readlink(nfs, path, nullptr, 0);
    *target = nullptr;
    std::array<char, PATH_MAX + 1> text{};
    if (const int status = nfs_readlink(nfs, path, text.data(), text.size()); status < 0) return status;
    *target = strdup(text.data());
    return *target != nullptr ? 0 : nfs->fail(-ENOMEM, "out of memory");
}

// clang-format off
DEFINE_ASYNCHRONOUS(nfs_readlink, (const char* path), start_at, read_link, path, INT_MAX)
DEFINE_TWINS(nfs_chdir, (const char* path), start_at, enter_folder, path)
DEFINE_TWINS(nfs_mkdir, (const char* path), start_at, at_path<TWINS(mkdir), uint32_t>, path, 0755U)
DEFINE_TWINS(nfs_mkdir2, (const char* path, int mode),
             start_at, at_path<TWINS(mkdir), uint32_t>, path, static_cast<uint32_t>(mode & 07777))
DEFINE_TWINS(nfs_mknod, (const char* path, int mode, int device),
             start_at, make_node, path, static_cast<uint32_t>(mode), static_cast<uint32_t>(device))
DEFINE_TWINS(nfs_rmdir, (const char* path), start_at, at_path<TWINS(rmdir)>, path)
DEFINE_TWINS(nfs_unlink, (const char* path), start_at, at_path<TWINS(unlink)>, path)
DEFINE_TWINS(nfs_rename, (const char* path, const char* new_path),
             start_at, give_new_name<TWINS(rename)>, path, new_path)
DEFINE_TWINS(nfs_link, (const char* path, const char* new_path), start_at, give_new_name<TWINS(link)>, path, new_path)
DEFINE_TWINS(nfs_symlink, (const char* target, const char* path), start_at, make_link, path, target)
// clang-format on
