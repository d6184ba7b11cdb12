// The rules of --exclude and --include, as rsync(1) reads them under "PATTERN MATCHING RULES".
#pragma once

#include <regex.h>

#include <memory>

#include "cli/commands.hpp"

namespace nfsrdma::cli {

class Filter {
public:
    // A bad pattern is a UsageError.
    explicit Filter(const std::vector<FilterRule>& rules);

    // The first rule that matches decides. `path` is from the top of the transfer, and starts with a slash.
    bool excludes(const std::string& path, bool is_folder) const;

private:
    struct Rule {
        std::shared_ptr<regex_t> expression; // of a path, with a slash after a folder's
        bool includes;
    };

    void add(std::string pattern, bool includes);
    void add_file(const std::string& path, bool includes);

    std::vector<Rule> rules_;
};

} // namespace nfsrdma::cli
