#include "lib/config/text.hpp"

#include <boost/algorithm/string/case_conv.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <optional>
#include <utility>

#include "lib/base/printable.hpp"

namespace nfsrdma::text {
namespace {

std::string_view strip_blanks(std::string_view text) {
    for (size_t before = 0; std::exchange(before, text.size()) != text.size();) {
        for (const std::string_view blank : {" ", "\t", "\r", "\n", "\u00a0", "\ufeff"}) {
            if (text.starts_with(blank)) text.remove_prefix(blank.size());
            if (text.ends_with(blank)) text.remove_suffix(blank.size());
        }
    }
    return text;
}

// Consumes the digits.
std::optional<uint64_t> leading_number(std::string_view& text) {
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    text.remove_prefix(static_cast<size_t>(end - text.begin()));
    return error == std::errc() ? std::optional(value) : std::nullopt;
}

} // namespace

std::string_view trim(std::string_view text) {
    text = strip_blanks(text);
    const bool quoted = text.size() >= 2 && (text.front() == '"' || text.front() == '\'') &&
                        text.find(text.front(), 1) == text.size() - 1;
    return quoted ? strip_blanks(text.substr(1, text.size() - 2)) : text;
}

std::string lowercase(std::string_view text) {
    return boost::algorithm::to_lower_copy(std::string(text), std::locale::classic());
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
    std::vector<std::string_view> pieces;
    while (!text.empty()) {
        const size_t length = std::min(text.find_first_of(separators), text.size());
        if (length > 0) pieces.push_back(text.substr(0, length));
        text.remove_prefix(std::min(length + 1, text.size()));
    }
    return pieces;
}

std::string terminate_each(const std::vector<std::string>& names) {
    std::string list;
    for (const std::string& name : names) list.append(name).push_back('\0');
    return list;
}

std::string one_line(std::string_view text) {
    return base::printable(text, base::Backslash::keep);
}

size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char c : from) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i < row.size(); ++i) {
            diagonal = std::exchange(
                row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (c == to[i - 1] ? 0 : 1)}));
        }
    }
    return row.back();
}

Error invalid(const std::string& why) {
    return {Layer::usage, EINVAL, why};
}

Result<uint64_t> parse_number(std::string_view text, uint64_t least, uint64_t most) {
    const auto value = leading_number(text);
    if (value && text.empty() && *value >= least && *value <= most) return *value;
    return invalid(fmt::format("use a whole number from {} to {}", least, most));
}

Result<uint64_t> parse_size(std::string_view text, uint64_t least, uint64_t most) {
    const auto value = leading_number(text);
    const std::string suffix = lowercase(strip_blanks(text));
    std::optional<size_t> shift;
    if (suffix.empty() || suffix == "b") {
        shift = 0;
    } else if (const size_t unit = std::string_view("kmg").find(suffix[0]); unit != std::string_view::npos) {
        if (suffix.size() == 1 || suffix.substr(1) == "b" || suffix.substr(1) == "ib")
            shift = 10 * (unit + 1);
    }
    if (value && shift && *value <= most >> *shift && *value << *shift >= least) return *value << *shift;
    return invalid(fmt::format("use a size from {}K to {}K, such as 65536 or 64K", least >> 10, most >> 10));
}

} // namespace nfsrdma::text
