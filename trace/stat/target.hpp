// Finds the client that a command line names.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "lib/base/mountinfo.hpp"
#include "trace/reader.hpp"

namespace nfsrdma::trace {

using Clients = std::vector<std::unique_ptr<Reader>>;

Clients live_clients();
Clients crashed_clients();
// What to say when there are none.
const char* none_is_running();

// `mount` is one of nfsrdma-fuse.
bool serves(const Reader& client, const base::MountInfo& mount);

enum class Crashed : uint8_t { left_out, included };

// A regular file. One in a mount must begin as a recording does, or else it names the mount.
bool is_recording(const std::string& target);
// `target` is a path in a mount, a pid or an id, or empty for all. Throws std::runtime_error if it names
// none.
Clients find_clients(const std::string& target, Crashed crashed = Crashed::left_out);
// The same, but it must name only one.
std::unique_ptr<Reader> find_client(const std::string& target, Crashed crashed = Crashed::left_out);

} // namespace nfsrdma::trace
