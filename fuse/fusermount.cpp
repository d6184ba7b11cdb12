#include "fuse/fusermount.hpp"

#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "fuse/memory_pressure.hpp"
#include "fuse/pipe.hpp"
#include "lib/config/text.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr const char* fusermount = "fusermount3";
constexpr int not_run = 127;

std::vector<char*> pointers_to(std::vector<std::string>& words) {
    std::vector<char*> pointers(words.size() + 1);
    std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
    return pointers;
}

// Not fork, which would copy memory that a device has pinned; nor posix_spawn, which can change no OOM score.
[[gnu::noinline]] pid_t spawn(char* const* arguments, char* const* environment, int errors, int kept) {
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork): only system calls
    const pid_t child = vfork(); // NOLINT(bugprone-unsafe-functions): see above
    if (child != 0) return child;
    give_up_protection();
    dup2(errors, STDERR_FILENO);
    fcntl(kept, F_SETFD, 0);
    execvpe(fusermount, arguments, environment);
    _exit(not_run);
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
}

// Gives the lines that it printed. It sends the device over `socket`, if there is one.
Result<std::vector<std::string>> run(std::vector<std::string> arguments, int socket = -1) {
    arguments.insert(arguments.begin(), fusermount);
    std::vector<std::string> environment{"_FUSE_COMMFD=" + std::to_string(socket), "LC_ALL=C"};
    TRY_ASSIGN(Pipe errors, Pipe::open());
    const pid_t child =
        spawn(pointers_to(arguments).data(), pointers_to(environment).data(), errors.writer.get(), socket);
    if (child < 0) return Error::from_errno(std::string("cannot run ") + fusermount);
    errors.writer = {};

    std::string said;
    std::array<char, 512> piece{};
    for (ssize_t size = 0;
         (size = TEMP_FAILURE_RETRY(read(errors.reader.get(), piece.data(), piece.size()))) > 0;)
        said.append(piece.data(), static_cast<size_t>(size));
    const std::vector<std::string_view> lines = text::split(said, "\n");
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    if (status == 0) return std::vector<std::string>(lines.begin(), lines.end());
    if (WIFEXITED(status) && WEXITSTATUS(status) == not_run)
        return Error(Layer::system, ENOENT, std::string("cannot run ") + fusermount);
    return Error(Layer::system, EPERM,
                 lines.empty() ? std::string(fusermount) + " refused" : std::string(lines.back()));
}

Result<io::Descriptor> receive_descriptor(int socket) {
    char byte = 0;
    iovec data{&byte, 1};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
    const bool has_message = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) > 0;
    const cmsghdr* header = has_message ? CMSG_FIRSTHDR(&message) : nullptr;
    if (header == nullptr || header->cmsg_type != SCM_RIGHTS)
        return Error(Layer::system, EPROTO, std::string(fusermount) + " gave no device");
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    return io::Descriptor(descriptor);
}

} // namespace

Result<io::Descriptor> mount_as_user(const std::string& source, const std::string& mountpoint,
                                     const std::string& options, const Warn& warn) {
    // A source is data: no comma in it may start an option.
    std::string list = options + ",fsname=";
    for (const char c : source) list.append(c == ',' || c == '\\' ? "\\" : "").push_back(c);

    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
        return Error::from_errno("socketpair");
    const io::Descriptor ours(ends[0]);
    const io::Descriptor theirs(ends[1]);
    TRY_ASSIGN(const auto remarks, run({"-o", list, "--", mountpoint}, theirs.get()));
    for (const std::string& remark : remarks) warn(remark);
    return receive_descriptor(ours.get());
}

Result<void> unmount_as_user(const std::string& mountpoint, bool even_if_busy) {
    TRY(run({even_if_busy ? "-uz" : "-u", "--", mountpoint}));
    return {};
}

} // namespace nfsrdma::fuse
