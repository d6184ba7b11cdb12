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

Result<void> Notifier::start(const Connection& connection) {
    TRY(names_.start());
    TRY(pages_.start());
    connection_ = &connection;
    session_ = connection.session();
    return {};
}

io::Task<void> Notifier::stop() {
    session_ = nullptr;
    CO_TRY(co_await names_.stop());
    co_return co_await pages_.stop();
}

void Notifier::expire_name(const Inode& parent, const std::string& name, bool exists) {
    if (session_ == nullptr || (exists && !connection_->can_expire_names)) return;
    names_.add([session = session_, directory = node_id(parent), name,
                may_expire = connection_->can_expire_names] {
        if (may_expire) {
            expire_entry(fuse_lowlevel_notify_expire_entry, session, directory, name.c_str(), name.size());
        } else {
            fuse_lowlevel_notify_inval_entry(session, directory, name.c_str(), name.size());
        }
    });
}

io::Task<void> Notifier::await_expired_names() {
    if (session_ == nullptr) co_return {};
    auto waiting = names_.add_and_wait([] {});
    co_return co_await waiting;
}

// A negative offset leaves the pages alone, so this never waits.
void Notifier::expire_attributes(const Inode& inode) {
    if (session_ != nullptr) fuse_lowlevel_notify_inval_inode(session_, node_id(inode), -1, 0);
}

// Storing no bytes touches no page, so this never waits either.
void Notifier::extend(const Inode& inode, uint64_t size) {
    fuse_bufvec nothing{.count = 1};
    if (session_ != nullptr)
        fuse_lowlevel_notify_store(session_, node_id(inode), static_cast<off_t>(size), &nothing,
                                   FUSE_BUF_NO_SPLICE);
}

void Notifier::expire_pages(const Inode& inode) {
    if (session_ != nullptr)
        pages_.add([session = session_, node = node_id(inode)] {
            fuse_lowlevel_notify_inval_inode(session, node, 0, 0);
        });
}

io::Task<void> Notifier::drop_pages(const Inode& inode) {
    if (session_ == nullptr) co_return {};
    auto dropping = pages_.add_and_wait([session = session_, node = node_id(inode)] {
        fuse_lowlevel_notify_inval_inode(session, node, 0, 0);
    });
    co_return co_await dropping;
}

Result<void> Notifier::Queue::start() {
    TRY_ASSIGN(thread_, io::start_thread("nfsrdma-notify", [this] { work(); }));
    return {};
}

io::Task<void> Notifier::Queue::stop() {
    if (!thread_.joinable()) co_return {};
    auto ending = add_and_wait(nullptr);
    CO_TRY(co_await ending);
    thread_.join();
    co_return {};
}

void Notifier::Queue::add(std::function<void()> job, io::Work* done) {
    const std::lock_guard lock(mutex_);
    jobs_.emplace_back(std::move(job), done);
    wakeup_.notify_one();
}

io::Task<void> Notifier::Queue::add_and_wait(std::function<void()> job) {
    io::ForeignWakeup done;
    add(std::move(job), &done);
    co_await done;
    co_return {};
}

void Notifier::Queue::work() {
    for (bool more = true; more;) {
        std::unique_lock lock(mutex_);
        wakeup_.wait(lock, [this] { return !jobs_.empty(); });
        const auto [job, done] = std::move(jobs_.front());
        jobs_.pop_front();
        lock.unlock();
        more = static_cast<bool>(job);
        if (more) job();
        if (done != nullptr) loop_.post_from_any_thread(*done);
    }
}

} // namespace nfsrdma::fuse
