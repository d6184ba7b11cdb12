// The lines that script the relay: a word, then any of address=, procedure=, count=, skip= and value=.
//
//   FAULT            a rule (script.hpp) for the next `count` calls that match, or for all, after `skip`
//   clear            forgets the rules
//   release          ends every hold and delay that has begun
//   silence, resume  stops and restarts all traffic
//   refuse, accept   stops and restarts listening
//   disconnect       resets the connections
//   call_back        sends `count` callbacks on each connection
//   new_verifier     changes the write verifier, as a restart would
//   no_private_data  accepts later connections as a server from before RFC 8797
//   statistics       answers with them
//   reset            answers with them too, and starts them again
#pragma once

#include "tests/relay/listener.hpp"

namespace nfsrdma::relay {

// The answer is one line of JSON.
Result<std::string> obey(const std::string& line, Shared& shared, std::list<Listener>& listeners);

} // namespace nfsrdma::relay
