#include "cli/servers.hpp"

#include <strings.h>

#include <algorithm>

#include "cli/output.hpp"
#include "lib/base/paths.hpp"

namespace nfsrdma::cli {
namespace {

constexpr size_t mounts_kept = 4;
// Links and ".." together.
constexpr int most_steps = 100;
constexpr const char* pasted_clutter = " \t\r\n'\"";

bool is_url(const std::string& operand) {
    const size_t colon = operand.find(':');
    return colon != std::string::npos && colon >= 3 && strncasecmp(&operand[colon - 3], "nfs://", 6) == 0 &&
           (colon == 3 || std::isalnum(static_cast<unsigned char>(operand[colon - 4])) == 0);
}

} // namespace

bool is_remote(const std::string& operand) {
    const size_t colon = operand.find(':');
    if (colon == std::string::npos || colon == 0 || operand.find('/') < colon) return false;
    struct stat status{};
    return operand.compare(colon, 2, ":/") == 0 || lstat(operand.c_str(), &status) != 0;
}

std::string with_path(const std::string& operand) {
    const bool is_bare = operand.find_first_of(":/") == std::string::npos ||
                         (operand.ends_with(']') && operand.find('/') == std::string::npos);
    return is_bare ? operand + ":/" : operand;
}

bool is_about_path(int code) {
    return code == ENOENT || code == EACCES || code == EPERM || code == ENOTDIR || code == EREMOTE ||
           code == ELOOP || code == ESTALE || code == ENAMETOOLONG || code == EXDEV;
}

Address Servers::parse(const std::string& operand) {
    Address address{.url = operand};
    std::string typed_path = operand;
    std::string query;
    if (is_url(operand) || operand.find_first_of(pasted_clutter) == 0) {
        typed_path.erase(typed_path.find_last_not_of(pasted_clutter) + 1);
        if (const size_t mark = typed_path.find('?'); is_url(operand) && mark != std::string::npos) {
            query = typed_path.substr(mark);
            typed_path.erase(mark);
        }
    } else if (operand.find(":/") != std::string::npos &&
               (operand.ends_with('\r') || operand.ends_with('\n'))) {
        address.url += '/'; // or the library would take the end of the name for that of a line
    }
    address.ends_in_dot = typed_path.ends_with("/.") || typed_path.ends_with("/./");
    address.demands_folder = address.ends_in_dot || typed_path.ends_with('/');

    auto client = std::make_shared<Remote>(address.url, options_);
    address.path = client->setting("path");
    address.server = client->setting("host") + '\0' + client->setting("port") + '\0' + query + '\0';
    spare_ = {address.server, std::move(client)};
    return address;
}

std::shared_ptr<Remote> Servers::mount(const Address& address, const std::string& folder) {
    const std::string key = address.server + folder;
    for (const auto& [known, remote] : recent_) {
        if (known == key) return remote;
    }
    if (!spare_.second || spare_.first != address.server)
        spare_ = {address.server, std::make_shared<Remote>(address.url, options_)};
    spare_.second->mount(folder);
    if (recent_.size() == mounts_kept) recent_.pop_front();
    return recent_.emplace_back(key, std::move(spare_.second)).second;
}

// The folder above comes first, since mounting the path itself would follow a link.
Found Servers::look_up(const Address& address, const std::string& path) {
    Found found{.path = "/" + last_name_of(path)};
    bool is_name_free = false;
    if (path != "/") {
        try {
            found.above = found.remote = mount(address, parent_of(path));
            found.attributes = found.remote->find(found.path);
            is_name_free = !found.attributes;
        } catch (const Failure& failure) {
            if (!is_about_path(failure.code)) throw;
        }
    }
    // NFSv3 does not cross into an export inside another, and NFSv4's root may lack an export of NFSv3.
    const bool has_answer = found.attributes || is_name_free;
    const bool may_be_export =
        is_name_free ? parent_of(path) == "/" : found.is_folder() && found.remote->setting("vers") == "3";
    if (has_answer && !may_be_export) return found;
    try {
        const std::shared_ptr<Remote> itself = mount(address, path);
        return {itself, "/", itself->find("/"), found.attributes ? found.above : nullptr};
    } catch (const Failure& failure) {
        if (!has_answer || !is_about_path(failure.code)) throw;
        return found;
    }
}

Found Servers::resolve(const Address& address, std::string path, Follow follow, int& steps_left) {
    bool is_behind_link = false;
    while (steps_left-- > 0) {
        if (const size_t dots = (path + "/").find("/../"); dots != std::string::npos) {
            const Found before =
                resolve(address, base::clean_path(path.substr(0, dots)), Follow::yes, steps_left);
            if (!before.is_folder())
                throw Failure(before.attributes ? ENOTDIR : ENOENT, "reach", before.place().describe());
            // What the server offers as / may be any of its folders.
            if (is_behind_link && before.path_on_server() == "/")
                throw Failure(EXDEV, "reach", address.url, "a symbolic link leads above the server's root");
            path = base::clean_path(parent_of(before.path_on_server()) + path.substr(dots + 3));
            continue;
        }
        Found found = look_up(address, path);
        if (follow == Follow::no || !found.attributes || !S_ISLNK(found.attributes->mode)) return found;
        const std::string target = found.remote->read_link(found.path);
        is_behind_link = true;
        path = base::clean_path(target.starts_with('/') ? target : join(parent_of(path), target));
    }
    throw Failure(ELOOP, "reach", address.url);
}

Found Servers::locate(const Address& address, Follow follow) {
    int steps_left = most_steps;
    Found found = resolve(address, address.path, address.demands_folder ? Follow::yes : follow, steps_left);
    if (address.demands_folder && found.attributes && !found.is_folder())
        throw Failure(ENOTDIR, "reach", found.place().describe() + "/");
    return found;
}

Found Servers::require(const Address& address, Follow follow) {
    Found found = locate(address, follow);
    if (found.attributes) return found;
    const bool may_be_export = parent_of(address.path) == "/";
    throw Failure(
        ENOENT, "reach", found.place().describe(),
        may_be_export ? "No such file or directory; `nfsrdma doctor` names the server's exports" : "");
}

} // namespace nfsrdma::cli
