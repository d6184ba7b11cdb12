// A mount's requests, added up by process, user and file.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "trace/schema.hpp"

namespace nfsrdma::trace {

struct Usage {
    uint64_t requests = 0;
    uint64_t metadata_requests = 0;
    uint64_t errors = 0;
    uint64_t read_bytes = 0;
    uint64_t written_bytes = 0;
    uint64_t nanoseconds = 0;

    void add(const Usage& other);
};

// The kernel's own requests have no uid.
using User = std::optional<uint32_t>;

struct ProcessUsage {
    uint32_t pid = 0; // 0 for the kernel, and for callers that the daemon cannot see
    User uid;
    std::string command; // empty if it is not known
    Usage usage;
};

struct UserUsage {
    User uid;
    Usage usage;
};

struct FileUsage {
    uint64_t node = 0;
    std::string path; // empty if it is not known; a directory's ends in a slash
    Usage usage;
};

class Load {
public:
    explicit Load(const Schema& schema);

    // fuse_done, fuse_caller, fuse_file or `lost`.
    void take(const Record& record);

    uint64_t lost() const { return lost_; }
    const Usage& total() const { return total_; }
    // From the first request's start to the last one's end.
    uint64_t span_ns() const { return last_ns_ - std::min(first_ns_, last_ns_); }
    std::vector<ProcessUsage> by_process() const;
    std::vector<UserUsage> by_user() const;
    std::vector<FileUsage> by_file() const;

private:
    struct Caller {
        uint32_t process = 0;
        std::string command;
    };

    void take_request(const Record& record);
    void take_name(const DecodedEvent& event);

    const Schema& schema_;
    size_t request_event_ = schema_.number_of("fuse_done");
    size_t opcode_ = schema_.word_of("fuse_done", "operation");
    size_t node_ = schema_.word_of("fuse_done", "node");
    size_t uid_ = schema_.word_of("fuse_done", "uid");
    size_t thread_ = schema_.word_of("fuse_done", "pid");
    size_t error_ = schema_.word_of("fuse_done", "error");
    size_t bytes_ = schema_.word_of("fuse_done", "bytes");
    size_t latency_ = schema_.word_of("fuse_done", "latency_ns");

    std::map<std::pair<uint32_t, User>, Usage> threads_;
    std::unordered_map<uint32_t, Caller> callers_; // by thread
    std::unordered_map<uint64_t, FileUsage> files_;
    Usage total_;
    uint64_t lost_ = 0;
    uint64_t first_ns_ = UINT64_MAX;
    uint64_t last_ns_ = 0;
};

} // namespace nfsrdma::trace
