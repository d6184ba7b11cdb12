// Cuts an episode down to the few calls that a difference needs.
#pragma once

#include "tests/differential/trial.hpp"

namespace nfsrdma::differential {

// Prints the shortest sequence that it finds in `seconds`. Without the calls that kept an episode within what
// NFS promises, a sequence can differ for a harmless reason, so read it with that in mind.
void shrink(Sides& sides, const Record& record, const Difference& difference, unsigned seconds);

} // namespace nfsrdma::differential
