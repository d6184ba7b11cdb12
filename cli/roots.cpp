#include "cli/roots.hpp"

#include <unistd.h>

#include <algorithm>

namespace nfsrdma::cli {

void ignoring_absence(const std::function<void()>& removal) {
    try {
        removal();
    } catch (const Failure& failure) {
        if (failure.code != ENOENT) throw;
    }
}

void unlink_if_there(const Place& place) {
    ignoring_absence([&] { place.tree->unlink(place.path); });
}

void refuse_root(const Place& place) {
    throw Failure(EBUSY, "remove", place.describe(), "it is the root of an export or of a file system");
}

RootGuard::RootGuard(std::string url, std::string options, const Found& folder)
    : url_(std::move(url)), options_(std::move(options)) {
    const auto above = folder.above ? folder.above->find("/") : std::nullopt;
    if (!above) refuse_root(folder.place());
    fsid_ = above->fsid;
    learn_exports(Remote(url_, options_));
    check(folder.place(), *folder.attributes);
    // Above an export, NFSv4 shows read-only folders, which may be of the same file system.
    if (const Result<> writable = folder.above->client().access("/", W_OK).wait(); !writable)
        throw Failure(writable.error().code, "remove", folder.place().describe());
}

// A server need not list them, and the other signs of a root hold without. So a client that is not
// heard asks.
void RootGuard::learn_exports(const Remote& asker) {
    nfsrdma_set_log(asker.client().native(), nullptr, nullptr);
    try {
        for (const Export& each : asker.exports()) exports_.insert(each.path);
    } catch (const Failure&) {
        check_interruption();
    }
}

// A link on the way gives an export's root another path, though not another last name.
bool RootGuard::is_export(const std::string& path, const Attributes& attributes) const {
    return std::ranges::any_of(exports_, [&](const std::string& exported) {
        if (exported == path || last_name_of(exported) != last_name_of(path)) return exported == path;
        try {
            Remote other(url_, options_);
            other.mount(exported);
            const auto root = other.find("/");
            return root && root->fileid == attributes.fileid && exact(root->ctime) == exact(attributes.ctime);
        } catch (const Failure& failure) {
            if (!is_about_path(failure.code)) throw;
            return false;
        }
    });
}

void RootGuard::check(const Place& place, const Attributes& attributes) const {
    if (attributes.fsid != fsid_ || is_export(place.tree->absolute(place.path), attributes))
        refuse_root(place);
}

} // namespace nfsrdma::cli
