// What the relay has seen since the last reset.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <string>

namespace nfsrdma::relay {

// The keys are literals.
using Tally = std::map<std::string_view, uint64_t>;

struct ConnectionRecord {
    std::string address;
    std::string source;
    bool is_open = true;
    size_t most_outstanding = 0;
    Tally calls;
};

struct Statistics {
    std::list<ConnectionRecord> connections;
    Tally executed; // procedures passed to the server
    Tally faults;   // calls that a rule matched
    Tally events;
    size_t held = 0; // calls that are waiting out a delay or a hold now

    // Keeps the open connections, with their counts at zero.
    void reset();
    std::string to_json() const;
};

} // namespace nfsrdma::relay
