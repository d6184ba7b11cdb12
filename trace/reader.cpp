#include "trace/reader.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>

#include "trace/registry.hpp"

namespace nfsrdma::trace {
namespace {

uint64_t oldest_held(uint64_t written) {
    return written > ring_records ? written - ring_records : 0;
}

} // namespace

Reader::Descriptor::Descriptor(const std::string& path)
    : fd(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)) {
    if (fd < 0) throw std::system_error(errno, std::generic_category(), path);
}

Reader::Descriptor::~Descriptor() {
    close(fd);
}

void Reader::Unmap::operator()(RingFile* ring) const {
    munmap(ring, size);
}

Reader::Mapping Reader::map(int fd) {
    struct stat status{};
    const size_t size =
        fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? static_cast<size_t>(status.st_size) : 0;
    constexpr const char* malformed = "not a ring file, or a truncated one";
    if (size < sizeof ring_magic + sizeof ring_version || size > max_threads * sizeof(RingFile))
        throw std::runtime_error(malformed);
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    Mapping ring(static_cast<RingFile*>(memory), Unmap{size});
    if (ring->magic != ring_magic) throw std::runtime_error(malformed);
    if (ring->version != ring_version) throw std::runtime_error("a ring of another version of nfsrdma");
    if (size % sizeof(RingFile) != 0) throw std::runtime_error(malformed);
    return ring;
}

Reader::Reader(const std::string& path)
    : file_(path),
      ring_(map(file_.fd)),
      schema_(text_of(ring_->schema)),
      pid_(ring_->pid),
      id_(std::filesystem::path(path).stem()) {
    for (RingFile& ring : std::span(ring_.get(), ring_.get_deleter().size / sizeof(RingFile)))
        cursors_.emplace_back(ring);
}

Reader::~Reader() {
    if (slot_) clear_slot(*ring_, *slot_);
}

std::string Reader::source() const {
    return text_of(ring_->source);
}

std::string Reader::mountpoint() const {
    return text_of(ring_->mountpoint);
}

std::string Reader::transport() const {
    return text_of(ring_->transport);
}

bool Reader::client_is_alive() const {
    return slot_is_held_elsewhere(file_.fd, client_slot);
}

// Only the thread that has a path can disconnect it.
void Reader::request_disconnect(uint16_t path) {
    for (size_t thread = 0; thread < cursors_.size(); ++thread) {
        if (path >= max_paths || ring_->counters.paths[path].thread.get() == thread)
            ring_.get()[thread].request = disconnect_request + path;
    }
}

bool Reader::request_is_pending() const {
    return std::ranges::any_of(rings(), [](const RingFile& ring) { return ring.request != 0; });
}

int Reader::claim_free_slot() {
    for (int slot = client_slot + 1; slot < slot_count; ++slot) {
        if (!claim_slot(file_.fd, slot)) continue;
        clear_slot(*ring_, slot); // its last owner may have been killed
        return slot;
    }
    throw std::runtime_error("this client already has " + std::to_string(slot_count - 1) +
                             " readers: stop one");
}

void Reader::enable(size_t event) {
    if (!slot_) slot_ = claim_free_slot();
    ring_->switches.at(event).fetch_or(static_cast<uint8_t>(1U << *slot_));
    enabled_.push_back(event);
}

bool Reader::is_intact() const {
    const auto is_on = [this](size_t event) { return (ring_->switches[event] >> *slot_ & 1) != 0; };
    return ring_->magic == ring_magic && std::ranges::all_of(enabled_, is_on);
}

void Reader::set_lasting(size_t event, bool on) {
    constexpr uint8_t bit = 1U << client_slot;
    if (on) {
        ring_->switches.at(event).fetch_or(bit);
    } else {
        ring_->switches.at(event).fetch_and(static_cast<uint8_t>(~bit));
    }
}

void Reader::skip_to_now() {
    for (Cursor& cursor : cursors_) cursor.skip_to_now();
    ask_for_names();
}

void Reader::ask_for_names() {
    ++ring_->audience;
}

std::vector<Record> Reader::read_records() {
    std::vector<Record> records = cursors_.front().read();
    for (Cursor& cursor : std::span(cursors_).subspan(1)) {
        const std::vector<Record> earlier = std::exchange(records, {});
        std::ranges::merge(earlier, cursor.read(), std::back_inserter(records), {}, &Record::time_ns,
                           &Record::time_ns);
    }
    return records;
}

Reader::Cursor::Cursor(RingFile& ring) : ring_(&ring) {
    next_ = oldest_held(credible_count().value_or(0));
}

void Reader::Cursor::skip_to_now() {
    next_ = credible_count().value_or(next_);
}

// The newest record vouches for the count. It fails to only if the file was scribbled on, or if the
// writer went round the whole ring between two loads, which is why there are several tries.
std::optional<uint64_t> Reader::Cursor::credible_count() const {
    for (int attempt = 0; attempt < 3; ++attempt) {
        const uint64_t written = ring_->written.load(std::memory_order_acquire);
        if (written == 0 ? next_ == 0 : ring_->cells[(written - 1) % ring_records].stamp == written)
            return written;
    }
    return std::nullopt;
}

std::optional<Record> Reader::Cursor::copy_record(uint64_t sequence) {
    Cell& cell = ring_->cells[sequence % ring_records];
    if (cell.stamp.load(std::memory_order_acquire) != sequence + 1) return std::nullopt;
    const Record record = cell.record;
    // A release operation, so that the copy cannot be moved after this second look.
    if (cell.stamp.fetch_add(0, std::memory_order_release) != sequence + 1) return std::nullopt;
    return record;
}

std::vector<Record> Reader::Cursor::read() {
    const auto count = credible_count();
    const bool was_corrupt = std::exchange(count_was_corrupt_, !count);
    // How many are missing is unknown until the client writes again.
    if (!count) return was_corrupt ? std::vector<Record>{} : std::vector{lost_records(1, 0)};
    const uint64_t written = *count;
    const uint64_t first = std::max(next_, oldest_held(written));
    uint64_t lost = written < next_ ? 1 : first - next_;
    std::vector<Record> records;
    for (uint64_t sequence = first; sequence < written; ++sequence) {
        const auto record = copy_record(sequence);
        if (!record) {
            ++lost;
            continue;
        }
        if (lost > 0) records.push_back(lost_records(std::exchange(lost, 0), record->time_ns));
        records.push_back(*record);
        // A corrupt record must not pass for a count of lost ones.
        if (record->event == lost_event) records.back().event = max_events;
    }
    next_ = written;
    if (lost > 0) records.push_back(lost_records(lost, records.empty() ? 0 : records.back().time_ns));
    return records;
}

// Copies first and decodes afterwards, to stay ahead of the writer.
std::vector<DecodedEvent> Reader::read() {
    std::vector<DecodedEvent> events;
    for (const Record& record : read_records()) events.push_back(schema_.decode(record));
    return events;
}

} // namespace nfsrdma::trace
