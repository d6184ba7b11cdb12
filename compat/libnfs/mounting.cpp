// Mounting and unmounting.
#include "compat/libnfs/call.hpp"

using namespace nfsrdma::libnfs;

namespace {

Job mount(Call& call, const char* server, const char* path) {
    nfs_context& nfs = call.context;
    if (nfs.is_mounted) co_return call.refuse(EISCONN, "the context has mounted an export already");
    if (path == nullptr) co_return call.refuse(EINVAL, "the export's path is NULL");
    // The arguments may be what nfs_get_server() and nfs_get_export() gave.
    const std::string host = server != nullptr ? server : "";
    const std::string exported = path;
    const std::string rooted = exported.starts_with('/') ? exported : "/" + exported;
    if (const int status = nfs.prepare_client(host.c_str(), call.blocks()); status < 0) co_return status;
    nfs.server = host;
    nfs.exported = exported;
    nfs.mounted_identity = nfs.settings.identity();
    co_await call.must(TWINS(mount), nfs.client, rooted.c_str());
    nfs.client_url.clear();
    nfs.change_folder("/");
    nfs.is_mounted = true;
    co_return 0;
}

// The connection stays until the context ends: with libnfs, programs may close files after this.
Job unmount(Call& call) {
    if (!call.context.is_mounted) co_return call.refuse(ENOTCONN, "the context has not mounted an export");
    const std::vector<std::shared_ptr<nfsfh>> files = call.context.open_files.all();
    for (const std::shared_ptr<nfsfh>& file : files) {
        Turn turn(call, *file);
        co_await turn.wait();
        if (file->handle != nullptr) co_await call.must(TWINS(fsync), file->handle);
    }
    call.context.is_mounted = false;
    co_return 0;
}

} // namespace

DEFINE_TWINS(nfs_mount, (const char* server, const char* path), start, mount, server, path)

int nfs_umount(nfs_context* nfs) {
    return start(blocking(nfs), unmount);
}

int nfs_umount_async(nfs_context* nfs, nfs_cb callback, void* user_data) {
    return start(asynchronous(nfs, callback, user_data), unmount);
}
