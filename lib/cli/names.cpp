// The subcommands that change names: rm and mkdir.
#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>

#include "lib/cli/commands.hpp"
#include "lib/cli/servers.hpp"
#include "lib/cli/workers.hpp"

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

void remove_operand(Servers& servers, const std::string& operand, const Request& request) {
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
    if (!request.recursive)
        throw Failure(EISDIR, "remove", found.place().describe(), "it is a folder; use -r");
    const TreeRemoval removal(servers, address, found, request.jobs);
}

// The nearest name that is free or taken, and the names that are missing below it. NFSv3's MOUNT service may
// answer EACCES for a path that does not exist.
std::pair<Found, std::vector<std::string>> nearest_to(Servers& servers, Address address) {
    std::vector<std::string> below;
    std::exception_ptr first_failure;
    for (;; address.path = parent_of(address.path)) {
        try {
            return {servers.locate(address, Follow::no), below};
        } catch (const Failure& failure) {
            if (failure.code != ENOENT && failure.code != EACCES) throw;
            if (!first_failure) first_failure = std::current_exception();
        }
        below.insert(below.begin(), last_name_of(address.path));
        if (address.path == "/" || below.front() == "..") std::rethrow_exception(first_failure);
    }
}

// Under -p, another process may be making the same folders.
void make_folder(const Place& place, uint32_t mode, bool may_exist) {
    try {
        place.tree->make_folder(place.path, mode);
    } catch (const Failure& failure) {
        const auto existing = may_exist && failure.code == EEXIST ? place.find() : std::nullopt;
        if (!existing || !S_ISDIR(existing->mode)) throw;
        return;
    }
    if (mode > 0777) place.tree->set_mode(place.path, mode); // mkdir(2) drops some of those bits
}

void make_operand(Servers& servers, const std::string& operand, const Request& request) {
    Address address = servers.parse(operand);
    address.demands_folder = false;
    const auto [found, below] =
        request.parents ? nearest_to(servers, address)
                        : std::pair(servers.locate(address, Follow::no), std::vector<std::string>());
    if (found.attributes && (below.empty() || !found.is_folder())) {
        if (request.parents && below.empty() && servers.locate(address, Follow::yes).is_folder()) return;
        throw Failure(EEXIST, "create", found.place().describe());
    }
    const uint32_t usual_mode = 0777 & ~process_umask();
    Place place = found.place();
    for (const std::string& name : below) {
        if (place.path != "/") make_folder(place, usual_mode | S_IWUSR | S_IXUSR, true);
        place = place.child(name);
    }
    make_folder(place, request.mode.value_or(usual_mode), request.parents);
}

} // namespace

void remove_files(const Request& request) {
    Servers servers(request.options);
    for (const std::string& operand : request.operands) {
        const auto remove = [&] { remove_operand(servers, operand, request); };
        attempt([&] { request.force ? ignoring_absence(remove) : remove(); });
    }
}

void make_folders(const Request& request) {
    Servers servers(request.options);
    for (const std::string& operand : request.operands)
        attempt([&] { make_operand(servers, operand, request); });
}

} // namespace nfsrdma::cli
