// Counts a run's calls, and groups its differences.
#pragma once

#include "tests/differential/trial.hpp"

namespace nfsrdma::differential {

class Report {
public:
    // Differences with one signature, and the one of them that came soonest in its episode.
    struct Group {
        size_t count = 0;
        uint64_t seed = 0;
        Difference example;
        Record record;
        std::set<uint64_t> first_seeds;
    };

    void add(uint64_t seed, const Record& record);
    void print(double seconds) const;
    size_t calls() const { return calls_; }
    const std::map<std::string, Group>& faults() const { return faults_; }

private:
    struct Tally {
        size_t made = 0;
        size_t succeeded = 0;
    };

    size_t calls_ = 0;
    size_t episodes_ = 0;
    std::map<std::string, Tally> kinds_;
    std::map<std::string, Group> faults_;
    std::map<std::string_view, size_t> known_;
};

} // namespace nfsrdma::differential
