// Cleaning paths, and finding those that match a shell pattern.
#pragma once

#include <glob.h>

#include <string>
#include <vector>

namespace nfsrdma::base {

// Without empty names and ".".
inline std::string clean_path(std::string_view path) {
    std::string result;
    for (size_t start = 0, end = 0; start < path.size(); start = end + 1) {
        end = std::min(path.find('/', start), path.size());
        const std::string name(path.substr(start, end - start));
        if (!name.empty() && name != ".") result += "/" + name;
    }
    return result.empty() ? "/" : result;
}

inline std::vector<std::string> matching(const std::string& pattern) {
    glob_t found{};
    glob(pattern.c_str(), 0, nullptr, &found); // NOLINT(concurrency-mt-unsafe): only ~ is unsafe
    std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
    return paths;
}

} // namespace nfsrdma::base
