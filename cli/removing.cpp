// rm: removes files and trees, but never an export.
#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>

#include "cli/commands.hpp"
#include "cli/servers.hpp"
#include "cli/workers.hpp"

namespace nfsrdma::cli {
namespace {

constexpr const char* is_a_root = "it is the root of an export or of a file system";

// Someone else got there first, or a call ran twice across a server's restart.
void ignoring_absence(const std::function<void()>& removal) {
    try {
        removal();
    } catch (const Failure& failure) {
        if (failure.code != ENOENT) throw;
    }
}

// Removes one folder and all that it holds.
class TreeRemoval {
public:
    TreeRemoval(Servers& servers, const Address& address, const Found& found, unsigned jobs)
        : url_(address.url), options_(servers.options()), workers_(jobs) {
        const std::string path = found.path_on_server();
        const std::string name = "/" + last_name_of(path);
        const auto above = found.above ? found.above->find("/") : std::nullopt;
        if (!above) throw Failure(EBUSY, "remove", found.place().describe(), is_a_root);
        fsid_ = above->fsid;
        learn_exports(Remote(url_, options_));
        refuse_root(found.place(), *found.attributes);
        // Above an export, NFSv4 shows read-only folders, which may be of the same file system.
        if (const Result<> writable = found.above->client().access("/", W_OK).wait(); !writable)
            throw Failure(writable.error().code, "remove", found.place().describe());
        // No path can leave a mount, even if a folder in it turns into a link meanwhile.
        remote_ = servers.mount(address, path);
        const auto mounted = remote_->find("/");
        const auto named = found.above->find(name);
        if (!mounted || !named || !S_ISDIR(named->mode) || mounted->fileid != named->fileid)
            throw Failure(ESTALE, "remove", found.place().describe(), "it has just been replaced");
        empty("/",
              std::make_shared<Afterwards>(nullptr, [found, name] { found.above->remove_folder(name); }));
    }

private:
    // A server need not list them, and the other signs of a root hold without. So a client that is not
    // heard asks.
    void learn_exports(const Remote& asker) {
        nfsrdma_set_log(asker.client().native(), nullptr, nullptr);
        try {
            for (const Export& each : asker.exports()) exports_.insert(each.path);
        } catch (const Failure&) {
            check_interruption();
        }
    }

    // A link on the way gives an export's root another path, though not another last name.
    bool is_export(const std::string& path, const Attributes& attributes) const {
        return std::ranges::any_of(exports_, [&](const std::string& exported) {
            if (exported == path || last_name_of(exported) != last_name_of(path)) return exported == path;
            try {
                Remote other(url_, options_);
                other.mount(exported);
                const auto root = other.find("/");
                return root && root->fileid == attributes.fileid &&
                       root->ctime.seconds == attributes.ctime.seconds &&
                       root->ctime.nanoseconds == attributes.ctime.nanoseconds;
            } catch (const Failure& failure) {
                if (!is_about_path(failure.code)) throw;
                return false;
            }
        });
    }

    void refuse_root(const Place& place, const Attributes& attributes) const {
        if (attributes.fsid != fsid_ || is_export(place.tree->absolute(place.path), attributes))
            throw Failure(EBUSY, "remove", place.describe(), is_a_root);
    }

    void empty(const std::string& folder, const std::shared_ptr<Afterwards>& removal) {
        const bool is_listed = attempt([&] {
            for (const Entry& entry : remote_->list(folder)) {
                workers_.post(
                    [this, path = join(folder, entry.name), attributes = entry.attributes, removal] {
                        if (!attempt([&] { remove(path, attributes, removal); })) removal->call_off();
                    });
            }
        });
        if (!is_listed) removal->call_off();
    }

    void remove(const std::string& path, const Attributes& attributes,
                const std::shared_ptr<Afterwards>& outer) {
        if (!S_ISDIR(attributes.mode)) return ignoring_absence([&] { remote_->unlink(path); });
        refuse_root({remote_, path}, attributes);
        empty(path, std::make_shared<Afterwards>(
                        outer, [this, path] { ignoring_absence([&] { remote_->remove_folder(path); }); }));
    }

    std::string url_;
    std::string options_;
    std::shared_ptr<Remote> remote_;
    uint64_t fsid_ = 0;
    std::set<std::string> exports_;
    Workers workers_; // last, so that its tasks end first
};

void remove_operand(Servers& servers, const std::string& operand, const Invocation& invocation) {
    Address address = servers.parse(operand);
    if (address.ends_in_dot || last_name_of(address.path) == "..")
        throw Failure(EINVAL, "remove", operand, "it ends in . or ..");
    // A slash would make it follow a link.
    const bool demands_folder = std::exchange(address.demands_folder, false);
    const Found found = servers.require(address, Follow::no);
    if (!found.is_folder()) {
        if (demands_folder) throw Failure(ENOTDIR, "remove", found.place().describe() + "/");
        return found.remote->unlink(found.path);
    }
    if (!invocation.recursive)
        throw Failure(EISDIR, "remove", found.place().describe(), "it is a folder; use -r");
    const TreeRemoval removal(servers, address, found, invocation.jobs);
}

} // namespace

void remove_files(const Invocation& invocation) {
    Servers servers(invocation.options);
    for (const std::string& operand : invocation.operands) {
        const auto remove = [&] { remove_operand(servers, operand, invocation); };
        attempt([&] { invocation.force ? ignoring_absence(remove) : remove(); });
    }
}

} // namespace nfsrdma::cli
