// The memory that a client's threads trace into: a ring file, or private memory where none can be made.
#pragma once

#include <bitset>
#include <mutex>
#include <span>
#include <string>

#include "trace/layout.hpp"

namespace nfsrdma::trace {

// Any thread may use it.
class RingStore {
public:
    explicit RingStore(size_t threads);
    RingStore(const RingStore&) = delete;
    RingStore& operator=(const RingStore&) = delete;
    ~RingStore();

    // Empty for private memory.
    const std::string& path() const { return path_; }
    // Why it is private memory.
    const std::string& obstacle() const { return obstacle_; }
    std::span<RingFile> rings() const { return rings_; }

    // A file that outlives its process stands for a crash. Readers that have it open go on.
    void remove_file() const;

    // Those that find no free row share the last.
    uint16_t claim_path();
    void release_path(uint16_t path);
    void drop_dead_readers();

private:
    void* map_new_file(size_t size);
    void* give_up(std::string obstacle);

    std::span<RingFile> rings_;
    int fd_ = -1;
    std::string path_;
    std::string obstacle_;
    std::mutex mutex_;
    std::bitset<max_paths> claimed_paths_;
};

} // namespace nfsrdma::trace
