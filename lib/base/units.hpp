// Quantities in few characters, as in 1.5M and 12.3ms.
#pragma once

#include <fmt/core.h>

#include <cmath>

namespace nfsrdma::base {

struct Unit {
    const char* name;
    double size; // in the unit before it
};

// In the first unit that makes it at most `most`, with decimals up to 2 or 3 `digits` in all.
inline std::string abbreviate(double value, int digits, double most, std::initializer_list<Unit> units) {
    const Unit* unit = units.begin();
    while (value >= most + 0.5 && unit + 1 != units.end()) value /= (++unit)->size;
    int decimals = unit == units.begin() && value == std::floor(value) ? 0 : digits - 1;
    while (decimals > 0 && value >= std::pow(10, digits - decimals) - 0.5 / std::pow(10, decimals))
        --decimals;
    return fmt::format("{:.{}f}{}", value, decimals, unit->name);
}

} // namespace nfsrdma::base
