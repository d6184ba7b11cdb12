#include "lib/vfs/write_back.hpp"

#include "lib/vfs/superblock.hpp"
#include "rpc/io/detachable.hpp"

namespace nfsrdma::vfs {
namespace {

constexpr size_t max_unseen_errors = 4096;
constexpr size_t least_gather = size_t{32} << 10;

} // namespace

std::shared_ptr<WriteBack> WriteBack::of(Inode& inode) {
    return inode.write_back != nullptr ? inode.write_back->shared_from_this()
                                       : std::make_shared<WriteBack>(inode);
}

WriteBack::WriteBack(Inode& inode)
    : inode_(inode.ref()),
      set_(inode.superblock.write_backs),
      engine_(inode.superblock.engine),
      order_(inode.superblock.loop(), 1),
      syncing_(inode.superblock.loop(), 1),
      direct_changes_(inode.superblock.loop(), io::Semaphore::everything),
      progress_(inode.superblock.loop()) {
    inode.write_back = this;
    set_.files_.push_back(*this);
}

io::Task<void> WriteBack::write(const std::shared_ptr<OpenContext>& file, uint64_t offset, io::Payload source,
                                io::Buffer& owner) {
    return set_.gathers_ ? admit(file, offset, source, owner, nullptr)
                         : write_and_wait(file, offset, source, owner);
}

io::Task<void> WriteBack::write_and_wait(const std::shared_ptr<OpenContext>& file, uint64_t offset,
                                         io::Payload source, io::Buffer& owner) {
    const auto answers = std::make_shared<Answers>();
    const Result<void> admitted = co_await admit(file, offset, source, owner, answers);
    Result<void> waited;
    while (waited && answers->pending > 0) waited = co_await progress_.wait_unless_cancelled();
    answers->is_awaited = false;
    CO_TRY(answers->outcome);
    co_return admitted ? waited : admitted;
}

io::Task<void> WriteBack::admit(const std::shared_ptr<OpenContext>& file, uint64_t offset, io::Payload source,
                                io::Buffer& owner, std::shared_ptr<Answers> answers) {
    revise();
    if (!set_.stalled_.empty()) CO_TRY(co_await set_.catch_up(*this, file->credential->identity().uid));
    CO_ASSIGN(const auto turn, co_await order_.acquire_unless_cancelled());
    while (!source.empty() && (!answers || answers->outcome)) {
        size_t size = append_to_gathering(*file, offset, source);
        if (size == 0) {
            send_gathering();
            size = std::min(source.size(), inode_->superblock.limits().max_write);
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

size_t WriteBack::append_to_gathering(const OpenContext& file, uint64_t offset, const io::Payload& source) {
    if (gathering_ == nullptr || gathering_->end() != offset || gathering_->file.get() != &file) return 0;
    io::Slice& data = gathering_->data;
    const size_t room =
        std::min(gathering_->lease->buffer.capacity(), inode_->superblock.limits().max_write) - data.size;
    // A write that would fill a call of its own is not split to fill this one.
    const size_t size =
        source.size() >= inode_->superblock.limits().max_write ? 0 : std::min(source.size(), room);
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
    return std::min<uint64_t>(inode_->superblock.limits().max_write,
                              std::max<uint64_t>({size, least_gather, run_end_ - run_start_}));
}

io::Task<void> WriteBack::add_extent(const std::shared_ptr<OpenContext>& file, uint64_t offset,
                                     io::Payload source, io::Buffer& owner,
                                     const std::shared_ptr<Answers>& answers) {
    const bool adopted = static_cast<bool>(owner);
    const size_t capacity =
        adopted ? owner.capacity() : io::BufferPool::capacity_for(capacity_for(offset, source.size()));
    if (set_.budget_.would_wait(capacity)) set_.sync_dirty_files();
    auto lease = std::make_shared<Lease>();
    CO_ASSIGN(lease->permit, co_await set_.budget_.acquire_unless_cancelled(capacity));
    while (!stall_ && is_busy(offset, source.size())) CO_TRY(co_await progress_.wait_unless_cancelled());
    if (stall_) co_return *stall_;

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
    WriteVerifiers replaced = cut_out(offset, data.size);
    gathering_ = &extents_.emplace(offset, Extent{offset, data, std::move(lease), file}).first->second;
    if (!is_recorded_as_dirty_) update_ledger(); // invariant 4
    gathering_->verifiers = std::move(replaced);
    gathering_->answers = answers;
    if (answers) ++answers->pending;
    if (answers || adopted || data.size >= std::min(capacity, inode_->superblock.limits().max_write))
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
// verifiers that vouch for all of it.
WriteVerifiers WriteBack::cut_out(uint64_t offset, size_t size) {
    assert(!is_busy(offset, size)); // invariant 2
    const uint64_t end = offset + size;
    WriteVerifiers verifiers;
    for (auto next = first_ending_after(offset); next != extents_.end() && next->first < end;) {
        Extent& old = extents_.at((next++)->first);
        verifiers.add(old.verifiers);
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
    return verifiers;
}

void WriteBack::note_written(uint64_t offset, size_t size) {
    if (offset != run_end_) run_start_ = offset;
    run_end_ = offset + size;
    inode_->note_written(run_end_);
}

io::Task<void> WriteBack::write_through(OpenContext& file, uint64_t offset, io::Payload source) {
    CO_ASSIGN(const auto change, co_await begin_direct_change());
    // Older data for the same range could be sent again afterwards, and undo this write.
    if (order_.used() > 0 || overlaps(offset, source.size())) CO_TRY(co_await sync());
    const Result<void> written = co_await engine_.write_stable(file, offset, source);
    if (written) note_written(offset, source.size());
    inode_->note_write_answered();
    co_return written;
}

void WriteBack::send_gathering(Stability stability) {
    if (gathering_ != nullptr) send(*std::exchange(gathering_, nullptr), stability);
}

void WriteBack::send(Extent& extent, Stability stability) {
    extent.state = State::sending;
    ++sending_;
    if (extent.sealed) ++sealed_sending_;
    stamp_after_write_.reset();
    std::optional<Stamp>* after = stability == Stability::file_sync ? &stamp_after_write_ : nullptr;
    io::start(engine_.write(*extent.file, extent.offset, extent.data, stability, after),
              [self = shared_from_this(), &extent](const Result<WriteVerifiers>& answer) {
                  self->on_answer(extent, answer);
              });
}

void WriteBack::on_answer(Extent& extent, const Result<WriteVerifiers>& answer) {
    --sending_;
    if (extent.sealed) --sealed_sending_;
    inode_->note_write_answered();
    progress_.notify_all();

    const std::shared_ptr<Answers> answers = std::move(extent.answers);
    if (answers) --answers->pending;
    if (answers && answer) note_written(extent.offset, extent.data.size);
    if (!answer && (!answers || !answers->is_awaited)) {
        extent.state = State::lost;
        if (stall(*extent.file, answer.error())) return;
        drop(extent, answer.error());
        record_error(answer.error());
        return note_level();
    }
    // A write that was never acknowledged fails by itself, and nobody else has lost anything.
    if (!answer && answers->outcome) answers->outcome = answer.error();
    if (answer) extent.verifiers = *answer;
    extent.is_refused = !answer;
    extent.state = State::unstable;
    const std::optional<Stamp> after = std::exchange(stamp_after_write_, std::nullopt);
    if (!extent.verifiers.is_stable()) return;
    if (answer && after && extent.offset == 0 && extents_.size() == 1)
        inode_->keep_written(extent.data.bytes(), *after);
    extents_.erase(uint64_t{extent.offset});
    note_level();
}

// False if the error is not one to wait out.
bool WriteBack::stall(const OpenContext& file, const Error& error) {
    if (!rpc::lacks_ticket(error) || !set_.waits_for_tickets_) return false;
    if (!stall_) set_.note_stalled(*this, error);
    stall_ = error;
    stalled_user_ = file.credential->identity().uid;
    stalled_bytes_ = 0;
    for (auto& [offset, extent] : extents_) {
        extent.lease->permit = {};
        stalled_bytes_ += extent.data.size;
    }
    progress_.notify_all();
    return true;
}

// A write that came after the seal may have stalled too.
void WriteBack::end_stall() {
    if (!stall_ ||
        std::ranges::any_of(extents_, [](const auto& item) { return item.second.state == State::lost; }))
        return;
    stall_.reset();
    std::erase(set_.stalled_, shared_from_this());
    progress_.notify_all();
}

io::Task<void> WriteBack::await_end_of_stall() {
    while (stall_) co_await progress_.wait();
    co_return {};
}

// Invariant 3: the caller records the failure.
void WriteBack::drop(const Extent& extent, const Error& error) {
    extent.file->write_error = error;
    extents_.erase(uint64_t{extent.offset});
}

void WriteBack::record_error(const Error& error) {
    if (errors_.count() == 0 || error.code() != errors_.last().code())
        set_.environment_.warn("written data did not reach the server: " + error.message());
    count_loss(error);
}

void WriteBack::count_loss(const Error& error) {
    if (!errors_.has_unseen()) set_.unseen_errors_.push_back(shared_from_this());
    if (set_.unseen_errors_.size() > max_unseen_errors) set_.unseen_errors_.pop_front();
    errors_.record(error);
    update_ledger();
    ++set_.error_count_;
    inode_->note_truncation(unstable_end());
    inode_->invalidate();
}

ErrorSequence::Cursor WriteBack::mark_errors_seen() {
    if (errors_.has_unseen()) std::erase(set_.unseen_errors_, shared_from_this());
    const ErrorSequence::Cursor cursor = errors_.mark_seen();
    if (errors_.count() > 0) update_ledger();
    return cursor;
}

void WriteBack::note_level() {
    set_.publish_level();
    if (is_recorded_as_dirty_ && extents_.empty()) update_ledger();
}

void WriteBack::update_ledger() {
    is_recorded_as_dirty_ = holds_data();
    if (!holds_data() && errors_.count() == 0) return record_.erase();
    if (rpc::Ledger* ledger = set_.environment_.ledger)
        record_.store(*ledger, errors_.as_stored(inode_->handle, holds_data()));
}

void WriteBack::inherit(const stored::Losses& kept) {
    errors_ = ErrorSequence(kept);
    if (errors_.has_unseen()) set_.unseen_errors_.push_back(shared_from_this());
    update_ledger();
}

void WriteBack::note_lost_in_crash() {
    count_loss(Error(Layer::system, EIO, "the daemon crashed before it had committed this file's data"));
}

io::Task<void> WriteBack::flush() {
    const auto self = shared_from_this();
    {
        CO_ASSIGN(const auto turn, co_await order_.acquire_unless_cancelled());
        send_gathering();
        while (sending_ > 0) CO_TRY(co_await progress_.wait_unless_cancelled());
    }
    const auto is_unknown_to_server = [](const auto& item) {
        return item.second.verifiers.has_data_servers();
    };
    if (stall_ || std::ranges::any_of(extents_, is_unknown_to_server)) co_return co_await sync();
    co_return {};
}

io::Task<void> WriteBack::sync() {
    const auto self = shared_from_this();
    // Lets earlier writes in. They may need a background sync to make room, so this holds no lock yet.
    CO_TRY(co_await order_.acquire_unless_cancelled());
    // A COMMIT that was cancelled would count as one that failed, and the data would be dropped.
    auto syncing = io::detachable(set_.background_, sync_admitted(self));
    co_return co_await syncing;
}

io::Task<void> WriteBack::sync_admitted(std::shared_ptr<WriteBack> self) {
    const auto turn = co_await self->syncing_.acquire();
    self->sync_is_queued_ = false;
    co_return co_await self->commit_sealed();
}

io::Task<void> WriteBack::commit_sealed() {
    for (auto& [offset, extent] : extents_) extent.sealed = true;
    sealed_sending_ = sending_;
    // A lone write is made stable by its own call, with no COMMIT.
    send_gathering(extents_.size() == 1 ? Stability::file_sync : Stability::unstable);
    for (;;) {
        while (sealed_sending_ > 0) co_await progress_.wait();
        const auto sealed =
            std::ranges::find_if(extents_, [](const auto& item) { return item.second.sealed; });
        if (sealed == extents_.end()) break;
        const std::shared_ptr<OpenContext> file = sealed->second.file;
        auto committing = engine_.commit(*file, std::bind_front(&WriteBack::resend_lost, this),
                                         std::bind_front(&WriteBack::release_committed, this));
        const Result<void> committed = co_await committing;
        if (committed) break;
        while (sealed_sending_ > 0) co_await progress_.wait();
        // A WRITE that stalled has said whose it was.
        const bool has_stalled_write = std::ranges::any_of(extents_, &is_sealed_and_lost);
        if (has_stalled_write ? rpc::lacks_ticket(committed) && set_.waits_for_tickets_
                              : stall(*file, committed.error()))
            co_return committed;
        // A refusal may be of this one user. The others' data is sent again, and committed as theirs.
        drop_sealed(committed.error().layer() == Layer::nfs ? file.get() : nullptr, committed.error());
        release_committed({});
    }
    end_stall();
    note_level();
    co_return {};
}

io::Task<WriteVerifiers> WriteBack::resend_lost() {
    for (auto next = extents_.begin(); next != extents_.end();) {
        Extent& extent = (next++)->second;
        if (extent.state != State::lost || !extent.sealed) continue;
        if (extent.is_refused) {
            const Error lost(Layer::nfs, EIO, "the server has lost data that a failed write was to replace");
            drop(extent, lost);
            record_error(lost);
            progress_.notify_all();
        } else {
            set_.counters().rewritten_bytes.add(extent.data.size);
            set_.environment_.tracer.emit<trace::Event::nfs_rewrite>({}, extent.offset, extent.data.size);
            send(extent, Stability::unstable);
        }
    }
    while (sealed_sending_ > 0) co_await progress_.wait();
    if (stall_ && std::ranges::any_of(extents_, &is_sealed_and_lost)) co_return *stall_;
    WriteVerifiers verifiers;
    for (const auto& [offset, extent] : extents_) {
        if (extent.sealed) verifiers.add(extent.verifiers);
    }
    co_return verifiers;
}

void WriteBack::release_committed(const WriteVerifiers& committed) {
    if (committed.has_data_servers()) inode_->note_write_answered();
    for (auto next = extents_.begin(); next != extents_.end();) {
        Extent& extent = (next++)->second;
        if (!extent.sealed) continue;
        extent.state = State::lost;
        if (extent.verifiers.is_covered_by(committed)) extents_.erase(uint64_t{extent.offset});
    }
    progress_.notify_all();
}

// Those of one open, or with null of all.
void WriteBack::drop_sealed(const OpenContext* file, const Error& error) {
    const size_t before = extents_.size();
    for (auto next = extents_.begin(); next != extents_.end();) {
        const Extent& extent = (next++)->second;
        if (extent.sealed && (file == nullptr || extent.file.get() == file)) drop(extent, error);
    }
    if (extents_.size() < before) record_error(error);
}

} // namespace nfsrdma::vfs
