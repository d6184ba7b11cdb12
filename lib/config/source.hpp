// Splits what names an export: server:/export, or an nfs:// URL.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rpc/io/result.hpp"

namespace nfsrdma {

struct Source {
    std::string host;
    std::string path;                 // absolute, with no empty component
    std::vector<std::string> options; // a URL's port and query, as NAME or NAME=VALUE

    static Result<Source> parse(std::string_view text);
    // Removes the quotes, padding and line end around a source. A blank at the end alone belongs to the path
    // of server:/path, which has no other way to write one.
    static std::string_view trim(std::string_view typed);
    // Gives any path the form of `path`.
    static std::string clean_path(std::string_view path);
};

} // namespace nfsrdma
