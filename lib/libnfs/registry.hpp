// Owns every open file of the process, and syncs those that are still open when it exits.
#pragma once

#include <vector>

#include "lib/libnfs/open_file.hpp"

namespace nfsrdma::libnfs::open_files {

void add(std::shared_ptr<nfsfh> file);
void remove(nfsfh& file);
std::vector<std::shared_ptr<nfsfh>> of(const nfs_context& context);
// Also cancels their waits for locks.
void remove_all(const nfs_context& context);

} // namespace nfsrdma::libnfs::open_files
