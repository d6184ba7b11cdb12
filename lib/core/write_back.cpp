#include "lib/core/write_back.hpp"

#include "rpc/io/detachable.hpp"

namespace nfsrdma {
namespace {

// `sync` and unmounting do not wait for a FUSE daemon, so data must not linger.
constexpr std::chrono::seconds commit_delay{3};
constexpr size_t least_gather = size_t{32} << 10;

} // namespace

WriteBack::WriteBack(WriteBackSet& set, const FileHandle& handle)
    : set_(set),
      handle_(handle),
      order_(set.environment_.loop, 1),
      syncing_(set.environment_.loop, 1),
      progress_(set.environment_.loop) {
    set_.files_.emplace(handle_, this);
}

WriteBack::~WriteBack() {
    set_.files_.erase(handle_);
    set_.last_forgotten_answer_ = std::max(set_.last_forgotten_answer_, last_answer_.count);
}

io::Task<void> WriteBack::write(std::shared_ptr<OpenFile> file, uint64_t offset, io::Payload source,
                                io::Buffer owner) {
    revise();
    CO_ASSIGN(const auto turn, co_await order_.acquire_unless_cancelled());
    while (!source.empty()) {
        size_t size = append_to_gathering(*file, offset, source);
        if (size == 0) {
            send_gathering();
            size = std::min(source.size(), set_.backend_.limits().max_write);
            // A buffer is kept only if this is all its data, and fills a fair part of it.
            io::Buffer kept;
            if (owner && size == source.size() && size >= owner.capacity() / 4) std::swap(kept, owner);
            CO_TRY(co_await add_extent(file, offset, source.sub(0, size), kept));
        }
        note_written(offset, size);
        offset += size;
        source = source.after(size);
        set_.note_dirty(*this);
    }
    co_return {};
}

size_t WriteBack::append_to_gathering(const OpenFile& file, uint64_t offset, const io::Payload& source) {
    if (gathering_ == nullptr || gathering_->end() != offset || gathering_->file.get() != &file) return 0;
    io::Slice& data = gathering_->data;
    const size_t room =
        std::min(gathering_->lease->buffer.capacity(), set_.backend_.limits().max_write) - data.size;
    // A write that would fill a call of its own is not split to fill this one.
    const size_t size = source.size() >= set_.backend_.limits().max_write ? 0 : std::min(source.size(), room);
    if (size == 0 || is_busy(offset, size)) return 0;
    cut_out(offset, size);
    source.copy_to({data.data + data.size, size});
    data.size += size;
    set_.counters().buffered_bytes.add(size);
    if (size == room) send_gathering();
    return size;
}

// Room to gather grows with the sequential run, so scattered writes waste none of the cap.
size_t WriteBack::capacity_for(uint64_t offset, size_t size) const {
    if (offset != run_end_) return size;
    return std::min<uint64_t>(set_.backend_.limits().max_write,
                              std::max<uint64_t>({size, least_gather, run_end_ - run_start_}));
}

io::Task<void> WriteBack::add_extent(const std::shared_ptr<OpenFile>& file, uint64_t offset,
                                     io::Payload source, io::Buffer& owner) {
    const bool adopted = static_cast<bool>(owner);
    const size_t capacity =
        adopted ? owner.capacity() : io::BufferPool::capacity_for(capacity_for(offset, source.size()));
    if (set_.budget_.would_wait(capacity)) set_.sync_dirty_files();
    auto lease = std::make_shared<Lease>();
    CO_ASSIGN(lease->permit, co_await set_.budget_.acquire_unless_cancelled(capacity));
    while (is_busy(offset, source.size())) CO_TRY(co_await progress_.wait_unless_cancelled());

    io::Slice data;
    if (adopted) {
        source.for_each([&](const io::Slice& slice) { data = slice; });
        lease->buffer = std::move(owner);
    } else {
        CO_ASSIGN(lease->buffer, set_.environment_.buffers.acquire(capacity));
        data = lease->buffer.first(source.size());
        source.copy_to(data.bytes());
        set_.counters().buffered_bytes.add(data.size);
    }
    cut_out(offset, data.size);
    gathering_ = &extents_.emplace(offset, Extent{offset, data, std::move(lease), file}).first->second;
    if (adopted || data.size >= std::min(capacity, set_.backend_.limits().max_write)) send_gathering();
    co_return {};
}

WriteBack::Extents::const_iterator WriteBack::first_ending_after(uint64_t offset) const {
    auto extent = extents_.upper_bound(offset);
    if (extent != extents_.begin() && std::prev(extent)->second.end() > offset) --extent;
    return extent;
}

bool WriteBack::overlaps(uint64_t offset, size_t size) const {
    const auto extent = first_ending_after(offset);
    return extent != extents_.end() && extent->first < offset + size;
}

bool WriteBack::is_busy(uint64_t offset, size_t size) const {
    for (auto extent = first_ending_after(offset); extent != extents_.end() && extent->first < offset + size;
         ++extent) {
        if (extent->second.state != State::unstable || extent->second.sealed) return true;
    }
    return false;
}

// Invariant 1: forgets the older data in this range, keeping what lies on either side.
void WriteBack::cut_out(uint64_t offset, size_t size) {
    assert(!is_busy(offset, size)); // invariant 2
    const uint64_t end = offset + size;
    for (auto next = first_ending_after(offset); next != extents_.end() && next->first < end;) {
        Extent& old = extents_.at((next++)->first);
        if (old.end() > end) {
            Extent tail = old;
            tail.offset = end;
            tail.data = old.data.sub(end - old.offset, old.end() - end);
            extents_.emplace(end, std::move(tail));
        }
        if (old.offset < offset) {
            old.data.size = offset - old.offset;
        } else {
            extents_.erase(uint64_t{old.offset});
        }
    }
}

void WriteBack::note_written(uint64_t offset, size_t size) {
    if (offset != run_end_) run_start_ = offset;
    run_end_ = offset + size;
    written_end_ = std::max(written_end_, run_end_);
}

io::Task<void> WriteBack::write_through(OpenFile& file, uint64_t offset, io::Payload source) {
    // Older data for the same range could be sent again afterwards, and undo this write.
    if (order_.used() > 0 || overlaps(offset, source.size())) CO_TRY(co_await sync());
    const Result<void> written = co_await set_.transfer_.write_stable(file, offset, source);
    if (written) note_written(offset, source.size());
    last_answer_ = set_.now();
    co_return written;
}

void WriteBack::send_gathering(Stability stability) {
    if (gathering_ != nullptr) send(*std::exchange(gathering_, nullptr), stability);
}

void WriteBack::send(Extent& extent, Stability stability) {
    extent.state = State::sending;
    ++sending_;
    if (extent.sealed) ++sealed_sending_;
    io::start(set_.transfer_.write_piece(*extent.file, extent.offset, extent.data, stability),
              [self = shared_from_this(), &extent](const Result<std::optional<Verifier>>& answer) {
                  self->on_answer(extent, answer);
              });
}

void WriteBack::on_answer(Extent& extent, const Result<std::optional<Verifier>>& answer) {
    --sending_;
    if (extent.sealed) --sealed_sending_;
    last_answer_ = set_.now();
    progress_.notify_all();
    if (!answer) record_failure(answer.error());
    if (const std::optional<Verifier> verifier = answer.value_or(std::nullopt)) {
        extent.state = State::unstable;
        extent.verifier = *verifier;
    } else {
        extents_.erase(uint64_t{extent.offset});
        set_.publish_level();
    }
}

void WriteBack::record_failure(const Error& error) {
    if (failure_count_++ == 0 || error.code() != last_failure_.code()) {
        set_.environment_.warn("written data did not reach the server: " + error.message());
    }
    last_failure_ = error;
}

io::Task<void> WriteBack::flush() {
    CO_ASSIGN(const auto turn, co_await order_.acquire_unless_cancelled());
    send_gathering();
    while (sending_ > 0) CO_TRY(co_await progress_.wait_unless_cancelled());
    co_return {};
}

io::Task<void> WriteBack::sync() {
    // Lets earlier writes in. They may need a background sync to make room, so this holds no lock yet.
    CO_TRY(co_await order_.acquire_unless_cancelled());
    // A COMMIT that was cancelled would count as one that failed, and the data would be dropped.
    auto syncing = io::detachable(set_.background_, WriteBackSet::sync_in_background(shared_from_this()));
    co_return co_await syncing;
}

io::Task<void> WriteBack::sync_admitted() {
    const auto turn = co_await syncing_.acquire();
    sync_is_queued_ = false;
    for (auto& [offset, extent] : extents_) extent.sealed = true;
    sealed_sending_ = sending_;
    // A lone write is made stable by its own call, with no COMMIT.
    send_gathering(extents_.size() == 1 ? Stability::file_sync : Stability::unstable);

    const Result<void> committed = co_await commit_sealed();
    if (!committed) {
        while (sealed_sending_ > 0) co_await progress_.wait();
        std::erase_if(extents_, [](const auto& item) { return item.second.sealed; });
        progress_.notify_all();
        record_failure(committed.error()); // invariant 3
    }
    set_.publish_level();
    co_return {};
}

io::Task<void> WriteBack::commit_sealed() {
    for (int round = 1;; ++round) {
        while (sealed_sending_ > 0) co_await progress_.wait();
        const auto sealed =
            std::ranges::find_if(extents_, [](const auto& item) { return item.second.sealed; });
        if (sealed == extents_.end()) co_return {};
        const std::shared_ptr<OpenFile> file = sealed->second.file;
        CO_ASSIGN(const Verifier verifier, co_await set_.backend_.commit(*file));

        progress_.notify_all();
        for (auto next = extents_.begin(); next != extents_.end();) {
            Extent& extent = (next++)->second;
            if (!extent.sealed) continue;
            if (extent.verifier == verifier) {
                extents_.erase(uint64_t{extent.offset});
            } else if (round == max_write_rounds) {
                co_return verifier_keeps_changing();
            } else {
                set_.counters().rewritten_bytes.add(extent.data.size);
                set_.environment_.tracer.emit<trace::Event::nfs_rewrite>({}, extent.offset, extent.data.size);
                send(extent, Stability::unstable);
            }
        }
    }
}

void WriteBack::note_server_change() {
    last_answer_ = set_.now();
}

bool WriteBack::reconcile(Attributes& attributes, Moment asked) {
    if (was_settled(asked)) {
        note_truncation(attributes.size);
        return true;
    }
    attributes.size = std::max(attributes.size, written_end_);
    return false;
}

WriteBackSet::WriteBackSet(rpc::Environment& environment, Backend& backend, size_t max_bytes)
    : environment_(environment),
      backend_(backend),
      transfer_(environment.loop, backend),
      budget_(environment.loop, max_bytes),
      background_(environment.loop),
      timer_(environment.loop, io::Callback::to<&WriteBackSet::sync_dirty_files>(this)) {}

std::shared_ptr<WriteBack> WriteBackSet::of(const FileHandle& handle) {
    const auto known = find(handle);
    return known ? known : std::make_shared<WriteBack>(*this, handle);
}

std::shared_ptr<WriteBack> WriteBackSet::find(const FileHandle& handle) const {
    const auto found = files_.find(handle);
    return found != files_.end() ? found->second->shared_from_this() : nullptr;
}

// Committing starts at half the cap, so that writers fill the other half meanwhile.
void WriteBackSet::note_dirty(WriteBack& file) {
    publish_level();
    if (!file.is_linked()) dirty_.push_back(file);
    if (budget_.used() > budget_.capacity() / 2 || budget_.has_waiters()) {
        sync_dirty_files();
    } else if (!timer_.running()) {
        timer_.start_after(commit_delay);
    }
}

void WriteBackSet::sync_dirty_files() {
    timer_.stop();
    while (!dirty_.empty()) {
        WriteBack& file = io::take_front(dirty_);
        if (!std::exchange(file.sync_is_queued_, true))
            background_.spawn(sync_in_background(file.shared_from_this()));
    }
}

io::Task<void> WriteBackSet::sync_in_background(std::shared_ptr<WriteBack> file) {
    co_return co_await file->sync_admitted();
}

io::Task<void> WriteBackSet::drain() {
    sync_dirty_files();
    co_return co_await background_.join();
}

} // namespace nfsrdma
