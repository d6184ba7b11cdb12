#include "tests/relay/script.hpp"

#include <algorithm>
#include <array>

namespace nfsrdma::relay {
namespace {

#define RELAY_NAME(name) std::string_view(#name),
constexpr std::array names{RELAY_FAULTS(RELAY_NAME)};
#undef RELAY_NAME

} // namespace

std::string_view name_of(Fault fault) {
    return names.at(static_cast<size_t>(fault));
}

std::optional<Fault> fault_named(std::string_view name) {
    const auto* found = std::ranges::find(names, name);
    if (found == names.end()) return std::nullopt;
    return static_cast<Fault>(found - names.begin());
}

Faults Script::faults_for(std::string_view address, std::string_view procedure) {
    Faults faults;
    for (Rule& rule : rules_) {
        if (!rule.address.empty() && rule.address != address) continue;
        if (!rule.procedure.empty() && rule.procedure != procedure) continue;
        if (rule.calls_to_skip > 0) {
            --rule.calls_to_skip;
            continue;
        }
        faults[rule.fault] = rule.value;
        --rule.calls_left;
    }
    std::erase_if(rules_, [](const Rule& rule) { return rule.calls_left == 0; });
    return faults;
}

} // namespace nfsrdma::relay
