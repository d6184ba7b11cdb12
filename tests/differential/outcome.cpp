#include "tests/differential/outcome.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace nfsrdma::differential {

Outcome& Outcome::with(std::string name, std::string value) {
    facts.emplace_back(std::move(name), std::move(value));
    return *this;
}

Outcome& Outcome::with(std::string name, long long number) {
    return with(std::move(name), std::to_string(number));
}

Outcome& Outcome::whether(std::string name, bool holds) {
    return with(std::move(name), holds ? "yes" : "no");
}

std::string Outcome::fact(const std::string& name) const {
    for (const auto& [key, value] : facts) {
        if (key == name) return value;
    }
    return "";
}

std::string Outcome::verdict() const {
    if (error == 0) return "ok";
    const char* name = strerrorname_np(error);
    return name != nullptr ? name : fmt::format("errno {}", error);
}

std::string Outcome::text() const {
    std::string all = verdict();
    for (const auto& [name, value] : facts) all += fmt::format(" {}={}", name, shown(value));
    return all;
}

Outcome status_of(long result) {
    return {result < 0 ? errno : 0, {}};
}

Outcome count_of(long result) {
    return result < 0 ? status_of(result) : Outcome().with("result", result);
}

std::optional<Mismatch> compare(const Outcome& ours, const Outcome& kernels) {
    if (ours.error != kernels.error) return Mismatch{};
    for (size_t i = 0; i < std::min(ours.facts.size(), kernels.facts.size()); ++i) {
        const auto& [name, left] = ours.facts[i];
        const std::string& right = kernels.facts[i].second;
        if (left == right || left == unknown || right == unknown) continue;
        if (shown(left) == left && shown(right) == right) return Mismatch{name, ""};
        const auto parting = std::ranges::mismatch(left, right);
        return Mismatch{name, fmt::format("from byte {}", parting.in1 - left.begin())};
    }
    if (ours.facts.size() != kernels.facts.size()) return Mismatch{"number of facts", ""};
    return std::nullopt;
}

std::string shown(const std::string& value) {
    constexpr size_t longest = 120;
    if (value.size() <= longest && std::ranges::all_of(value, [](char c) { return c >= ' ' && c <= '~'; }))
        return value;
    return fmt::format("<{} bytes #{:06x}>", value.size(), std::hash<std::string>()(value) & 0xff'ffff);
}

} // namespace nfsrdma::differential
