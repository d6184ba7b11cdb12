// What the C API's functions on open files share with those that read whole files, or on a lane.
#pragma once

#include "lib/api/operation.hpp"

namespace nfsrdma::api {

io::Task<std::unique_ptr<File>> open_existing(nfsrdma_client& client, const std::string& path, int flags);
// Waits for the file's operations. It is closed, and its data written, even if the caller gives up.
io::Task<void> close_file(std::unique_ptr<nfsrdma_file> file);
Job read_into(nfsrdma_file& file, void* buffer, size_t count, uint64_t offset);
Result<void> check_buffer(const void* buffer, size_t count, size_t so_far = 0);

} // namespace nfsrdma::api
