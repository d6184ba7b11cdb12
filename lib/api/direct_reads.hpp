// Lets a thread that finds the client's loop taken make its blocking read on a lane, which it then drives
// itself. So threads that read side by side share no lock and no written memory.
#pragma once

#include <forward_list>

#include "lib/api/activity.hpp"
#include "lib/api/registered_memory.hpp"
#include "lib/client/mount.hpp"

struct nfsrdma_client; // NOLINT(readability-identifier-naming): the C API names it
struct nfsrdma_file;   // NOLINT(readability-identifier-naming)

namespace nfsrdma::api {

// An open file's leave to be read without asking home. It holds for as long as nothing is buffered or locked.
class Pass : io::Pinned {
public:
    // Keeps the file open while a read that began on a lane lasts, even if that ends at home.
    class Hold : io::Pinned {
    public:
        Hold(Pass& pass, size_t lane) : count_(pass.holds_[lane].count) { ++count_; }
        ~Hold() { count_.fetch_sub(1, std::memory_order_release); }

    private:
        std::atomic<size_t>& count_;
    };

    Pass(const File& file, size_t lanes) : file_(file), write_back_(*file.write_back()), holds_(lanes) {}

    // For any thread. Null while the pass is void. A ticket may be out of date, which the server then says.
    const Ticket* ticket() const { return revision_ == write_back_.revision() ? ticket_.load() : nullptr; }
    void make_void() { revision_ = 0; }

    // For home.
    void renew(const Backend& backend);
    io::Task<void> withdraw(io::Loop& home);

private:
    struct alignas(io::cache_line) Holds {
        std::atomic<size_t> count = 0;
    };

    const File& file_;
    const WriteBack& write_back_;
    std::vector<Holds> holds_; // by lane
    std::atomic<uint64_t> revision_ = 0;
    std::atomic<const Ticket*> ticket_ = nullptr;
    std::forward_list<Ticket> issued_; // a reader may still be using an earlier one
    bool is_withdrawn_ = false;
};

// What a lane keeps for such reads. It belongs to the lane's loop.
struct alignas(io::cache_line) LaneReads {
    RegisteredMemory memory;
    io::List<Activity> reads;
};

// What nfsrdma_pread() returns. Nothing, if the read was never meant for a lane.
std::optional<ssize_t> read_directly(nfsrdma_file& file, void* buffer, size_t count, uint64_t offset);

// Runs `body` on each lane in turn, and stops at its first failure. The caller owns no loop.
Result<void> on_each_lane(nfsrdma_client& client,
                          const std::function<Result<void>(size_t lane, LaneReads&)>& body);

} // namespace nfsrdma::api
