#include "trace/stat/advice.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "trace/stat/output.hpp"

namespace nfsrdma::trace {
namespace {

// The path on which this counter is highest, or null. That of the locks is not what mount options tune.
const PathSample* path_with_most(const Evidence& evidence, uint64_t PathSample::* counter) {
    const PathSample* found = nullptr;
    if (!evidence.counters) return found;
    for (const PathSample& path : evidence.counters->paths) {
        if (!path.is_auxiliary && (found == nullptr || path.*counter > found->*counter)) found = &path;
    }
    return found;
}

std::string paths_that_are_down(const Evidence& evidence) {
    std::string text;
    if (!evidence.counters) return text;
    for (const PathSample& path : evidence.counters->paths) {
        if (path.state != PathState::connected)
            text +=
                fmt::format(" Path {} to {} is {}.", path.number, printable(path.peer), name_of(path.state));
    }
    return text;
}

std::string on_credits(const Evidence& evidence) {
    const PathSample* path = path_with_most(evidence, &PathSample::credit_waits);
    if (path == nullptr || !path->is_rdma() || path->state != PathState::connected) {
        return "Calls wait for a credit. Raise credits=; if the server grants fewer than that, as show tells "
               "on the live client, add connections with nconnect=.";
    }
    if (path->credits_granted < path->credits_requested) {
        return fmt::format(
            "The server grants only {} of the {} credits asked for, so it is the limit. Add "
            "connections with nconnect=, or raise the server's (sunrpc.svc_rdma.max_requests on Linux).",
            path->credits_granted, path->credits_requested);
    }
    return fmt::format(
        "The server grants all that credits={} asks for, and calls wait for more. Raise credits=.",
        path->credits_requested);
}

std::string on_buffers(const Evidence& evidence) {
    const PathSample* path = path_with_most(evidence, &PathSample::buffer_waits);
    const std::string pinned =
        path == nullptr
            ? ""
            : fmt::format(" {} is pinned now.", brief_bytes(static_cast<double>(path->pinned_bytes)));
    if (evidence.registration_failures > 0)
        return "The device refused to register memory. Raise ulimit -l, or lower rsize= and wsize=." + pinned;
    return "Calls wait for buffers, for the send queue or for locked memory. Raise ulimit -l if it is low; "
           "otherwise raise credits=, which sizes the pools, or add connections with nconnect=." +
           pinned;
}

std::string on_keys(const Evidence& evidence) {
    const PathSample* path = path_with_most(evidence, &PathSample::key_waits);
    if (path == nullptr || !path->is_rdma()) return "Calls wait for keys. Raise keys=.";
    return fmt::format("Calls wait for keys, and the pool may have only {}. Raise keys=.", path->keys_limit);
}

std::string on_registration(const Evidence& evidence) {
    const std::string buffers = "In a program, use registered buffers from nfsrdma_alloc().";
    if (evidence.calls_fenced_by_client == 0)
        return "Making keys takes the time. Larger reads and writes need fewer. " + buffers;
    return fmt::format(
        "The client invalidated the keys of {} of {} calls itself. Mount with remoteinv, which "
        "needs a device with memory windows and a server that agrees. {}",
        evidence.calls_fenced_by_client, evidence.calls, buffers);
}

} // namespace

std::string advice_on(Cause cause, const Evidence& evidence) {
    switch (cause) {
    case Cause::slots:
        return "Calls wait for a slot of the NFSv4 session, and the server says how many there are. Raise "
               "its limit, or mount with vers=3, which needs none.";
    case Cause::connection:
        return "Calls wait for a connection. Check the server and the network; nfsrdma-stat dump says why "
               "each connection ended." +
               paths_that_are_down(evidence);
    case Cause::credits: return on_credits(evidence);
    case Cause::buffers: return on_buffers(evidence);
    case Cause::keys: return on_keys(evidence);
    case Cause::registration: return on_registration(evidence);
    case Cause::wire:
        return "Calls mostly wait for the server's reply, not for the client. Look at the server's disks and "
               "threads, and at the network. If both have room, keep more calls in flight, or add "
               "connections with nconnect=.";
    case Cause::copying:
        return "Copying takes the time. In a program, use registered buffers from nfsrdma_alloc(), in few "
               "pieces. With large calls, threads= shares the copying out.";
    case Cause::client:
        return "Calls wait for the client's own thread. Give it a processor to itself, make fewer and larger "
               "calls, or spread the work with threads=.";
    }
    return {};
}

std::string advice_with_no_calls(const Evidence& evidence) {
    if (!evidence.counters)
        return "The recording has no calls. It needs the event rpc_time, and a busy client.";
    uint64_t waiting = 0;
    for (const PathSample& path : evidence.counters->paths) waiting += path.calls_in_flight;
    const std::string down = paths_that_are_down(evidence);
    if (waiting > 0)
        return fmt::format("No calls completed, with {} in flight: check the server and the network.{}",
                           waiting, down);
    return "No calls completed, and none is in flight. Run this while the slow work is running." + down;
}

} // namespace nfsrdma::trace
