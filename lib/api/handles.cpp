#include "lib/api/handles.hpp"

#include <fcntl.h>

#include "lib/api/exit.hpp"
#include "lib/base/process_generation.hpp"
#include "lib/config/text.hpp"

namespace nfsrdma::api {
namespace {

// Not a std::string: reporting that memory has run out must need none.
thread_local std::array<char, 1024> last_message;

nfsrdma_time to_public(const Time& time) {
    return {time.seconds, time.nanoseconds, 0};
}

} // namespace

Start::Start(const nfsrdma_dir* dir) {
    if (dir == nullptr) return;
    client_ = &dir->client;
    directory_ = dir->place;
}

Result<vfs::Pathnames> Start::in(const nfsrdma_client& client) const {
    if (client_ == nullptr) return *client.pathnames;
    if (client_ != &client) return Error(Layer::usage, EXDEV, "the directories belong to different clients");
    return client.pathnames->starting_at(directory_);
}

Result<void> check_at_flags(int flags, int known) {
    if ((flags & ~known) != 0) return Error(Layer::usage, EINVAL, "a flag is not supported");
    return {};
}

Result<Follow> follow_from(int flags) {
    TRY(check_at_flags(flags, AT_SYMLINK_NOFOLLOW));
    return flags != 0 ? Follow::not_last_link : Follow::last_link;
}

int fail(const Error& error, const char* subject) noexcept {
    outwait_exit();
    try {
        const Error described =
            subject != nullptr ? error.prefixed(std::string(subject, strnlen(subject, 512))) : error;
        copy_text(text::one_line(described.message()), last_message.data(), last_message.size());
    } catch (const std::bad_alloc&) {
        std::ranges::copy("out of memory", last_message.begin());
    }
    return -error.code();
}

int fail(const std::exception& error) noexcept {
    const auto* system_error = dynamic_cast<const std::system_error*>(&error);
    return fail(Error(Layer::system, system_error != nullptr ? system_error->code().value() : ENOMEM));
}

Error null_argument() {
    return {Layer::usage, EINVAL, "a required argument is NULL"};
}

Error not_mounted() {
    return {Layer::usage, ENOTCONN, "the client has no mount"};
}

Result<void> check_usable(const nfsrdma_client* client) {
    if (client == nullptr) return Error(Layer::usage, EINVAL, "the handle is NULL");
    if (client->process == base::process_generation()) return check_not_exiting();
    return Error(Layer::usage, EBADF, "this client belongs to the parent process; connect again after fork");
}

nfsrdma_attributes to_public(const Attributes& attributes) {
    return {.mode = attributes.mode(),
            .nlink = attributes.links,
            .uid = attributes.uid,
            .gid = attributes.gid,
            .size = attributes.size,
            .bytes_used = attributes.space_used,
            .fsid = attributes.fsid,
            .fileid = attributes.fileid,
            .rdev_major = attributes.device.major_number,
            .rdev_minor = attributes.device.minor_number,
            .atime = to_public(attributes.accessed),
            .mtime = to_public(attributes.modified),
            .ctime = to_public(attributes.changed),
            .reserved = {}};
}

size_t copy_text(const std::string& text, char* destination, size_t size) {
    if (destination != nullptr && size > 0) destination[text.copy(destination, size - 1)] = '\0';
    return text.size();
}

} // namespace nfsrdma::api

nfsrdma_file::nfsrdma_file(nfsrdma_client& owner, std::unique_ptr<nfsrdma::vfs::OpenFile> opened)
    : client(owner), file(std::move(opened)), serial(++owner.files_opened), idle(owner.environment.loop) {
    if (!owner.workers.empty() && file->mode().read) file->publish_target(owner.workers.size());
}

nfsrdma_dir::nfsrdma_dir(nfsrdma_client& owner, const nfsrdma::Entry& found)
    : client(owner),
      place(found),
      directory(owner.superblock().inode_for(found), owner.pathnames->credential) {}

nfsrdma_client::nfsrdma_client(std::unique_ptr<nfsrdma::SharedLoop> owned, nfsrdma::Options asked)
    : process(nfsrdma::base::process_generation()),
      options(std::move(asked)),
      shared_loop(std::move(owned)),
      environment(shared_loop->loop(), options.rdma.threads) {
    threads.emplace_back(*shared_loop);
}

const char* nfsrdma_error() {
    return nfsrdma::api::last_message.data();
}
