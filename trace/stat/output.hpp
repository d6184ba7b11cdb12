// How nfsrdma-stat prints events and untrusted text.
#pragma once

#include <string>
#include <string_view>

#include "lib/base/printable.hpp"
#include "trace/schema.hpp"

namespace nfsrdma::trace {

using base::printable;

// At most five characters, as in 999, 12.3k and 456M.
std::string brief_count(double count);
// At most five characters, in powers of 1024, as in 512B and 1.50M.
std::string brief_bytes(double bytes);
// At most six characters up to days, as in 850ns and 12.3ms.
std::string brief_time(double nanoseconds);

// Standard output. Both give false once nobody reads it, and throw std::system_error if it cannot be written.
bool print_output(std::string_view text);
bool flush_output();

std::string as_text(const DecodedEvent& event, uint32_t pid);
std::string as_json_string(const std::string& text);
std::string as_json(const DecodedEvent& event, uint32_t pid);

} // namespace nfsrdma::trace
