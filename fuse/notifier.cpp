#include "fuse/notifier.hpp"

#include <linux/fuse.h>
#include <sys/uio.h>

#include "fuse/operations.hpp"

namespace nfsrdma::fuse {
namespace {

// libfuse has no call for this before 3.14, and has changed it since.
void expire_entry(fuse_session* session, uint64_t directory, const std::string& name) {
    constexpr uint32_t expire_only = 1;
    struct Notice {
        fuse_out_header header;
        fuse_notify_inval_entry_out entry;
    };
    const auto length = static_cast<uint32_t>(name.size());
    Notice notice{{uint32_t{sizeof(Notice)} + length + 1, FUSE_NOTIFY_INVAL_ENTRY, 0},
                  {directory, length, expire_only}};
    const std::array parts{iovec{&notice, sizeof notice},
                           iovec{const_cast<char*>(name.c_str()), length + size_t{1}}};
    // The kernel refuses a name that it does not have.
    std::ignore = writev(fuse_session_fd(session), parts.data(), parts.size());
}

} // namespace

Result<void> Notifier::start(Connection& connection) {
    TRY(names_.start("nfsrdma-notify"));
    TRY(pages_.start("nfsrdma-notify"));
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
    if (session_ == nullptr || (exists && !connection_->handshake.can_expire_names)) return;
    names_.add([session = session_, directory = node_id(parent), name,
                may_expire = connection_->handshake.can_expire_names] {
        if (may_expire) {
            expire_entry(session, directory, name);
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

io::Task<void> Notifier::collect_pages(const Inode& inode) {
    CO_TRY(co_await drop_pages(inode));
    if (session_ == nullptr || !may_be_mapped_to_write(inode)) co_return {};
    co_return co_await connection_->await_mapped_pages(inode);
}

} // namespace nfsrdma::fuse
