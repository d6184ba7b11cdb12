#include "trace/stat/load.hpp"

#include <linux/fuse.h>
#include <linux/limits.h>

#include <algorithm>

namespace nfsrdma::trace {
namespace {

bool moves_data(uint64_t opcode) {
    constexpr std::array<uint64_t, 6> opcodes{FUSE_READ,      FUSE_WRITE, FUSE_FSYNC,
                                              FUSE_FALLOCATE, FUSE_LSEEK, FUSE_COPY_FILE_RANGE};
    return std::ranges::count(opcodes, opcode) > 0;
}

// FUSE sends a release, and a mapping's dirty pages, in nobody's name, which looks like root's.
bool is_kernels_own(uint64_t opcode, uint32_t thread, uint32_t uid) {
    return opcode == FUSE_RELEASE || opcode == FUSE_RELEASEDIR ||
           (opcode == FUSE_WRITE && thread == 0 && (uid == 0 || uid == UINT32_MAX));
}

} // namespace

void Usage::add(const Usage& other) {
    requests += other.requests;
    metadata_requests += other.metadata_requests;
    errors += other.errors;
    read_bytes += other.read_bytes;
    written_bytes += other.written_bytes;
    nanoseconds += other.nanoseconds;
}

Load::Load(const Schema& schema) : schema_(schema) {}

void Load::take(const Record& record) {
    if (record.event == lost_event) {
        lost_ += record.words[0];
    } else if (record.event == request_event_) {
        take_request(record);
    } else {
        take_name(schema_.decode(record));
    }
}

void Load::take_request(const Record& record) {
    const uint64_t opcode = record.words[opcode_];
    const uint64_t bytes = record.words[bytes_];
    const uint64_t latency = record.words[latency_];
    const Usage usage{.requests = 1,
                      .metadata_requests = moves_data(opcode) ? 0U : 1U,
                      .errors = record.words[error_] != 0 ? 1U : 0U,
                      .read_bytes = opcode == FUSE_READ ? bytes : 0,
                      .written_bytes = opcode == FUSE_WRITE || opcode == FUSE_COPY_FILE_RANGE ? bytes : 0,
                      // Waiting for a lock loads nothing.
                      .nanoseconds = opcode == FUSE_SETLKW ? 0 : latency};
    const auto thread = static_cast<uint32_t>(record.words[thread_]);
    const auto uid = static_cast<uint32_t>(record.words[uid_]);
    threads_[is_kernels_own(opcode, thread, uid) ? std::pair(0U, User()) : std::pair(thread, User(uid))].add(
        usage);
    files_[record.words[node_]].usage.add(usage);
    total_.add(usage);
    first_ns_ = std::min(first_ns_, record.time_ns - std::min(record.time_ns, latency));
    last_ns_ = std::max(last_ns_, record.time_ns);
}

// The latest name counts.
void Load::take_name(const DecodedEvent& event) {
    if (event.name == "fuse_caller") {
        callers_[static_cast<uint32_t>(event["pid"].number)] = {
            static_cast<uint32_t>(event["process"].number), event["command"].text};
    } else if (event.name == "fuse_file") {
        std::string& path = files_[event["node"].number].path;
        const uint64_t offset = event["offset"].number;
        if (offset == 0) path.clear();
        if (offset == path.size() && offset <= uint64_t{2} * PATH_MAX) path += event["part"].text;
    }
}

std::vector<ProcessUsage> Load::by_process() const {
    std::map<std::pair<uint32_t, User>, ProcessUsage> processes;
    for (const auto& [sender, usage] : threads_) {
        const auto& [thread, uid] = sender;
        const auto caller = callers_.find(thread);
        const uint32_t pid = caller != callers_.end() ? caller->second.process : thread;
        ProcessUsage& process = processes.try_emplace({pid, uid}, ProcessUsage{pid, uid}).first->second;
        if (caller != callers_.end()) process.command = caller->second.command;
        process.usage.add(usage);
    }
    std::vector<ProcessUsage> rows;
    rows.reserve(processes.size());
    for (auto& [key, process] : processes) rows.push_back(std::move(process));
    return rows;
}

std::vector<UserUsage> Load::by_user() const {
    std::map<User, Usage> users;
    for (const auto& [sender, usage] : threads_) users[sender.second].add(usage);
    std::vector<UserUsage> rows;
    rows.reserve(users.size());
    for (const auto& [uid, usage] : users) rows.push_back({uid, usage});
    return rows;
}

std::vector<FileUsage> Load::by_file() const {
    std::vector<FileUsage> rows;
    for (const auto& [node, file] : files_) {
        if (file.usage.requests > 0) rows.push_back({node, file.path, file.usage});
    }
    return rows;
}

} // namespace nfsrdma::trace
