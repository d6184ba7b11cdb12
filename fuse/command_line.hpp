// The arguments that mount(8) gives a helper.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "rpc/io/result.hpp"

namespace nfsrdma::fuse {

struct CommandLine {
    enum class Action : uint8_t { mount, show_help, show_version };

    Action action = Action::mount;
    std::string source;
    std::string mountpoint;
    std::optional<int> descriptor; // N, for a mount point of the form /dev/fd/N
    std::string options;
    std::string mount_namespace;
    bool sloppy = false;
    bool fake = false;
    bool verbose = false;

    static Result<CommandLine> parse(std::span<char*> arguments);
    static const char* help();
};

} // namespace nfsrdma::fuse
