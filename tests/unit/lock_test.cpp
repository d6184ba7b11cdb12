// One owner's locked ranges, against a model that keeps a lock type for each byte.
#include "lib/proto/lock.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <span>

namespace nfsrdma::test {
namespace {

// The last cell stands for every byte from there on.
constexpr size_t cells = 24;
using Model = std::array<LockType, cells>;

std::span<LockType> cells_of(Model& model, const FileLock& lock) {
    return std::span(model).subspan(lock.start, std::min<uint64_t>(lock.end, cells) - lock.start);
}

FileLock random_lock(std::minstd_rand& random) {
    const auto type = static_cast<LockType>(random() % 3);
    const uint64_t start = random() % cells;
    return FileLock::of(type, start, random() % (cells - start));
}

void apply_to_both(const FileLock& lock, LockRanges& ranges, Model& model) {
    ranges.apply(lock);
    std::ranges::fill(cells_of(model, lock), lock.type);
}

TEST(LockRanges, HoldWhatTheModelHoldsInTheFewestRanges) {
    std::minstd_rand random(1);
    LockRanges ranges;
    Model model{};
    for (int step = 0; step < 5000; ++step) {
        apply_to_both(random_lock(random), ranges, model);

        Model held{};
        FileLock previous{.end = 0};
        for (const FileLock& range : ranges.all()) {
            ASSERT_NE(range.type, LockType::none);
            ASSERT_LT(range.start, range.end);
            ASSERT_LE(previous.end, range.start);
            ASSERT_TRUE(previous.end < range.start || previous.type != range.type);
            std::ranges::fill(cells_of(held, range), range.type);
            previous = range;
        }
        ASSERT_EQ(held, model) << "at step " << step;
        ASSERT_EQ(ranges.empty(), model == Model{});
    }
}

TEST(LockRanges, ConflictWhereTheModelDoesAndNeverWithTheirOwner) {
    std::minstd_rand random(2);
    LockRanges ranges;
    Model model{};
    for (int step = 0; step < 5000; ++step) {
        apply_to_both(random_lock(random), ranges, model);

        FileLock wanted = random_lock(random);
        if (wanted.type == LockType::none) continue;
        ASSERT_FALSE(ranges.conflict_with(wanted));
        wanted.owner.id = 1;
        const bool conflicts = std::ranges::any_of(cells_of(model, wanted), [&](LockType held) {
            return held == LockType::exclusive || (held == LockType::shared && wanted.type != held);
        });
        ASSERT_EQ(ranges.conflict_with(wanted).has_value(), conflicts) << "at step " << step;
    }
}

TEST(LockRanges, WhatAnUnlockOverlapsIsEnoughToUndoIt) {
    std::minstd_rand random(3);
    LockRanges ranges;
    Model model{};
    for (int step = 0; step < 5000; ++step) {
        apply_to_both(random_lock(random), ranges, model);

        FileLock unlock = random_lock(random);
        unlock.type = LockType::none;
        const bool leaves_nothing = ranges.lie_within(unlock);
        const std::vector<FileLock> before = ranges.overlapping(unlock);
        ranges.apply(unlock);
        ASSERT_EQ(ranges.empty(), leaves_nothing) << "at step " << step;
        for (const FileLock& range : before) ranges.apply(range);
        Model held{};
        for (const FileLock& range : ranges.all()) std::ranges::fill(cells_of(held, range), range.type);
        ASSERT_EQ(held, model) << "at step " << step;
    }
}

TEST(FileLock, ALengthPastTheLargestOffsetGoesToTheEnd) {
    EXPECT_EQ(FileLock::of(LockType::shared, 1, INT64_MAX - 1).end, uint64_t{INT64_MAX});
    EXPECT_EQ(FileLock::of(LockType::shared, 1, INT64_MAX).end, FileLock::to_the_end);
    EXPECT_EQ(FileLock::of(LockType::shared, UINT64_MAX, UINT64_MAX).length(), 0U);
}

} // namespace
} // namespace nfsrdma::test
