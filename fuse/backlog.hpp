// The requests that are read during a hand-over, and left for the next daemon to begin.
#pragma once

#include <linux/fuse.h>

#include <cstring>

#include "lib/proto/stored.hpp"

namespace nfsrdma::fuse {

// `request` is as /dev/fuse gives it.
inline fuse_in_header header_of(io::ConstBytes request) {
    fuse_in_header header{};
    std::memcpy(&header, request.data(), sizeof header);
    return header;
}

inline bool is_lock_request(uint32_t opcode) {
    return opcode == FUSE_SETLK || opcode == FUSE_SETLKW;
}

class Backlog {
public:
    struct Item {
        std::vector<std::byte> request;
        stored::Record unanswered;
    };

    // Locks come first, since a lock's request may wait for others.
    enum class Intake : uint8_t { nothing, locks, everything };

    // An INTERRUPT may be for a request here or for one in progress, so it is both kept and served.
    bool takes(uint32_t opcode) const {
        if (intake == Intake::nothing || opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET) return false;
        return intake == Intake::everything || is_lock_request(opcode) || opcode == FUSE_INTERRUPT;
    }
    void add(io::ConstBytes request, stored::Record unanswered);
    // In their order.
    std::vector<Item> take_all();
    std::vector<Item> take_all_but_locks();

    // Until one of those two.
    void record_in(rpc::Ledger& ledger);
    static Result<std::vector<std::vector<std::byte>>> left_in(const rpc::Heritage& heritage);

    Intake intake = Intake::nothing;

private:
    std::vector<Item> items_;
    std::vector<stored::Record> pieces_;
};

} // namespace nfsrdma::fuse
