// From an operand to the file that it names, by mounting the folder that holds it.
#pragma once

#include <deque>

#include "cli/remote.hpp"

namespace nfsrdma::cli {

struct Address {
    std::string url;
    // Equal for two operands that one client could serve.
    std::string server;
    std::string path;
    // It ended in "/" or "/.", which the path has lost.
    bool demands_folder = false;
    bool ends_in_dot = false;
};

struct Found {
    std::shared_ptr<Remote> remote;
    std::string path;
    // Nothing if the name is free.
    std::optional<Attributes> attributes;
    // Where the last name is a name, which is nowhere if the server does not offer the folder above.
    std::shared_ptr<Remote> above;

    Place place() const { return {remote, path}; }
    std::string path_on_server() const { return remote->absolute(path); }
    bool is_folder() const { return attributes && S_ISDIR(attributes->mode); }
};

// For one thread at a time.
class Servers {
public:
    explicit Servers(std::string options) : options_(std::move(options)) {}

    const std::string& options() const { return options_; }
    Address parse(const std::string& operand);
    std::shared_ptr<Remote> mount(const Address& address, const std::string& folder);

    // A final link is followed from the server's root, so that it may lead out of its own folder.
    Found locate(const Address& address, Follow follow);
    // The same, for what must exist.
    Found require(const Address& address, Follow follow);

private:
    Found resolve(const Address& address, std::string path, Follow follow, int& steps_left);
    Found look_up(const Address& address, const std::string& path);

    std::string options_;
    // The client that parsed the latest operand, until it is mounted.
    std::pair<std::string, std::shared_ptr<Remote>> spare_;
    std::deque<std::pair<std::string, std::shared_ptr<Remote>>> recent_;
};

// As for scp(1), a colon before any slash makes an operand remote, unless a local file has that name.
bool is_remote(const std::string& operand);
// Lets a bare host name stand for its root.
std::string with_path(const std::string& operand);
// Whether a mount failed over its path, and not over the way to the server.
bool is_about_path(int code);

} // namespace nfsrdma::cli
