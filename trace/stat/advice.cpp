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
        if (path.role != PathRole::locks && (found == nullptr || path.*counter > found->*counter))
            found = &path;
    }
    return found;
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

std::string on_data(const Evidence& evidence) {
    constexpr uint64_t small_transfer = 16 << 10;
    const uint64_t size = evidence.transferred_bytes / std::max<uint64_t>(evidence.transfers, 1);
    if (evidence.transfers > 0 && size < small_transfer) {
        return fmt::format(
            "Reads and writes wait for the server's reply, and carry only {} each, so latency sets the pace "
            "and "
            "not bandwidth. Use larger ones, fewer fsyncs, or more at once.",
            brief_bytes(static_cast<double>(size)));
    }
    return "Reads and writes mostly wait for the server's reply, not for the client. Look at the server's "
           "disks "
           "and threads, and at the network. If both have room, keep more calls in flight, or add "
           "connections with nconnect=.";
}

struct Family {
    std::string_view procedures; // each between blanks
    std::string_view remedy;
};
constexpr std::array<Family, 5> families{{
    {" LOOKUP LOOKUPP GETATTR ACCESS READLINK GETACL GETXATTR LISTXATTRS ",
     "If other hosts seldom change these files, cache for longer with actimeo= and nocto, and use neither "
     "noac nor lookupcache=none."},
    {" OPEN OPEN_CONFIRM OPEN_DOWNGRADE CLOSE DELEGRETURN ",
     "Keep files open, let the server grant delegations, or mount with vers=3, which has no OPEN or CLOSE."},
    {" CREATE MKDIR MKNOD SYMLINK LINK REMOVE RMDIR RENAME SETATTR SETACL SETXATTR REMOVEXATTR ",
     "The server makes each change stable before it replies, so a faster journal there helps; so does "
     "keeping scratch files local."},
    {" READDIR READDIRPLUS ",
     "List large directories less often, or split them; acdirmin= keeps listings for longer."},
    {" LOCK LOCKT LOCKU NLM_LOCK NLM_TEST NLM_UNLOCK FREE_STATEID RELEASE_LOCKOWNER ",
     "If only this host uses these locks, mount with local_lock=all."},
}};

std::string_view remedy_for_metadata(const Evidence& evidence) {
    std::array<uint64_t, families.size()> spent{};
    for (const auto& [procedure, tally] : evidence.metadata) {
        for (size_t i = 0; i < families.size(); ++i) {
            if (families[i].procedures.find(" " + procedure + " ") != std::string_view::npos)
                spent[i] += tally.nanoseconds;
        }
    }
    const auto* most = std::ranges::max_element(spent);
    return *most == 0 ? "" : families.at(static_cast<size_t>(most - spent.begin())).remedy;
}

std::string on_metadata(const Evidence& evidence) {
    constexpr size_t most_named = 3;
    std::vector<std::pair<std::string, Tally>> ranked(evidence.metadata.begin(), evidence.metadata.end());
    std::ranges::sort(ranked, std::greater(), [](const auto& item) { return item.second.nanoseconds; });
    ranked.resize(std::min(ranked.size(), most_named));
    std::string names;
    for (const auto& [procedure, tally] : ranked) names += (names.empty() ? "" : ", ") + printable(procedure);
    const uint64_t calls = evidence.metadata_calls();
    const std::string_view remedy = remedy_for_metadata(evidence);
    return fmt::format(
        "{} of {} calls were for metadata, above all {}, at {} each. Round trips set the pace, so more "
        "bandwidth "
        "will not help: work on many files at once, or pack small files into large ones.{}{}",
        calls, evidence.calls, names,
        brief_time(static_cast<double>(evidence.spent(Cause::metadata)) / static_cast<double>(calls)),
        remedy.empty() ? "" : " ", remedy);
}

std::string on_daemon(const Evidence& evidence) {
    const bool may_lack_calls = !evidence.counters && evidence.calls == 0;
    return fmt::format(
        "The daemon spends the time on {} requests, with no call under way, so the server is not the limit. "
        "Make "
        "fewer and larger system calls, and leave the daemon a processor. The library and nfsrdma cp avoid "
        "FUSE.{}",
        evidence.requests,
        may_lack_calls ? " But this holds only if the recording was made with the events rpc_*." : "");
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
    case Cause::wire: return on_data(evidence);
    case Cause::copying:
        return "Copying takes the time. In a program, use registered buffers from nfsrdma_alloc(), in few "
               "pieces. With large calls, threads= shares the copying out.";
    case Cause::client:
        return "Calls wait for the client's own thread. Give it a processor to itself, make fewer and larger "
               "calls, or spread the work with threads=.";
    case Cause::metadata: return on_metadata(evidence);
    case Cause::ticket:
        return "The wait is for a Kerberos ticket or context, not for the NFS server's network. Check that "
               "the "
               "KDC answers, that the user's ticket is valid (klist), and the client's log.";
    case Cause::held:
        return "The server says to try again later, or the client is recovering its state. That is usual for "
               "a "
               "grace period after a restart, and while a delegation is recalled. If it lasts, see the "
               "server's log.";
    case Cause::fuse: return on_daemon(evidence);
    case Cause::queue:
        return "Requests wait in the kernel, for the daemon or for their programs to run again. Each costs "
               "two "
               "switches of process, so make fewer and larger ones, leave the daemon a processor, and try "
               "busypoll= or io_uring. The library and nfsrdma cp avoid FUSE.";
    case Cause::locks:
        return "Another process or host holds the lock; neither the network nor the server is slow. Look in "
               "/proc/locks on the server for the holder.";
    }
    return {};
}

std::string advice_when_idle(const Evidence& evidence) {
    if (!evidence.counters)
        return "The recording has no calls. It needs the event rpc_time, and a busy client.";
    const bool may_wait_unseen = evidence.uses_kerberos && !evidence.is_mount;
    return fmt::format(
        "No calls completed, and none waits. Run this while the slow work is running.{}{}",
        may_wait_unseen ? " If it is, check the Kerberos KDC: NFSv4 makes no call without a ticket." : "",
        paths_that_are_down(evidence));
}

std::string slow_data_server(const Evidence& evidence) {
    constexpr double telling_ratio = 3;
    if (!evidence.counters) return {};
    std::vector<std::pair<double, std::string>> latencies;
    for (const PathSample& path : evidence.counters->paths) {
        const auto seen = evidence.transfers_by_path.find(path.number);
        if (path.role != PathRole::data_server || seen == evidence.transfers_by_path.end()) continue;
        latencies.emplace_back(
            static_cast<double>(seen->second.nanoseconds) / static_cast<double>(seen->second.calls),
            path.peer);
    }
    if (latencies.size() < 2) return {};
    std::ranges::sort(latencies);
    const double usual = latencies[(latencies.size() - 1) / 2].first;
    const auto& [longest, peer] = latencies.back();
    if (longest < telling_ratio * usual) return {};
    return fmt::format(
        "Data server {} is slow: its reads and writes take {} each, and those of the others {}. ",
        printable(peer), brief_time(longest), brief_time(usual));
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

} // namespace nfsrdma::trace
