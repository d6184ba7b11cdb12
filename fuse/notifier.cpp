#include "fuse/notifier.hpp"

#include "rpc/io/offload.hpp"

namespace nfsrdma::fuse {
namespace {

// Later versions of libfuse have dropped its last parameter.
void expire_entry(auto function, auto... arguments) {
    if constexpr (requires { function(arguments...); }) {
        function(arguments...);
    } else {
        function(arguments..., FUSE_LL_EXPIRE_ONLY);
    }
}

} // namespace

Result<void> Notifier::start(fuse_session* session) {
    TRY_ASSIGN(thread_, io::start_thread("nfsrdma-notify", [this] { work(); }));
    session_ = session;
    return {};
}

io::Task<void> Notifier::stop() {
    if (std::exchange(session_, nullptr) == nullptr) co_return {};
    auto ending = queue_and_wait(nullptr);
    CO_TRY(co_await ending);
    thread_.join();
    co_return {};
}

void Notifier::expire_name(fuse_ino_t directory, const std::string& name, bool exists) {
    if (session_ == nullptr || (exists && !can_expire_names_)) return;
    queue({[session = session_, directory, name, may_expire = can_expire_names_] {
        if (may_expire) {
            expire_entry(fuse_lowlevel_notify_expire_entry, session, directory, name.c_str(), name.size());
        } else {
            fuse_lowlevel_notify_inval_entry(session, directory, name.c_str(), name.size());
        }
    }});
}

// A negative offset leaves the pages alone, so this never waits.
void Notifier::expire_attributes(fuse_ino_t node) {
    if (session_ != nullptr) fuse_lowlevel_notify_inval_inode(session_, node, -1, 0);
}

// Storing no bytes touches no page, so this never waits either.
void Notifier::extend(fuse_ino_t node, uint64_t size) {
    fuse_bufvec nothing{.count = 1};
    if (session_ != nullptr)
        fuse_lowlevel_notify_store(session_, node, static_cast<off_t>(size), &nothing, FUSE_BUF_NO_SPLICE);
}

void Notifier::expire_pages(fuse_ino_t node) {
    if (session_ != nullptr)
        queue({[session = session_, node] { fuse_lowlevel_notify_inval_inode(session, node, 0, 0); }});
}

io::Task<void> Notifier::drop_pages(fuse_ino_t node) {
    if (session_ == nullptr) co_return {};
    auto dropping =
        queue_and_wait([session = session_, node] { fuse_lowlevel_notify_inval_inode(session, node, 0, 0); });
    co_return co_await dropping;
}

void Notifier::queue(Job job) {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
    wakeup_.notify_one();
}

io::Task<void> Notifier::queue_and_wait(std::function<void()> run) {
    io::ForeignWakeup done;
    queue({std::move(run), &done});
    co_await done;
    co_return {};
}

void Notifier::work() {
    for (bool more = true; more;) {
        std::unique_lock lock(mutex_);
        wakeup_.wait(lock, [this] { return !jobs_.empty(); });
        const Job job = std::move(jobs_.front());
        jobs_.pop_front();
        lock.unlock();
        more = static_cast<bool>(job.run);
        if (more) job.run();
        if (job.done != nullptr) loop_.post_from_any_thread(*job.done);
    }
}

} // namespace nfsrdma::fuse
