// The file is a run of slabs. The first holds the Front and the scratch space. Each other one has the size of
// its blocks, or 0, and then the blocks.
#include "rpc/ledger.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>
#include <bit>

namespace nfsrdma::rpc {

struct Ledger::Block {
    uint32_t kind; // 0 while it is free
    uint16_t size;
    uint16_t version; // a store that was cut short leaves two in a row
    union {
        uint64_t id;
        Block* next_free;
    };
};

namespace {

using Block = Ledger::Block;

constexpr size_t slab_size = size_t{64} << 10;
constexpr size_t slabs_per_mapping = 16;
constexpr size_t mapping_size = slab_size * slabs_per_mapping;
constexpr size_t first_block = sizeof(Block);
// Up to `finely_sized`, blocks come in steps of `grain`, and from there in powers of two.
constexpr size_t grain = 32;
constexpr size_t finely_sized = 512;

struct Front {
    std::array<char, 56> format;
    uint64_t is_incomplete;
    std::array<std::byte, Ledger::scratch_size> scratch;
};

size_t block_size_for(size_t body) {
    const size_t size = sizeof(Block) + body;
    return size <= finely_sized ? (size + grain - 1) / grain * grain : std::bit_ceil(size);
}

size_t class_of(size_t block_size) {
    if (block_size <= finely_sized) return block_size / grain;
    return finely_sized / grain + static_cast<size_t>(std::countr_zero(block_size / finely_sized));
}

uint32_t block_size_in(const std::byte* slab) {
    return *reinterpret_cast<const uint32_t*>(slab);
}

template <class Byte>
auto blocks_in(Byte* slab) {
    using Found = std::conditional_t<std::is_const_v<Byte>, const Block, Block>;
    const size_t size = block_size_in(slab);
    std::vector<Found*> blocks;
    for (size_t at = first_block; size > 0 && at + size <= slab_size; at += size)
        blocks.push_back(reinterpret_cast<Found*>(slab + at));
    return blocks;
}

// The reader comes after this thread's end, so only the compiler could change the order.
void set_kind(Block& block, uint32_t kind) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    std::atomic_ref(block.kind).store(kind, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
}

} // namespace

Result<std::unique_ptr<Ledger>> Ledger::create(std::string_view format) {
    TRY_ASSIGN(io::Descriptor file,
               io::Descriptor::adopt(memfd_create("nfsrdma-ledger", MFD_CLOEXEC), "memfd_create"));
    std::unique_ptr<Ledger> ledger(new Ledger(std::move(file)));
    TRY_ASSIGN(std::byte * first, ledger->take_slab());
    auto& name = reinterpret_cast<Front*>(first)->format;
    format.copy(name.data(), name.size() - 1);
    return ledger;
}

Ledger::~Ledger() {
    for (std::byte* mapping : mappings_) munmap(mapping, mapping_size);
}

io::Bytes Ledger::scratch() const {
    return reinterpret_cast<Front*>(slab(0))->scratch;
}

io::Bytes Ledger::body_of(Block& block) {
    return {reinterpret_cast<std::byte*>(&block + 1), block.size};
}

std::byte* Ledger::slab(size_t number) const {
    return mappings_[number / slabs_per_mapping] + number % slabs_per_mapping * slab_size;
}

// Its pages are claimed now, since a want of them would later be a SIGBUS.
Result<std::byte*> Ledger::take_slab() {
    const size_t number = empty_slabs_.empty() ? slabs_ : empty_slabs_.back();
    const auto offset = static_cast<off_t>(number * slab_size);
    if (TEMP_FAILURE_RETRY(fallocate(file_.get(), 0, offset, slab_size)) != 0)
        return Error::from_errno("cannot keep the mount's state in shared memory");
    if (number == mappings_.size() * slabs_per_mapping) {
        void* mapping = mmap(nullptr, mapping_size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), offset);
        if (mapping == MAP_FAILED) return Error::from_errno("cannot map the mount's state");
        mappings_.push_back(static_cast<std::byte*>(mapping));
    }
    if (number == slabs_) {
        ++slabs_;
    } else {
        empty_slabs_.pop_back();
    }
    return slab(number);
}

