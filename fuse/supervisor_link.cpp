#include "fuse/supervisor_link.hpp"

#include <sched.h>
#include <sys/socket.h>

#include <cstring>
#include <future>

#include "fuse/pipe.hpp"
#include "fuse/polling.hpp"
#include "lib/config/text.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr size_t most_descriptors = 253; // the kernel's SCM_MAX_FD

// A cmsghdr, which ends in an array of no size and so cannot be a member, and its data.
struct Rights {
    struct {
        size_t cmsg_len;
        int cmsg_level, cmsg_type;
    } header;
    std::array<int, most_descriptors + 1> descriptors;
};

} // namespace

uint64_t SupervisorLink::Message::number(const char* name) const {
    return text::parse_number(fields.first(name), 0, UINT64_MAX).value_or(0);
}

Result<std::pair<SupervisorLink, SupervisorLink>> SupervisorLink::open_pair() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
        return Error::from_errno("socketpair");
    return std::pair(SupervisorLink(io::Descriptor(ends[0])), SupervisorLink(io::Descriptor(ends[1])));
}

void SupervisorLink::send(const char* kind, base::Fields fields, std::span<const int> descriptors) const {
    fields.values.erase("kind");
    fields.values.emplace("kind", kind);
    std::string text = fields.encode();
    iovec whole{text.data(), text.size()};
    msghdr header{.msg_iov = &whole, .msg_iovlen = 1};
    descriptors = descriptors.first(std::min(descriptors.size(), most_descriptors));
    Rights rights{{CMSG_LEN(descriptors.size_bytes()), SOL_SOCKET, SCM_RIGHTS}, {}};
    std::ranges::copy(descriptors, rights.descriptors.begin());
    if (!descriptors.empty()) {
        header.msg_control = &rights;
        header.msg_controllen = rights.header.cmsg_len;
    }
    TEMP_FAILURE_RETRY(sendmsg(socket_.get(), &header, MSG_NOSIGNAL));
}

bool SupervisorLink::has_news() const {
    return is_ready(socket_.get(), POLLIN);
}

std::optional<SupervisorLink::Message> SupervisorLink::receive() const {
    std::string text(base::longest_mount_message, '\0');
    iovec whole{text.data(), text.size()};
    Rights rights{};
    msghdr header{
        .msg_iov = &whole, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    ssize_t size = 0;
    // ECONNRESET only says that the other end left something unread. What it sent is still to come.
    do {
        size = recvmsg(socket_.get(), &header, MSG_CMSG_CLOEXEC);
    } while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    if (size <= 0) return std::nullopt;

    Message message{base::Fields::decode(text.erase(static_cast<size_t>(size))).value_or(base::Fields())};
    const size_t count = header.msg_controllen > 0 ? (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
    for (const int each : std::span(rights.descriptors).first(count)) message.descriptors.emplace_back(each);
    return message;
}

void SupervisorLink::send_sign_of_life() const {
    const auto is_apart = std::make_shared<std::promise<void>>();
    const std::future<void> parting = is_apart->get_future();
    auto thread = io::start_thread("nfsrdma-alive", [this, is_apart] {
        const Result<Pipe> pipe = unshare(CLONE_FILES) == 0 ? Pipe::open() : Error(Layer::system, errno);
        if (!pipe) return is_apart->set_value();
        send(message::alive, {}, std::array{pipe->reader.get()});
        dup2(pipe->writer.get(), STDIN_FILENO);
        closefrom(STDIN_FILENO + 1);
        is_apart->set_value();
        for (;;) pause();
    });
    if (!thread) return;
    parting.wait();
    thread->detach();
}

} // namespace nfsrdma::fuse
