// The buckets of a histogram whose relative error is the same at every scale.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace nfsrdma::base {

// One bucket for all values below 2^least_bits, then 2^step_bits for each doubling.
template <unsigned least_bits, unsigned step_bits, size_t doublings>
struct Buckets {
    static constexpr size_t steps = size_t{1} << step_bits;
    static constexpr size_t size = 1 + steps * doublings;
    using Counts = std::array<uint64_t, size>;

    static constexpr size_t bucket_of(uint64_t value) {
        if (value >> least_bits == 0) return 0;
        const auto top = static_cast<size_t>(std::bit_width(value)) - 1;
        return std::min<size_t>(1 + steps * (top - least_bits) + (value >> (top - step_bits)) % steps,
                                size - 1);
    }
    // Every value in the bucket is less than this, except in the last, which has no end.
    static constexpr uint64_t end_of(size_t bucket) {
        return (steps + bucket % steps) << (bucket / steps + least_bits - step_bits);
    }

    // Takes the values of a bucket to be evenly spread. 0 if there are none.
    static uint64_t percentile(const Counts& counts, double fraction) {
        double rank = 0;
        for (const uint64_t count : counts) rank += static_cast<double>(count);
        rank *= fraction;
        for (size_t bucket = 0; bucket < size; ++bucket) {
            const auto count = static_cast<double>(counts[bucket]);
            if (count > 0 && rank <= count) {
                const uint64_t start = bucket == 0 ? 0 : end_of(bucket - 1);
                const auto width = static_cast<double>(end_of(bucket) - 1 - start);
                return start + static_cast<uint64_t>(width * rank / count);
            }
            rank -= count;
        }
        return 0;
    }
};

} // namespace nfsrdma::base
