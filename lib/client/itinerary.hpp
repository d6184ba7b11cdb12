// The locations that one referral leads to, directly or through others, each once and only so many.
#pragma once

#include <deque>

#include "lib/nfs4/backend.hpp"

namespace nfsrdma {

class Itinerary {
public:
    // `from` are the options with which the server that refers was reached. What it names comes next.
    void add(const Options& from, const nfs4::Locations& locations);
    // The options that reach the next location, over the same transport and never on NFSv3.
    std::optional<Options> next();
    void note_failure(const Error& error);
    // Once there is no next: the first one.
    Error failure() const;

private:
    std::deque<Options> ahead_;
    std::vector<nfs4::Location> seen_;
    std::optional<Error> failure_;
};

} // namespace nfsrdma
