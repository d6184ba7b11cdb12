// The operands of cp, mv and sync, each of which is a path of this host's or a URL.
#pragma once

#include "cli/commands.hpp"
#include "cli/servers.hpp"

namespace nfsrdma::cli {

struct Operand {
    Place place;
    std::optional<Attributes> attributes;
    // Empty if it stands for what a folder holds, as "folder/." does.
    std::string name;
    bool demands_folder = false;
    std::optional<Address> address;

    bool is_folder() const { return attributes && S_ISDIR(attributes->mode); }
    bool is_link() const { return attributes && S_ISLNK(attributes->mode); }
};

// Any thread may use it.
class Operands {
public:
    explicit Operands(const std::string& options) : servers_(options) {}

    Operand locate(const std::string& text, Follow follow);
    Operand locate_existing(const std::string& text, Follow follow);
    // For a link in or below an operand with that address.
    Place behind_link(const Place& link, const std::optional<Address>& server);
    auto with_servers(auto use) {
        const std::lock_guard lock(mutex_);
        return use(servers_);
    }

private:
    std::mutex mutex_;
    Servers servers_;
};

// The last operand of cp or mv, and the name that it gives each source.
class Target {
public:
    Target(Operands& operands, const Invocation& invocation);

    const std::optional<Address>& address() const { return followed_.address; }
    // It refuses a folder that would end inside itself. With `follow`, a file goes through a link that is
    // named.
    Place place_for(const Operand& source, Follow follow) const;
    // Makes the new names stable.
    void sync_folder() const;

private:
    Place name_for(const Operand& source, Follow follow) const;

    // Before and after following a link.
    Operand named_;
    Operand followed_;
    bool goes_inside_;
};

// There must be a source and a target, and of each two, one must be remote.
void check_operands(const char* command, const Invocation& invocation);

} // namespace nfsrdma::cli
