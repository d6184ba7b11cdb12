#include "cli/predicates.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "cli/records.hpp"

namespace nfsrdma::cli {
namespace {

[[noreturn]] void refuse(const std::string& name, const std::string& argument) {
    throw UsageError(fmt::format("-{} takes {}, not '{}'", name,
                                 std::ranges::find(predicate_names, name, &PredicateName::name)->argument,
                                 argument));
}

// +N, -N or N, and perhaps one of `units`.
struct Bound {
    Bound(const std::string& name, const std::string& argument, std::string_view units = "") {
        std::string_view rest = argument;
        if (rest.starts_with('+') || rest.starts_with('-')) {
            sign = rest.front();
            rest.remove_prefix(1);
        }
        if (!rest.empty() && units.find(rest.back()) != std::string_view::npos) {
            unit = rest.back();
            rest.remove_suffix(1);
        }
        const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
        if (error != std::errc() || end != rest.data() + rest.size() || number < 0) refuse(name, argument);
    }

    bool admits(auto value) const {
        return sign == '+'   ? std::cmp_greater(value, number)
               : sign == '-' ? std::cmp_less(value, number)
                             : std::cmp_equal(value, number);
    }

    char sign = 0;
    int64_t number = 0;
    char unit = 'b';
};

Predicate of_size(const Bound& bound) {
    const std::map<char, uint64_t> units{{'c', 1},       {'w', 2},       {'b', 512},
                                         {'k', 1 << 10}, {'M', 1 << 20}, {'G', 1 << 30}};
    return [bound, unit = units.at(bound.unit)](const std::string& /*path*/, const Attributes& file) {
        return bound.admits(file.size / unit + (file.size % unit != 0 ? 1 : 0));
    };
}

// find(1) rounds days down. Minutes it rounds up, but for the less-than.
Predicate of_age(const Bound& bound, double unit, bool rounds_up) {
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    return [=](const std::string& /*path*/, const Attributes& file) {
        const double age =
            (now.count() - static_cast<double>(file.mtime.seconds) - file.mtime.nanoseconds * 1e-9) / unit;
        return bound.admits(std::llround(rounds_up && bound.sign != '-' ? std::ceil(age) : std::floor(age)));
    };
}

Predicate of_type(std::string letters) {
    if (letters.empty() || letters.find_first_not_of("fdlpsbc,") != std::string::npos)
        refuse("type", letters);
    std::ranges::replace(letters, 'f', kind_of(S_IFREG).letter);
    return [letters](const std::string& /*path*/, const Attributes& file) {
        return letters.find(kind_of(file.mode).letter) != std::string::npos;
    };
}

} // namespace

Predicate make_predicate(const std::string& name, const std::string& argument) {
    if (name == "type") return of_type(argument);
    if (name == "size") return of_size(Bound(name, argument, "cwbkMG"));
    if (name == "mtime") return of_age(Bound(name, argument), 24 * 60 * 60, false);
    if (name == "mmin") return of_age(Bound(name, argument), 60, true);
    if (name == "uid" || name == "gid") {
        return [bound = Bound(name, argument), id = name == "uid" ? &Attributes::uid : &Attributes::gid](
                   const std::string& /*path*/, const Attributes& file) { return bound.admits(file.*id); };
    }
    return [argument, is_whole = name == "path", flags = name == "iname" ? FNM_CASEFOLD : 0](
               const std::string& path, const Attributes& /*file*/) {
        return fnmatch(argument.c_str(), (is_whole ? path : last_name_of(path)).c_str(), flags) == 0;
    };
}

} // namespace nfsrdma::cli
