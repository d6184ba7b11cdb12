// Where ring files live, and the locks that say who still uses one.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "trace/layout.hpp"

namespace nfsrdma::trace {

// Creates this user's private folder if need be. If it cannot be had, this is empty and errno says why:
// EEXIST if it is someone else's, or not private.
std::string own_ring_folder();

// Every ring file that this user may read: their own, or everyone's for root.
std::vector<std::string> ring_files();

// Deletes the rings of this user's crashed clients, but for the few newest: those are evidence. Mounts
// and programs are counted apart, since a pool of workers may be killed by the dozen.
void remove_stale_rings();

bool claim_slot(int ring_fd, int slot);
void release_slot(int ring_fd, int slot);
bool slot_is_held_elsewhere(int ring_fd, int slot);
void clear_slot(RingFile& ring, int slot);

} // namespace nfsrdma::trace
