#include "fuse/notifier.hpp"

#include "fuse/operations.hpp"

namespace nfsrdma::fuse {

Result<void> Notifier::start(Connection& connection) {
    TRY(names_.start("nfsrdma-notify"));
    TRY(pages_.start("nfsrdma-notify"));
    connection_ = &connection;
    session_ = connection.session();
    notices_.device = fuse_session_fd(session_);
    return {};
}

io::Task<void> Notifier::stop() {
    session_ = nullptr;
    CO_TRY(co_await names_.stop());
    co_return co_await pages_.stop();
}

void Notifier::expire_name(const Inode& parent, const std::string& name, bool exists) {
    if (session_ == nullptr || (exists && !connection_->handshake.can_expire_names)) return;
    names_.add(
        [this, directory = node_id(parent), name, may_expire = connection_->handshake.can_expire_names] {
            notices_.drop_name(directory, name, may_expire);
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

void Notifier::expire_pages(const Inode& inode) {
    if (session_ != nullptr) pages_.add([this, node = node_id(inode)] { notices_.drop_pages(node); });
}

io::Task<void> Notifier::drop_pages(const Inode& inode) {
    if (session_ == nullptr) co_return {};
    auto dropping = pages_.add_and_wait([this, node = node_id(inode)] { notices_.drop_pages(node); });
    co_return co_await dropping;
}

// A page that was read while the file was shorter would show zeros.
io::Task<void> Notifier::extend(const Inode& inode, uint64_t size) {
    if (session_ == nullptr) co_return {};
    auto extending = pages_.add_and_wait([this, node = node_id(inode), size] {
        notices_.drop_pages(node);
        notices_.raise_size(node, size);
    });
    co_return co_await extending;
}

io::Task<void> Notifier::collect_pages(const Inode& inode) {
    CO_TRY(co_await drop_pages(inode));
    if (session_ == nullptr || !may_be_mapped_to_write(inode)) co_return {};
    co_return co_await connection_->await_mapped_pages(inode);
}

} // namespace nfsrdma::fuse
