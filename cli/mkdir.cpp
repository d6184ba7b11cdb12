// mkdir: makes folders, and perhaps those above them.
#include <utility>

#include "cli/commands.hpp"
#include "cli/servers.hpp"

namespace nfsrdma::cli {
namespace {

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
void make_folder(const Place& place, uint32_t mode, uint32_t umask, bool may_exist) {
    try {
        dynamic_cast<Remote&>(*place.tree).make_folder_with(place.path, NFSRDMA_UMASKED(mode, umask));
    } catch (const Failure& failure) {
        const auto existing = may_exist && failure.code == EEXIST ? place.find() : std::nullopt;
        if (!existing || !S_ISDIR(existing->mode)) throw;
        return;
    }
    if (mode > 0777) place.tree->set_mode(place.path, mode); // mkdir(2) drops some of those bits
}

void make_operand(Servers& servers, const std::string& operand, const Invocation& invocation) {
    Address address = servers.parse(operand);
    address.demands_folder = false;
    const auto [found, below] =
        invocation.parents ? nearest_to(servers, address)
                           : std::pair(servers.locate(address, Follow::no), std::vector<std::string>());
    if (found.attributes && (below.empty() || !found.is_folder())) {
        if (invocation.parents && below.empty() && servers.locate(address, Follow::yes).is_folder()) return;
        throw Failure(EEXIST, "create", found.place().describe());
    }
    Place place = found.place();
    for (const std::string& name : below) {
        if (place.path != "/") make_folder(place, 0777, process_umask() & ~uint32_t{S_IWUSR | S_IXUSR}, true);
        place = place.child(name);
    }
    make_folder(place, invocation.mode.value_or(0777), invocation.mode ? 0 : process_umask(),
                invocation.parents);
}

} // namespace

void make_folders(const Invocation& invocation) {
    Servers servers(invocation.options);
    for (const std::string& operand : invocation.operands)
        attempt([&] { make_operand(servers, operand, invocation); });
}

} // namespace nfsrdma::cli
