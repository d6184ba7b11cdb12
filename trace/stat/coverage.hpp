// The times at which at least one of many overlapping things was under way.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>

namespace nfsrdma::trace {

struct Span {
    uint64_t start = 0;
    uint64_t end = 0;

    static Span ending_at(uint64_t end, uint64_t length) { return {end - std::min(end, length), end}; }
    uint64_t length() const { return end - start; }
};

class Coverage {
public:
    // Spans come in the order of their ends. One that comes late is stretched to the latest end.
    void add(Span span) {
        for (; !pieces_.empty() && pieces_.back().span.end >= span.start; pieces_.pop_back()) {
            const Span& last = pieces_.back().span;
            span = {std::min(span.start, last.start), std::max(span.end, last.end)};
        }
        pieces_.push_back({span, pieces_.empty() ? 0 : pieces_.back().before + pieces_.back().span.length()});
        if (pieces_.size() > most_pieces) {
            forgotten_until_ = pieces_.front().span.end;
            pieces_.pop_front();
        }
    }

    // What has been forgotten counts as covered.
    uint64_t gaps_in(Span span) const {
        span.start = std::min(std::max(span.start, forgotten_until_), span.end);
        return span.length() - (covered_until(span.end) - covered_until(span.start));
    }

private:
    static constexpr size_t most_pieces = size_t{1} << 18;
    struct Piece {
        Span span;
        uint64_t before; // the length of all earlier pieces
    };

    uint64_t covered_until(uint64_t time) const {
        if (pieces_.empty()) return 0;
        const auto piece = std::partition_point(pieces_.begin(), pieces_.end() - 1,
                                                [time](const Piece& each) { return each.span.end < time; });
        return piece->before + (std::clamp(time, piece->span.start, piece->span.end) - piece->span.start);
    }

    std::deque<Piece> pieces_;
    uint64_t forgotten_until_ = 0;
};

} // namespace nfsrdma::trace
