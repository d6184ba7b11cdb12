// The lines that doctor and selftest print.
#pragma once

#include "cli/commands.hpp"
#include "cli/json.hpp"

namespace nfsrdma::cli {

struct Finding {
    std::string status;
    std::string detail;
    std::string remedy;
    Record more;
};

inline Finding fine(std::string detail) {
    return {"ok", std::move(detail)};
}

inline Finding problem(bool is_fatal, std::string detail, std::string remedy = {}) {
    return {is_fatal ? "failed" : "note", std::move(detail), std::move(remedy)};
}

inline Finding failed(std::string detail, std::string remedy = {}) {
    return problem(true, std::move(detail), std::move(remedy));
}

// False if it is a failure.
bool print_finding(const Invocation& invocation, const char* check, const Finding& finding);

} // namespace nfsrdma::cli
