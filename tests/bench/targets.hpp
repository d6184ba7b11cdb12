// The clients under comparison, behind one interface so that one load generator drives them all.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

namespace nfsrdma::bench {

struct Transfer {
    bool is_write = false;
    size_t slot = 0; // which part of the target's memory it uses
    size_t size = 0;
    uint64_t offset = 0;
};

// Failures throw. Once it is open, it allocates nothing of its own.
class Target {
public:
    static constexpr size_t max_depth = 512;
    static constexpr size_t memory_size = size_t{8} << 20;
    static constexpr int filler = 0x5a;

    Target() = default;
    Target(const Target&) = delete;
    Target& operator=(const Target&) = delete;
    virtual ~Target() = default;

    virtual void submit(std::span<const Transfer> transfers) = 0;
    // Makes every write that has ended stable.
    virtual void sync() = 0;

    // Waits for at least one transfer, and gives the slots of those that ended, until the next call.
    std::span<const size_t> reap() {
        if (ended_count_ == 0) wait();
        return {ended_.data(), std::exchange(ended_count_, 0)};
    }

protected:
    virtual void wait() = 0;
    void note_ended(size_t slot) { ended_.at(ended_count_++) = slot; }
    bool has_ended() const { return ended_count_ > 0; }

private:
    std::array<size_t, max_depth> ended_{};
    size_t ended_count_ = 0;
};

enum class Memory : uint8_t { registered, ordinary };

// The asynchronous C API. From registered memory, a write is stable when it ends. `idle_opens` more files
// stay open beside it.
std::unique_ptr<Target> open_with_library(const std::string& url, const std::string& name,
                                          Memory memory = Memory::registered, size_t idle_opens = 0);
// Linux AIO with O_DIRECT, on any mount.
std::unique_ptr<Target> open_direct(const std::string& path);
// pread and pwrite through the page cache, on any mount.
std::unique_ptr<Target> open_buffered(const std::string& path);
// The same, with O_APPEND, on an emptied file.
std::unique_ptr<Target> open_to_append(const std::string& path);
// An fstat in place of each transfer.
std::unique_ptr<Target> open_to_examine(const std::string& path);
// Whichever libnfs.so.13 the program is run with.
std::unique_ptr<Target> open_with_libnfs(const std::string& url, const std::string& name);

// Throws the library's message.
void check_library(int64_t result);

} // namespace nfsrdma::bench