Block* Ledger::allocate(size_t size) {
    uint64_t& is_incomplete = reinterpret_cast<Front*>(slab(0))->is_incomplete;
    if (is_incomplete != 0) return nullptr;
    const size_t block_size = block_size_for(std::min(size, largest_record));
    Block*& first = free_.at(class_of(block_size));
    if (first == nullptr || size > largest_record) {
        const Result<std::byte*> fresh =
            size > largest_record ? Error(Layer::system, EMSGSIZE, "a record is too long") : take_slab();
        if (!fresh) {
            is_incomplete = 1;
            on_failure(fresh.error());
            return nullptr;
        }
        *reinterpret_cast<uint32_t*>(*fresh) = static_cast<uint32_t>(block_size);
        for (Block* block : blocks_in(*fresh)) block->next_free = std::exchange(first, block);
    }
    Block* block = std::exchange(first, first->next_free); // NOLINT(*NullDereference): a slab has blocks
    block->size = static_cast<uint16_t>(size);
    return block;
}

void Ledger::release(Block& block) {
    set_kind(block, 0);
    block.next_free = std::exchange(free_.at(class_of(block_size_for(block.size))), &block);
}

void Ledger::Record::publish(Ledger& ledger, Block& next, uint32_t kind) {
    next.id = block_ != nullptr ? block_->id : ledger.new_key();
    next.version = block_ != nullptr ? static_cast<uint16_t>(block_->version + 1) : uint16_t{0};
    set_kind(next, kind);
    erase();
    ledger_ = &ledger;
    block_ = &next;
}

void Ledger::trim() {
    free_ = {};
    std::ranges::sort(empty_slabs_);
    const std::vector<size_t> were_empty = empty_slabs_;
    for (size_t number = 1; number < slabs_; ++number) {
        if (std::ranges::binary_search(were_empty, number)) continue;
        std::vector<Block*> blocks = blocks_in(slab(number));
        const size_t used = std::erase_if(blocks, [](const Block* block) { return block->kind != 0; });
        if (used == 0 && madvise(slab(number), slab_size, MADV_REMOVE) == 0) {
            empty_slabs_.push_back(number);
            continue;
        }
        Block*& first = free_.at(class_of(block_size_in(slab(number))));
        for (Block* block : blocks) block->next_free = std::exchange(first, block);
    }
}

Error Heritage::damaged() {
    return {Layer::system, EBADMSG, "the mount's state is damaged"};
}

Result<Heritage> Heritage::read(int descriptor, std::string_view format) {
    struct stat status{};
    if (fstat(descriptor, &status) != 0) return Error::from_errno("cannot read the mount's state");
    const auto size = static_cast<size_t>(status.st_size);
    if (size < slab_size) return damaged();
    void* mapping = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (mapping == MAP_FAILED) return Error::from_errno("cannot map the mount's state");
    Heritage heritage;
    heritage.mapping_.reset(static_cast<const std::byte*>(mapping),
                            [mapping, size](const std::byte*) { munmap(mapping, size); });

    const Front& front = *static_cast<const Front*>(mapping);
    const std::string found(front.format.data(), strnlen(front.format.data(), front.format.size()));
    if (found != format) {
        return Error(Layer::usage, ENOTSUP,
                     "the mount's state has the format '" + found + "', and this program reads '" +
                         std::string(format) + "'");
    }
    if (front.is_incomplete != 0) return Error(Layer::system, ENOSPC, "the mount's state is incomplete");
    for (size_t at = slab_size; at + slab_size <= size; at += slab_size)
        TRY(heritage.collect(heritage.mapping_.get() + at));

    std::ranges::sort(heritage.entries_, [](const Entry& one, const Entry& other) {
        return one.id != other.id ? one.id < other.id : static_cast<int16_t>(one.version - other.version) > 0;
    });
    const auto replaced = std::ranges::unique(heritage.entries_, {}, &Entry::id);
    heritage.entries_.erase(replaced.begin(), replaced.end());
    return heritage;
}

Result<void> Heritage::collect(const std::byte* slab) {
    const size_t block_size = block_size_in(slab);
    if (block_size % grain != 0) return damaged();
    for (const Block* block : blocks_in(slab)) {
        if (block->kind == 0) continue;
        if (block_size_for(block->size) != block_size) return damaged();
        const io::ConstBytes body(reinterpret_cast<const std::byte*>(block + 1), block->size);
        entries_.push_back({block->id, block->kind, block->version, body});
    }
    return {};
}

io::ConstBytes Heritage::scratch() const {
    return reinterpret_cast<const Front*>(mapping_.get())->scratch;
}

} // namespace nfsrdma::rpc
