#include "cli/leftovers.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include <charconv>

#include "cli/temporary.hpp"

namespace nfsrdma::cli {
namespace {

constexpr size_t digits_and_dash = 17;
constexpr size_t prefix_length = std::string_view(Temporary::common_prefix).size() + digits_and_dash;

std::string partial_prefix(const std::string& final_name, const Attributes& source) {
    return leftover_prefix(final_name) + version_of(source) + "-";
}

} // namespace

std::string leftover_prefix(const std::string& final_name) {
    return fmt::format("{}{:016x}-", Temporary::common_prefix,
                       XXH3_64bits(final_name.data(), final_name.size()));
}

std::optional<std::string> prefix_of_leftover(const std::string& name) {
    if (name.size() <= prefix_length || !name.starts_with(Temporary::common_prefix) ||
        name[prefix_length - 1] != '-')
        return std::nullopt;
    return name.substr(0, prefix_length);
}

// The time of change cannot be set back.
std::string version_of(const Attributes& source) {
    const std::string facts =
        fmt::format("{} {} {}.{} {}.{}", source.fileid, source.size, source.mtime.seconds,
                    source.mtime.nanoseconds, source.ctime.seconds, source.ctime.nanoseconds);
    const XXH128_hash_t hash = XXH3_128bits(facts.data(), facts.size());
    return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string Partial::name(const std::string& final_name, const Attributes& source) const {
    return fmt::format("{}{:016x}-{}.part1", partial_prefix(final_name, source), random, bytes);
}

std::optional<Partial> Partial::parse(const std::string& name, const std::string& final_name,
                                      const Attributes& source) {
    const size_t start = partial_prefix(final_name, source).size();
    if (name.size() <= start + digits_and_dash) return std::nullopt;
    Partial partial;
    std::from_chars(&name[start], name.data() + name.size(), partial.random, 16);
    std::from_chars(&name[start + digits_and_dash], name.data() + name.size(), partial.bytes);
    if (name != partial.name(final_name, source) || partial.bytes > source.size) return std::nullopt;
    return partial;
}

} // namespace nfsrdma::cli
