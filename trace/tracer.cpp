#include "trace/tracer.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

#include "trace/registry.hpp"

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

Tracer::Tracer() {
    if (!create_file()) {
        void* memory =
            mmap(nullptr, sizeof(RingFile), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED) throw std::bad_alloc();
        ring_ = static_cast<RingFile*>(memory);
    }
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

bool Tracer::create_file() {
    remove_stale_rings();
    const std::string folder = own_ring_folder();
    if (folder.empty()) return false;
    constexpr std::string_view suffix = ".ring";
    std::string path = folder + "/" + std::to_string(getpid()) + "-XXXXXX" + std::string(suffix);
    const int fd = mkostemps(path.data(), suffix.size(), O_CLOEXEC);
    if (fd < 0) return false;
    void* memory = MAP_FAILED;
    // Allocated now, because touching a hole in a full tmpfs would raise SIGBUS.
    if (claim_slot(fd, client_slot) && posix_fallocate(fd, 0, sizeof(RingFile)) == 0) {
        memory = mmap(nullptr, sizeof(RingFile), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    }
    if (memory == MAP_FAILED) {
        unlink(path.c_str());
        close(fd);
        return false;
    }
    ring_ = static_cast<RingFile*>(memory);
    fd_ = fd;
    path_ = std::move(path);
    return true;
}

Tracer::~Tracer() {
    munmap(ring_, sizeof(RingFile));
    if (fd_ < 0) return;
    unlink(path_.c_str());
    close(fd_);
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
    uint16_t path = 0;
    while (claimed_paths_[path] && path + 1U < max_paths) ++path;
    claimed_paths_.set(path);
    put_text(std::construct_at(&ring_->counters.paths[path])->peer, peer);
    return path;
}

void Tracer::describe_path(uint16_t path, std::string_view transport) {
    put_text(ring_->counters.paths[path].transport, transport);
}

void Tracer::release_path(uint16_t path) {
    claimed_paths_.reset(path);
    ring_->counters.paths[path].state.set(static_cast<uint64_t>(PathState::unused));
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
    if (written_ % records_between_reader_checks == 0) drop_dead_readers();
}

// Holding the lock while clearing keeps a new reader from losing its switches.
void Tracer::drop_dead_readers() {
    unsigned used = 0;
    for (size_t i = 0; i < event_table.size(); ++i)
        used |= ring_->switches[i].load(std::memory_order_relaxed);
    for (int slot = client_slot + 1; slot < slot_count; ++slot) {
        if ((used >> slot & 1U) == 0 || !claim_slot(fd_, slot)) continue;
        clear_slot(*ring_, slot);
        release_slot(fd_, slot);
    }
}

} // namespace nfsrdma::trace
