// Recycles the memory that libnfs 4 provides for asynchronous calls, in sizes that are powers of two.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "compat/libnfs/types.hpp"

namespace nfsrdma::libnfs {

class BufferPool {
public:
    // Reads get registered memory. Writes do not: from there, each would wait to be stable.
    enum class Use : uint8_t { read, write };

    struct Return {
        void operator()(void* memory) const noexcept { pool->give_back(memory, *this); }

        BufferPool* pool;
        uint8_t order;
        bool is_registered;
    };
    using Buffer = std::unique_ptr<void, Return>;

    explicit BufferPool(nfs_context& context) : context_(context) {}
    BufferPool(const BufferPool&) = delete;
    BufferPool& operator=(const BufferPool&) = delete;
    ~BufferPool();

    Buffer take(Use use, size_t size);
    Buffer copy_of(const void* bytes, size_t size);
    // They went with the client.
    void forget_registered();

private:
    static constexpr uint8_t smallest_order = 12;
    static constexpr uint8_t largest_order = 24;
    static constexpr size_t most_idle_bytes = size_t{128} << 20;

    std::vector<void*>& idle(bool is_registered, uint8_t order) {
        return idle_[is_registered ? 1 : 0][order];
    }
    void give_back(void* memory, Return kind) noexcept;

    nfs_context& context_;
    std::array<std::array<std::vector<void*>, largest_order + 1>, 2> idle_;
    size_t idle_bytes_ = 0;
};

} // namespace nfsrdma::libnfs
