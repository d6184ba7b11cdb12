// Ends the clients that a program leaves behind when it exits, so that their data is stable and their locks
// are free. Nothing is destroyed, since other threads may still use their handles.
#pragma once

#include "lib/api/handles.hpp"

namespace nfsrdma::api {

void end_at_exit(nfsrdma_client& client);
// Takes the client back from end_at_exit(), and gives the result of `ending`, which must destroy it. An exit
// waits for that. If the exit came first, this fails and the client is left alone.
Result<void> end_before_exit(nfsrdma_client& client, const std::function<Result<void>()>& ending);

// Fails once the process is exiting.
Result<void> check_not_exiting();
// Holds other threads back from an error that the exit may have caused, until the process should be gone.
// They might otherwise complain, or abort it.
void outwait_exit() noexcept;

} // namespace nfsrdma::api
