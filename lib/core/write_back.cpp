#include "lib/core/write_back.hpp"

#include "rpc/io/detachable.hpp"

namespace nfsrdma {
namespace {

constexpr std::chrono::seconds commit_delay{3};
// sync(2) never reaches a FUSE daemon, so gathered data must not linger. A pause is one or two of these.
constexpr std::chrono::milliseconds pause_interval{40};
constexpr size_t max_unseen_failures = 4096;
constexpr size_t least_gather = size_t{32} << 10;

} // namespace

WriteBack::WriteBack(WriteBackSet& set, const FileHandle& handle)
    : set_(set),
      handle_(handle),
      order_(set.environment_.loop, 1),
      syncing_(set.environment_.loop, 1),
      direct_changes_(set.environment_.loop, io::Semaphore::everything),
      progress_(set.environment_.loop) {
    set_.files_.emplace(handle_, this);
}

WriteBack::~WriteBack() {
    set_.files_.erase(handle_);
    set_.last_forgotten_answer_ = std::max(set_.last_forgotten_answer_, last_answer_.count);
}

io::Task<void> WriteBack::write(std::shared_ptr<OpenFile> file, uint64_t offset, io::Payload source,
                                io::Buffer owner) {
    const std::shared_ptr<Answers> unawaited;
    auto writing = set_.gathers_ ? admit(file, offset, source, owner, unawaited)
                                 : write_and_wait(file, offset, source, owner);
    co_return co_await writing;
}

io::Task<void> WriteBack::write_and_wait(const std::shared_ptr<OpenFile>& file, uint64_t offset,
                                         io::Payload source, io::Buffer& owner) {
    const auto answers = std::make_shared<Answers>();
    const Result<void> admitted = co_await admit(file, offset, source, owner, answers);
    Result<void> waited;
    while (waited && answers->pending > 0) waited = co_await progress_.wait_unless_cancelled();
    answers->is_awaited = false;
    CO_TRY(answers->outcome);
    co_return admitted ? waited : admitted;
}

io::Task<void> WriteBack::admit(const std::shared_ptr<OpenFile>& file, uint64_t offset, io::Payload source,
                                io::Buffer& owner, const std::shared_ptr<Answers>& answers) {
    revise();
    CO_ASSIGN(const auto turn, co_await order_.acquire_unless_cancelled());
    while (!source.empty() && (!answers || answers->outcome)) {
        size_t size = append_to_gathering(*file, offset, source);
        if (size == 0) {
            send_gathering();
            size = std::min(source.size(), set_.backend_.limits().max_write);
            // A buffer is kept only if this is all its data, and fills a fair part of it.
            io::Buffer kept;
            if (owner && size == source.size() && size >= owner.capacity() / 4) std::swap(kept, owner);
            CO_TRY(co_await add_extent(file, offset, source.sub(0, size), kept, answers));
        }
        if (!answers) note_written(offset, size);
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
    if (!set_.gathers_ || offset != run_end_) return size;
    return std::min<uint64_t>(set_.backend_.limits().max_write,
                              std::max<uint64_t>({size, least_gather, run_end_ - run_start_}));
}

io::Task<void> WriteBack::add_extent(const std::shared_ptr<OpenFile>& file, uint64_t offset,
                                     io::Payload source, io::Buffer& owner,
                                     const std::shared_ptr<Answers>& answers) {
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
    const std::optional<Verifier> replaced = cut_out(offset, data.size);
    gathering_ = &extents_.emplace(offset, Extent{offset, data, std::move(lease), file}).first->second;
    gathering_->verifier = replaced;
    gathering_->answers = answers;
    if (answers) ++answers->pending;
    if (answers || adopted || data.size >= std::min(capacity, set_.backend_.limits().max_write))
        send_gathering();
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

// Invariant 1: forgets the older data in this range, keeping what lies on either side. Gives the
// verifier that vouches for all of it.
std::optional<Verifier> WriteBack::cut_out(uint64_t offset, size_t size) {
    assert(!is_busy(offset, size)); // invariant 2
    const uint64_t end = offset + size;
    std::optional<Verifier> verifier;
    for (auto next = first_ending_after(offset); next != extents_.end() && next->first < end;) {
        Extent& old = extents_.at((next++)->first);
        // Of two verifiers one is out of date, and zeros stand for that.
        verifier = !verifier || verifier == old.verifier ? old.verifier : Verifier{};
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
    return verifier;
}

void WriteBack::note_written(uint64_t offset, size_t size) {
    if (offset != run_end_) run_start_ = offset;
    run_end_ = offset + size;
    written_end_ = std::max(written_end_, run_end_);
}

io::Task<void> WriteBack::write_through(OpenFile& file, uint64_t offset, io::Payload source) {
    CO_ASSIGN(const auto change, co_await begin_direct_change());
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

    const std::shared_ptr<Answers> answers = std::move(extent.answers);
    if (answers) --answers->pending;
    if (answers && answer) note_written(extent.offset, extent.data.size);
    if (!answer && (!answers || !answers->is_awaited)) {
        drop(extent, answer.error());
        record_failure(answer.error());
        return set_.publish_level();
    }
    // A write that was never acknowledged fails by itself, and nobody else has lost anything.
    if (!answer && answers->outcome) answers->outcome = answer.error();
    if (answer) extent.verifier = *answer;
    extent.is_refused = !answer;
    extent.state = State::unstable;
    if (extent.verifier) return;
    extents_.erase(uint64_t{extent.offset});
    set_.publish_level();
}

// Invariant 3: the caller records the failure.
void WriteBack::drop(const Extent& extent, const Error& error) {
    failed_opens_.insert_or_assign(extent.file.get(), error);
    extents_.erase(uint64_t{extent.offset});
}

void WriteBack::record_failure(const Error& error) {
    if (failures_.count() == 0 || error.code() != failures_.last().code())
        set_.environment_.warn("written data did not reach the server: " + error.message());
    if (!failures_.has_unseen()) set_.unseen_failures_.push_back(shared_from_this());
    if (set_.unseen_failures_.size() > max_unseen_failures) set_.unseen_failures_.pop_front();
    failures_.record(error);
    ++set_.failure_count_;
    note_truncation(unstable_end());
    set_.backend_.observer().on_cache_void(handle_);
}

ErrorSequence::Cursor WriteBack::mark_failures_seen() {
    if (failures_.has_unseen()) std::erase(set_.unseen_failures_, shared_from_this());
    return failures_.mark_seen();
}

Result<void> WriteBack::take_failure_of(const OpenFile& file) {
    const auto failure = failed_opens_.extract(&file);
    return failure ? failure.mapped() : Result<void>();
}

io::Task<void> WriteBack::await_direct_changes() {
    CO_TRY(co_await direct_changes_.acquire_unless_cancelled(io::Semaphore::everything));
    co_return {};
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
        drop_sealed(nullptr, committed.error());
    }
    set_.publish_level();
    co_return {};
}

// Those of one open, or with null of all.
void WriteBack::drop_sealed(const OpenFile* file, const Error& error) {
    for (auto next = extents_.begin(); next != extents_.end();) {
        const Extent& extent = (next++)->second;
        if (extent.sealed && (file == nullptr || extent.file.get() == file)) drop(extent, error);
    }
    progress_.notify_all();
    record_failure(error);
}

io::Task<void> WriteBack::commit_sealed() {
    for (int rewrites = 0;;) {
        while (sealed_sending_ > 0) co_await progress_.wait();
        const auto sealed =
            std::ranges::find_if(extents_, [](const auto& item) { return item.second.sealed; });
        if (sealed == extents_.end()) co_return {};
        const std::shared_ptr<OpenFile> file = sealed->second.file;
        const Result<Verifier> verifier = co_await set_.backend_.commit(*file);
        if (!verifier && verifier.error().layer() != Layer::nfs) co_return verifier.error();
        // The refusal may be of this one user. The others' data is sent again, and committed as theirs.
        if (!verifier) drop_sealed(file.get(), verifier.error());
        const bool may_rewrite = !verifier || ++rewrites < max_write_rounds;

        progress_.notify_all();
        for (auto next = extents_.begin(); next != extents_.end();) {
            Extent& extent = (next++)->second;
            if (!extent.sealed) continue;
            if (verifier && extent.verifier == *verifier) {
                extents_.erase(uint64_t{extent.offset});
            } else if (extent.is_refused) {
                const Error lost(Layer::nfs, EIO,
                                 "the server has lost data that a failed write was to replace");
                drop(extent, lost);
                record_failure(lost);
            } else if (!may_rewrite) {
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

WriteBackSet::WriteBackSet(rpc::Environment& environment, Backend& backend, size_t max_bytes, bool gathers)
    : environment_(environment),
      backend_(backend),
      gathers_(gathers),
      transfer_(environment.loop, backend),
      budget_(environment.loop, max_bytes),
      background_(environment.loop),
      timer_(environment.loop, io::Callback::to<&WriteBackSet::sync_dirty_files>(this)),
      pause_timer_(environment.loop, io::Callback::to<&WriteBackSet::sync_paused_files>(this)) {}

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
    file.was_written_lately_ = true;
    if (gathers_ && !pause_timer_.running()) pause_timer_.start_after(pause_interval);
    if (budget_.used() > budget_.capacity() / 2 || budget_.has_waiters()) {
        sync_dirty_files();
    } else if (!timer_.running()) {
        timer_.start_after(commit_delay);
    }
}

void WriteBackSet::start_sync(WriteBack& file) {
    file.unlink();
    if (!std::exchange(file.sync_is_queued_, true))
        background_.spawn(sync_in_background(file.shared_from_this()));
}

void WriteBackSet::sync_dirty_files() {
    timer_.stop();
    while (!dirty_.empty()) start_sync(dirty_.front());
}

// A writer that waits to be admitted has not paused.
void WriteBackSet::sync_paused_files() {
    for (auto next = dirty_.begin(); next != dirty_.end();) {
        WriteBack& file = *next++;
        if (!std::exchange(file.was_written_lately_, false) && file.order_.used() == 0) start_sync(file);
    }
    if (!dirty_.empty()) pause_timer_.start_after(pause_interval);
}

io::Task<void> WriteBackSet::sync_in_background(std::shared_ptr<WriteBack> file) {
    co_return co_await file->sync_admitted();
}

io::Task<void> WriteBackSet::flush() {
    std::vector<std::shared_ptr<WriteBack>> unclean;
    for (const auto& [handle, file] : files_) {
        if (!file->is_clean()) unclean.push_back(file->shared_from_this());
    }
    for (const auto& file : unclean) CO_TRY(co_await file->flush());
    co_return {};
}

io::Task<void> WriteBackSet::drain() {
    sync_dirty_files();
    co_return co_await background_.join();
}

} // namespace nfsrdma
