// rm: removes files and trees, but never an export.
#include <utility>

#include "cli/commands.hpp"
#include "cli/roots.hpp"
#include "cli/workers.hpp"

namespace nfsrdma::cli {
namespace {

// Removes one folder and all that it holds.
class TreeRemoval {
public:
    TreeRemoval(Servers& servers, const Address& address, const Found& found, unsigned jobs)
        : guard_(address.url, servers.options(), found), workers_(jobs) {
        const std::string path = found.path_on_server();
        const std::string name = "/" + last_name_of(path);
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
    void empty(const std::string& folder, const std::shared_ptr<Afterwards>& removal) {
        const bool is_listed = attempt([&] {
            const std::shared_ptr<void> held = remote_->hold_folder(folder);
            for (const Entry& entry : remote_->list(folder)) {
                workers_.post(
                    [this, path = join(folder, entry.name), attributes = entry.attributes, removal, held] {
                        if (!attempt([&] { remove(path, attributes, removal); })) removal->call_off();
                    },
                    removal.get());
            }
        });
        if (!is_listed) removal->call_off();
    }

    void remove(const std::string& path, const Attributes& attributes,
                const std::shared_ptr<Afterwards>& outer) {
        if (!S_ISDIR(attributes.mode)) return ignoring_absence([&] { remote_->unlink(path); });
        guard_.check({remote_, path}, attributes);
        empty(path, std::make_shared<Afterwards>(
                        outer, [this, path] { ignoring_absence([&] { remote_->remove_folder(path); }); }));
    }

    RootGuard guard_;
    std::shared_ptr<Remote> remote_;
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
