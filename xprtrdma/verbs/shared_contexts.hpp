// Makes librdmacm let go of a device that is being removed.
//
// It keeps one context for each device open for the life of the process, long after the last
// client has ended, and the removal of rxe or siw waits for that. So one thread watches for all.
#pragma once

#include <chrono>
#include <string>

struct ibv_context; // NOLINT(readability-identifier-naming): libibverbs names it

namespace nfsrdma::rdma::verbs {

inline constexpr std::chrono::milliseconds presence_interval{400};

// `node` is a device's entry in /sys/class/infiniband_verbs.
bool is_present(const std::string& node);

// `context` is librdmacm's.
void release_on_removal(const ibv_context& context);

} // namespace nfsrdma::rdma::verbs
