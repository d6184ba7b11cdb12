// A sample of the counters as lines of text, at most 80 columns wide but for names, and as JSON.
#pragma once

#include "trace/reader.hpp"
#include "trace/sample.hpp"

namespace nfsrdma::trace {

inline constexpr std::string_view corruption_notice = "Some counters were overwritten, and are left out.";

// Its source, mount point and id.
std::string title_of(const Reader& client);
std::vector<std::string> path_lines(const Sample& sample, const PathSample& path);
std::string report_as_text(const Reader& client, const Sample& sample);
// nfsrdma-stat(1) specifies it. Fields may be added; any other change needs a new version.
std::string report_as_json(const Reader& client, const Sample& sample);

} // namespace nfsrdma::trace
