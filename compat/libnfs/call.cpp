#include "compat/libnfs/call.hpp"

#include <cstring>

namespace nfsrdma::libnfs {
namespace {

// By its spelling, as libnfs judges. libnfsrdma would stay at the top, and so reach some other file.
bool climbs_above_top(std::string_view path) {
    for (int depth = 0; !path.empty();) {
        const std::string_view name = path.substr(0, path.find('/'));
        path.remove_prefix(std::min(name.size() + 1, path.size()));
        if (name.empty() || name == ".") continue;
        depth += name == ".." ? -1 : 1;
        if (depth < 0) return true;
    }
    return false;
}

} // namespace

int Call::run(std::coroutine_handle<> coroutine) {
    int status = 0;
    early_status_ = &status;
    coroutine_ = coroutine;
    if (!blocks()) ++context.pending;
    context.transfers.submit_deferred();
    coroutine.resume();
    return status;
}

void Call::end(Outcome outcome) {
    if (blocks()) {
        *early_status_ = outcome.status;
        if (outcome.status >= 0) caller_.callback(outcome.status, &context, outcome.data, caller_.user_data);
    } else if (early_status_ != nullptr && outcome.status < 0) {
        // It never began, so its starter says so and no callback runs.
        *early_status_ = outcome.status;
        --context.pending;
    } else {
        context.deliver(caller_.callback, outcome.status, outcome.data, caller_.user_data);
    }
}

void Call::on_step(int64_t result, void* call) {
    Call& self = *static_cast<Call*>(call);
    self.result_ = self.context.check(result);
    self.result_ >= 0 || self.may_fail_ ? self.resume() : self.abandon();
}

void Call::abandon() {
    end(result_);
    const std::coroutine_handle<> coroutine = coroutine_;
    coroutine.destroy();
}

int check_caller(const Caller& caller) {
    if (caller.context == nullptr) return -EINVAL;
    if (caller.callback == nullptr) return caller.context->fail(-EINVAL, "a required argument is NULL");
    if (const int status = caller.blocks ? 0 : caller.context->check_serviced(); status < 0) return status;
    return caller.context->check_open();
}

int check_path(nfs_context& nfs, const char* path) {
    if (path == nullptr) return nfs.fail(-EINVAL, "the path is NULL");
    if (!nfs.is_mounted) return nfs.fail(-ENOTCONN, "the context has not mounted an export");
    // Going on as the former user would be a silent change of rights.
    if (nfs.settings.identity() != nfs.mounted_identity)
        return nfs.fail(-EOPNOTSUPP,
                        "the user and groups cannot change after the mount; use another context");
    if (std::strstr(path, "..") != nullptr && climbs_above_top(nfs.absolute(path)))
        return nfs.fail(-EXDEV, "the path has a .. that would leave the mounted folder");
    return 0;
}

int check_file(nfs_context& nfs, const nfsfh* file) {
    if (file == nullptr) return nfs.fail(-EBADF, "the file is NULL");
    if (&file->context != &nfs) return nfs.fail(-EBADF, "the file belongs to another context");
    return 0;
}

} // namespace nfsrdma::libnfs
