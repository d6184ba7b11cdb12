#include "cli/findings.hpp"

#include <fmt/core.h>

#include "cli/interruption.hpp"
#include "cli/output.hpp"

namespace nfsrdma::cli {

bool print_finding(const Invocation& invocation, const char* check, const Finding& finding) {
    check_interruption();
    if (invocation.json) {
        Record record{{"check", check},
                      {"status", finding.status},
                      {"detail", finding.detail},
                      {"remedy", finding.remedy}};
        record.insert(record.end(), finding.more.begin(), finding.more.end());
        print_json(record);
    } else {
        print(fmt::format("{:<7} {:<9} {}\n", finding.status, check, shown(finding.detail)));
        if (!finding.remedy.empty())
            print(fmt::format("{:<7} {:<9} {}\n", "", "remedy", shown(finding.remedy)));
    }
    flush_output();
    return finding.status != "failed";
}

} // namespace nfsrdma::cli
