// The writing side of a client's event ring.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "trace/clock.hpp"
#include "trace/probes.hpp"

namespace nfsrdma::trace {

class RingStore;

// Whom an event concerns. A task is one call, through all its attempts.
struct Origin {
    uint16_t path = 0;
    uint32_t task = 0;
    uint32_t xid = 0;
};

// Used by one thread at a time. It never blocks on a reader, and acts on nothing in the shared
// file but the switches, the audience and the request, so a reader that scribbles there can only spoil the
// trace.
class Tracer {
public:
    // Where no ring file can be made, events go to private memory and path() is empty.
    explicit Tracer(size_t threads = 1);
    // For the client's further threads, from 1.
    Tracer(const Tracer& first, size_t thread);
    Tracer(const Tracer&) = delete;
    Tracer& operator=(const Tracer&) = delete;
    ~Tracer();

    const std::string& path() const;
    // Why there is no ring file, for people. Empty if there is one.
    const std::string& obstacle() const;
    void set_source(std::string_view source);
    void set_mountpoint(std::string_view mountpoint);
    void set_transport(std::string_view transport);

    uint64_t now() { return clock_.now(); }
    // The client's, in which each thread writes only its own paths' rows.
    Counters& counters() { return first_->counters; }
    // For a process that ends in good order without destroying this.
    void remove_file() const;
    std::span<const RingFile> rings() const;
    // `name` must be a literal. Those that find no free row share the last.
    ProcedureCounters& procedure(std::string_view name);
    // A path's number is the row of its counters, which start at zero.
    uint16_t claim_path(std::string_view peer);
    void describe_path(uint16_t path, std::string_view transport);
    void release_path(uint16_t path);

    bool has_request() const { return ring_->request.load(std::memory_order_relaxed) != 0; }
    // The path that a reader wants disconnected, or `every_path`.
    std::optional<uint16_t> take_request();

    // Differs from before once a reader has come that lacks the earlier records.
    uint64_t audience() const { return first_->audience.load(std::memory_order_relaxed); }

    bool enabled(Event event) const {
        const auto number = static_cast<size_t>(event);
        return (first_->switches[number].load(std::memory_order_relaxed) | *probe_semaphores[number]) != 0;
    }

    template <Event event, class... Fields>
    void emit(const Origin& origin, const Fields&... fields) {
        if (enabled(event)) [[unlikely]] {
            pack<event>(origin, fields...);
        }
    }

private:
    template <class Field>
    static constexpr bool is_text = std::is_convertible_v<Field, std::string_view>;

    template <Event event, class... Fields>
    [[gnu::noinline]] void pack(const Origin& origin, const Fields&... fields) {
        constexpr EventSpec spec = event_table[static_cast<size_t>(event)];
        static_assert((size_t{is_text<Fields>} + ... + 0) == spec.text_fields());
        static_assert(sizeof...(Fields) == spec.number_fields() + spec.text_fields());
        Record& record = begin_record(event, origin);
        size_t words = 0;
        size_t text_end = spec.number_fields() * sizeof(uint64_t);
        [[maybe_unused]] const auto add = [&]<class Field>(const Field& field) {
            if constexpr (is_text<Field>) {
                text_end = add_text(record, text_end, field);
            } else {
                record.words[words++] = static_cast<uint64_t>(field);
            }
        };
        (add(fields), ...);
        end_record(event);
    }

    Record& begin_record(Event event, const Origin& origin);
    // Takes and gives an offset among the record's words, in bytes.
    static size_t add_text(Record& record, size_t offset, std::string_view text);
    void end_record(Event event);

    std::shared_ptr<RingStore> store_;
    RingFile* first_;
    RingFile* ring_;
    uint64_t written_ = 0;
    Clock clock_;
    std::vector<std::string_view> procedures_; // by row
};

} // namespace nfsrdma::trace
