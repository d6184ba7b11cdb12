#include "trace/tracer.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "trace/ring_store.hpp"

namespace nfsrdma::trace {
namespace {

// A killed reader costs at most this many more records, and an idle client needs no timer.
constexpr uint64_t records_between_reader_checks = 4096;

constexpr uint64_t cells_fetched_ahead = 4;

static_assert(event_table.size() <= max_events);

// Returns the room left after the text and its NUL.
std::span<char> put_text(std::span<char> room, std::string_view text) {
    // Not memcpy: knowing the bound, g++ makes that a string instruction, which is slow to start.
    const size_t length = std::min(text.size(), room.size());
    if (length > 0) std::memmove(room.data(), text.data(), length);
    if (length == room.size()) return {};
    room[length] = '\0';
    return room.subspan(length + 1);
}

// No store to the record may be seen before this one. x86 keeps stores in order by itself.
void clear_stamp(Cell& cell) {
#ifdef __x86_64__
    cell.stamp.store(0, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
#else
    cell.stamp.exchange(0, std::memory_order_acquire);
#endif
}

} // namespace

Tracer::Tracer(size_t threads)
    : store_(std::make_shared<RingStore>(threads)), first_(store_->rings().data()), ring_(first_) {
    std::string schema;
    for (size_t i = 0; i < event_table.size(); ++i) {
        schema.append(event_table[i].name).append("\t").append(event_table[i].format).append("\n");
        if (event_table[i].mode == Mode::always) ring_->switches[i] = 1U << client_slot;
    }
    put_text(ring_->schema, schema);
    ring_->pid = static_cast<uint32_t>(getpid());
    ring_->version = ring_version;
    ring_->counters.started_ns.set(now());
    procedures_.reserve(max_procedures);
    std::atomic_signal_fence(std::memory_order_release);
    ring_->magic = ring_magic;
}

Tracer::Tracer(const Tracer& first, size_t thread)
    : store_(first.store_), first_(first.first_), ring_(&store_->rings()[thread]) {
    procedures_.reserve(max_procedures);
}

Tracer::~Tracer() = default;

const std::string& Tracer::path() const {
    return store_->path();
}

const std::string& Tracer::obstacle() const {
    return store_->obstacle();
}

void Tracer::remove_file() const {
    store_->remove_file();
}

std::span<const RingFile> Tracer::rings() const {
    return store_->rings();
}

void Tracer::set_source(std::string_view source) {
    put_text(ring_->source, source);
}

void Tracer::set_mountpoint(std::string_view mountpoint) {
    put_text(ring_->mountpoint, mountpoint);
}

void Tracer::set_transport(std::string_view transport) {
    put_text(ring_->transport, transport);
}

ProcedureCounters& Tracer::procedure(std::string_view name) {
    auto row = std::ranges::find_if(procedures_, [name](std::string_view known) {
        return known.size() == name.size() && (known.data() == name.data() || known == name);
    });
    auto& rows = ring_->counters.procedures;
    if (row == procedures_.end() && procedures_.size() == max_procedures) return rows.back();
    if (row == procedures_.end()) {
        put_text(rows[procedures_.size()].name, name);
        row = procedures_.insert(row, name);
    }
    return rows[static_cast<size_t>(row - procedures_.begin())];
}

uint16_t Tracer::claim_path(std::string_view peer) {
    const uint16_t path = store_->claim_path();
    PathCounters& row = *std::construct_at(&counters().paths[path]);
    row.thread.set(static_cast<uint64_t>(ring_ - first_));
    put_text(row.peer, peer);
    return path;
}

void Tracer::describe_path(uint16_t path, std::string_view transport) {
    put_text(counters().paths[path].transport, transport);
}

void Tracer::release_path(uint16_t path) {
    counters().paths[path].state.set(static_cast<uint64_t>(PathState::unused));
    store_->release_path(path);
}

std::optional<uint16_t> Tracer::take_request() {
    const uint64_t path = ring_->request.exchange(0, std::memory_order_relaxed) - disconnect_request;
    return path <= every_path ? std::optional(static_cast<uint16_t>(path)) : std::nullopt;
}

Record& Tracer::begin_record(Event event, const Origin& origin) {
    const uint64_t time = clock_.now();
    Cell& cell = ring_->cells[written_ % ring_records];
    clear_stamp(cell);

    Record& record = cell.record;
    record.time_ns = time;
    record.task = origin.task;
    record.xid = origin.xid;
    record.event = static_cast<uint16_t>(event);
    record.path = origin.path;
    return record;
}

size_t Tracer::add_text(Record& record, size_t offset, std::string_view text) {
    const std::span<char> words(reinterpret_cast<char*>(record.words.data()), sizeof record.words);
    return words.size() - put_text(words.subspan(offset), text).size();
}

void Tracer::end_record(Event event) {
    Cell& cell = ring_->cells[written_ % ring_records];
    cell.stamp.store(++written_, std::memory_order_release);
    ring_->written.store(written_, std::memory_order_release);
    if (*probe_semaphores[static_cast<size_t>(event)] != 0) fire_probe(event, cell.record);
    // The ring is larger than the nearer caches.
    __builtin_prefetch(&ring_->cells[(written_ + cells_fetched_ahead) % ring_records], 1);
    if (written_ % records_between_reader_checks == 0) store_->drop_dead_readers();
}

} // namespace nfsrdma::trace
