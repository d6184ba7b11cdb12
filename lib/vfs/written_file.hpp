// All of a small file, as this mount has written it. The kernel cannot keep it: FUSE drops a file's pages
// when it sees a new mtime, whoever caused that.
#pragma once

#include "lib/proto/attributes.hpp"
#include "lib/vfs/cache_budget.hpp"
#include "rpc/io/memory.hpp"

namespace nfsrdma::vfs {

class WrittenFile final : public CacheBudget::Member {
public:
    WrittenFile(CacheBudget& budget, io::ConstBytes data, Stamp after)
        : Member(budget), stamp(after), bytes(data.begin(), data.end()) {
        charge(sizeof *this + data.size());
    }

    std::optional<Stamp> stamp; // unset once it has been evicted
    std::vector<std::byte> bytes;

private:
    void evict() override {
        stamp.reset();
        std::vector<std::byte>().swap(bytes);
        discharge();
    }
};

} // namespace nfsrdma::vfs
