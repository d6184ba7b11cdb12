// Records that outlive their process, in memory that another one keeps. A mount's daemon writes there all
// that the next daemon needs to take its place.
//
// The process may be killed between any two instructions. A record is then found whole, as it was before a
// store or after it, and stores to different records are found in the order in which they were made.
#pragma once

#include <functional>
#include <span>

#include "rpc/io/descriptor.hpp"
#include "rpc/io/intrusive.hpp"
#include "rpc/xdr/decoder.hpp"
#include "rpc/xdr/encoder.hpp"

namespace nfsrdma::rpc {

// It belongs to one thread, and outlives its records.
class Ledger : io::NonMovable {
public:
    struct Block;

    // Erased when it is destroyed. A record's type has XDR_FIELDS and a `kind`, which is not 0.
    class Record {
    public:
        Record() = default;
        Record(Record&& other) noexcept
            : ledger_(other.ledger_), block_(std::exchange(other.block_, nullptr)) {}
        Record& operator=(Record other) noexcept {
            std::swap(ledger_, other.ledger_);
            std::swap(block_, other.block_);
            return *this;
        }
        ~Record() { erase(); }

        template <class T>
        void store(Ledger& ledger, const T& value) {
            xdr::Encoder measure;
            measure(value);
            Block* next = ledger.allocate(measure.size());
            if (next == nullptr) return;
            xdr::Encoder encoder(body_of(*next));
            encoder(value);
            publish(ledger, *next, static_cast<uint32_t>(T::kind));
        }
        void erase() {
            if (block_ != nullptr) ledger_->release(*std::exchange(block_, nullptr));
        }
        explicit operator bool() const { return block_ != nullptr; }

    private:
        void publish(Ledger& ledger, Block& next, uint32_t kind);

        Ledger* ledger_ = nullptr;
        Block* block_ = nullptr;
    };

    static constexpr size_t largest_record = 16'000;
    static constexpr size_t scratch_size = 4096;

    // `format` is a line with the name and version of the records' layout.
    static Result<std::unique_ptr<Ledger>> create(std::string_view format);
    ~Ledger();

    int descriptor() const { return file_.get(); }
    // For records that refer to each other. It is never 0.
    uint64_t new_key() { return ++last_id_; }
    // Zero at first, and not ordered with the records. Any thread may write there.
    io::Bytes scratch() const;
    // Gives back the pages that hold no record.
    void trim();

    // Told once that a record could not be stored. Nobody can take over from then on.
    std::function<void(const Error&)> on_failure = [](const Error&) {};
    // Given a descriptor that must stay open even if this process is killed.
    std::function<void(int)> keep_open = [](int) {};

private:
    explicit Ledger(io::Descriptor file) : file_(std::move(file)) {}

    static io::Bytes body_of(Block& block);
    std::byte* slab(size_t number) const;
    Result<std::byte*> take_slab();
    Block* allocate(size_t size);
    void release(Block& block);

    io::Descriptor file_;
    std::vector<std::byte*> mappings_;
    size_t slabs_ = 0; // that have ever been used
    std::vector<size_t> empty_slabs_;
    std::array<Block*, 24> free_{}; // by class of size
    uint64_t last_id_ = 0;
};

// What a ledger holds, once its writer has ended or stands still.
class Heritage {
public:
    static Result<Heritage> read(int descriptor, std::string_view format);

    // In the order in which they were first stored.
    template <class T>
    Result<std::vector<T>> all() const {
        std::vector<T> values;
        for (const Entry& entry : entries_) {
            if (entry.kind != static_cast<uint32_t>(T::kind)) continue;
            xdr::Decoder decoder(entry.body);
            decoder(values.emplace_back());
            if (!decoder.ok() || !decoder.rest().empty()) return damaged();
        }
        return values;
    }
    io::ConstBytes scratch() const;

    static Error damaged();

private:
    struct Entry {
        uint64_t id;
        uint32_t kind;
        uint16_t version;
        io::ConstBytes body;
    };

    Result<void> collect(const std::byte* slab);

    std::shared_ptr<const std::byte> mapping_;
    std::vector<Entry> entries_;
};

} // namespace nfsrdma::rpc
