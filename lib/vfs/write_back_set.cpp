#include "lib/vfs/write_back_set.hpp"

namespace nfsrdma::vfs {
namespace {

constexpr std::chrono::seconds commit_delay{3};
constexpr std::chrono::seconds ticket_interval{2};
// sync(2) never reaches a FUSE daemon, so gathered data must not linger. A pause is one or two of these.
constexpr std::chrono::milliseconds pause_interval{40};

} // namespace

WriteBackSet::WriteBackSet(rpc::Environment& environment, io::TaskGroup& background, size_t max_bytes,
                           bool gathers)
    : environment_(environment),
      background_(background),
      gathers_(gathers),
      budget_(environment.loop, max_bytes),
      timer_(environment.loop, io::Callback::to<&WriteBackSet::sync_dirty_files>(this)),
      pause_timer_(environment.loop, io::Callback::to<&WriteBackSet::sync_paused_files>(this)),
      ticket_timer_(environment.loop, io::Callback::to<&WriteBackSet::sync_stalled_files>(this)) {}

size_t WriteBackSet::bytes_held() const {
    size_t bytes = budget_.used();
    for (const auto& file : stalled_) bytes += file->stalled_bytes_;
    return bytes;
}

// Committing starts at half the cap, so that writers fill the other half meanwhile.
void WriteBackSet::note_dirty(WriteBack& file) {
    publish_level();
    if (!file.io::ListHook<>::is_linked()) dirty_.push_back(file);
    file.was_written_lately_ = true;
    if (gathers_ && !pause_timer_.running()) pause_timer_.start_after(pause_interval);
    if (budget_.used() > budget_.capacity() / 2 || budget_.has_waiters()) {
        sync_dirty_files();
    } else if (!timer_.running()) {
        timer_.start_after(commit_delay);
    }
}

void WriteBackSet::start_sync(WriteBack& file) {
    file.io::ListHook<>::unlink();
    if (!std::exchange(file.sync_is_queued_, true))
        background_.spawn(sync_unawaited(file.shared_from_this()));
}

// A stall has lost nothing.
io::Task<void> WriteBackSet::sync_unawaited(std::shared_ptr<WriteBack> file) {
    const Result<void> synced = co_await WriteBack::sync_admitted(std::move(file));
    co_return rpc::lacks_ticket(synced) ? Result<void>() : synced;
}

void WriteBackSet::note_stalled(WriteBack& file, const Error& error) {
    if (stalled_.empty()) environment_.warn("written data waits for a ticket: " + error.message());
    stalled_.push_back(file.shared_from_this());
    if (!ticket_timer_.running()) ticket_timer_.start_after(ticket_interval);
}

void WriteBackSet::sync_stalled_files() {
    for (const auto& file : std::vector(stalled_)) start_sync(*file);
    if (!stalled_.empty()) ticket_timer_.start_after(ticket_interval);
}

void WriteBackSet::stop_waiting_for_tickets() {
    waits_for_tickets_ = false;
    sync_stalled_files();
}

// Fails while the file, or any other that the user has written, waits for a ticket.
io::Task<void> WriteBackSet::catch_up(WriteBack& file, uint32_t uid) {
    if (file.is_stalled()) CO_TRY(co_await file.sync());
    const auto other =
        std::ranges::find_if(stalled_, [uid](const auto& each) { return each->stalled_user_ == uid; });
    if (other != stalled_.end()) co_return co_await (*other)->sync();
    co_return {};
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

io::Task<void> WriteBackSet::flush() {
    std::vector<std::shared_ptr<WriteBack>> unclean;
    for (WriteBack& file : files_) {
        if (!file.is_clean()) unclean.push_back(file.shared_from_this());
    }
    for (const auto& file : unclean) CO_TRY(co_await file->flush());
    co_return {};
}

} // namespace nfsrdma::vfs
