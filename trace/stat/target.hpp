// Finds the client that a command line names.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "trace/reader.hpp"

namespace nfsrdma::trace {

std::vector<std::unique_ptr<Reader>> live_clients();
// What to say when there are none.
const char* none_is_running();

enum class Crashed : uint8_t { left_out, included };

// A regular file. A client's mount point is never touched to find out.
bool is_recording(const std::string& target);
// `target` is a mount point, a pid or an id, or empty for the only client. Throws std::runtime_error.
std::unique_ptr<Reader> find_client(const std::string& target, Crashed crashed = Crashed::left_out);

} // namespace nfsrdma::trace
