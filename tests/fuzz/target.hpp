// What a fuzz target is, whichever engine drives it.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "tests/simulation/dice.hpp"

namespace nfsrdma::fuzz {

using simulation::Blob;
using simulation::require;
using Bytes = std::span<const std::byte>;

// Targets get no longer inputs than this.
inline constexpr size_t max_input = 4096;

struct Target {
    std::string_view name;
    // Valid inputs, each of which `run` must accept.
    std::vector<Blob> (*seeds)();
    // Aborts if an invariant breaks. True if the product took the whole input for valid.
    bool (*run)(Bytes input);
    // How many inputs an ordinary build tries: about a second's worth.
    size_t mutants = 1500;
};

std::span<const Target> targets();

// Whether the targets with a simulated server print what happens.
inline bool narrates = false;

// Beyond its end, everything is zero or empty.
class Input {
public:
    explicit Input(Bytes bytes) : rest_(bytes) {}

    bool empty() const { return rest_.empty(); }
    Bytes take(size_t count) {
        const Bytes taken = rest_.first(std::min(count, rest_.size()));
        rest_ = rest_.subspan(taken.size());
        return taken;
    }
    Bytes rest() { return take(SIZE_MAX); }
    size_t byte() { return empty() ? 0 : std::to_integer<size_t>(take(1)[0]); }
    // After its length, in two bytes. A copy, so that a sanitizer sees where it ends.
    Blob piece() {
        const size_t high = byte();
        const Bytes taken = take(high << 8 | byte());
        return {taken.begin(), taken.end()};
    }

private:
    Bytes rest_;
};

inline void add(Blob& seed, Bytes bytes) {
    seed.insert(seed.end(), bytes.begin(), bytes.end());
}

inline Blob bytes_of(std::initializer_list<size_t> values) {
    Blob bytes;
    for (const size_t value : values) bytes.push_back(static_cast<std::byte>(value));
    return bytes;
}

inline void add_piece(Blob& seed, Bytes bytes) {
    add(seed, bytes_of({bytes.size() >> 8, bytes.size()}));
    add(seed, bytes);
}

inline Bytes view_of(std::string_view text) {
    return std::as_bytes(std::span(text));
}

inline std::string text_of(Bytes bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.data() == nullptr ? 0 : bytes.size()};
}

inline bool has_control_characters(std::string_view text) {
    return std::ranges::any_of(text, [](unsigned char c) { return c < 0x20 || c == 0x7f; });
}

} // namespace nfsrdma::fuzz
