// What `top` shows: the recent samples of one client, laid out for a screen of any size.
#pragma once

#include <deque>

#include "trace/sample.hpp"

namespace nfsrdma::trace {

struct Line {
    enum class Look : uint8_t { plain, heading, bar };

    std::string text; // UTF-8, and perhaps wider than the screen
    Look look = Look::plain;
};

class Dashboard {
public:
    explicit Dashboard(bool has_unicode) : has_unicode_(has_unicode) {}

    void add(Sample interval);
    // At most `height` lines. There must be a sample.
    std::vector<Line> lines(size_t width, size_t height) const;

private:
    // A value for each of the last `width` samples, the newest last.
    std::vector<double> series(size_t width, const auto& value_of) const;
    std::string sparkline(const std::vector<double>& values, size_t width) const;
    std::vector<Line> graphs(size_t width) const;
    std::vector<Line> procedures(size_t width) const;
    std::vector<Line> paths_in_full() const;
    std::vector<Line> paths_in_brief() const;

    bool has_unicode_;
    std::deque<Sample> history_;
};

} // namespace nfsrdma::trace
