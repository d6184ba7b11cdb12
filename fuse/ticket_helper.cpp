#include "fuse/ticket_helper.hpp"

#include <fmt/core.h>
#include <grp.h>
#include <linux/keyctl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "fuse/memory_pressure.hpp"
#include "fuse/pipe.hpp"
#include "fuse/user_tickets.hpp"
#include "lib/base/paths.hpp"
#include "lib/config/text.hpp"
#include "rpc/auth/ticket_search.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr std::string_view helper_name = "nfsrdma-tickets";
constexpr size_t argument_count = 6;
constexpr std::chrono::seconds patience{60};
constexpr size_t longest_answer = size_t{128} << 10;

// The ticket's credentials follow it, or with an error its message.
struct Answer {
    int32_t error = 0;
    int64_t ends = 0;
    int32_t clock_offset = 0;
    XDR_FIELDS { codec(self.error, self.ends, self.clock_offset); }
};

// The session keyring is root's, and a cache's name could lead there.
Result<void> become(uint32_t uid, uint32_t gid) {
    give_up_protection();
    closefrom(STDERR_FILENO + 1);
    if (setgroups(0, nullptr) != 0 || setresgid(gid, gid, gid) != 0 || setresuid(uid, uid, uid) != 0 ||
        chdir("/") != 0)
        return Error::from_errno("cannot take on the user's rights to read Kerberos tickets");
    forbid_core_files();
    const bool has_own_keyring = syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, nullptr) >= 0;
    if (!has_own_keyring && syscall(SYS_keyctl, KEYCTL_GET_KEYRING_ID, KEY_SPEC_SESSION_KEYRING, 0) >= 0)
        return Error::from_errno("cannot leave the daemon's keyring to read Kerberos tickets", EDQUOT);
    return {};
}

// Where rpc.gssd looks, newest first.
std::vector<std::string> caches_on_disk() {
    std::multimap<time_t, std::string, std::greater<>> by_age;
    for (const std::string& folder : {std::string("/tmp"), fmt::format("/run/user/{}", geteuid())}) {
        for (const std::string& path : base::matching(folder + "/krb5cc*")) {
            struct stat status{};
            if (lstat(path.c_str(), &status) == 0 && status.st_uid == geteuid() &&
                (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
                by_age.emplace(status.st_mtime, (S_ISDIR(status.st_mode) ? "DIR:" : "FILE:") + path);
        }
    }
    std::vector<std::string> caches;
    for (auto& [time, name] : by_age) caches.push_back(std::move(name));
    return caches;
}

Result<gss::Ticket> find_ticket(std::span<char*> arguments) {
    TRY_ASSIGN(const uint64_t uid, text::parse_number(arguments[1], 0, UINT32_MAX - 1));
    TRY_ASSIGN(const uint64_t gid, text::parse_number(arguments[2], 0, UINT32_MAX - 1));
    TRY(become(static_cast<uint32_t>(uid), static_cast<uint32_t>(gid)));
    std::vector<std::string> caches{arguments[5]};
    if (!caches.front().empty()) caches.emplace_back();
    std::ranges::move(caches_on_disk(), std::back_inserter(caches));
    return gss::find_users_ticket(caches, {.server_principal = arguments[4]}, arguments[3]);
}

Result<pid_t> spawn_helper(const TicketRequest& request, int output) {
    std::array<std::string, argument_count> words{std::string(helper_name),    std::to_string(request.uid),
                                                  std::to_string(request.gid), request.host,
                                                  request.server_principal,    request.cache};
    std::array<char*, argument_count + 1> arguments{};
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
    // Any other of Kerberos's variables would name what is root's.
    std::vector<char*> environment;
    for (char** each = environ; *each != nullptr; ++each) {
        if (!std::string_view(*each).starts_with("KRB5") ||
            std::string_view(*each).starts_with("KRB5_CONFIG="))
            environment.push_back(*each);
    }
    environment.push_back(nullptr);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    for (const int stream : {STDIN_FILENO, STDERR_FILENO})
        posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
    pid_t helper = 0;
    const int code =
        posix_spawn(&helper, "/proc/self/exe", &actions, nullptr, arguments.data(), environment.data());
    posix_spawn_file_actions_destroy(&actions);
    if (code != 0) return Error::from_errno("cannot start a process to read Kerberos tickets", code);
    return helper;
}

// Its user can stop the helper, or name a cache that never ends.
Result<size_t> read_answer(int pipe, io::Bytes room) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (size_t size = 0; size < room.size();) {
        const auto left = (deadline - std::chrono::steady_clock::now()) / std::chrono::milliseconds(1);
        pollfd readable{pipe, POLLIN, 0};
        if (left <= 0 || TEMP_FAILURE_RETRY(poll(&readable, 1, static_cast<int>(left))) <= 0) break;
        const ssize_t count = read(pipe, room.data() + size, room.size() - size);
        if (count <= 0) return size;
        size += static_cast<size_t>(count);
    }
    return rpc::ticket_error(EACCES, "reading the user's Kerberos tickets did not end");
}

Result<gss::Ticket> decode_answer(io::ConstBytes bytes) {
    xdr::Decoder decoder(bytes);
    const auto answer = decoder.read<Answer>();
    const io::ConstBytes rest = decoder.opaque(longest_answer);
    if (!decoder.ok() || rest.empty())
        return rpc::ticket_error(EACCES, "the process that reads Kerberos tickets has died");
    if (answer.error != 0)
        return rpc::ticket_error(answer.error, {reinterpret_cast<const char*>(rest.data()), rest.size()});
    TRY_ASSIGN(io::Secret credentials, io::Secret::allocate(rest.size()));
    io::copy_bytes(rest, credentials.bytes().data());
    return gss::Ticket{std::move(credentials), answer.ends, answer.clock_offset};
}

} // namespace

Result<gss::Ticket> ask_ticket_helper(const TicketRequest& request) {
    TRY_ASSIGN(const io::Secret room, io::Secret::allocate(longest_answer));
    TRY_ASSIGN(Pipe pipe, Pipe::open());
    TRY_ASSIGN(const pid_t helper, spawn_helper(request, pipe.writer.get()));
    pipe.writer = {};
    const Result<size_t> size = read_answer(pipe.reader.get(), room.bytes());
    kill(helper, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(helper, nullptr, 0));
    if (!size) return size.error();
    return decode_answer(room.bytes().first(*size));
}

bool is_ticket_helper(std::span<char*> arguments) {
    return arguments.size() == argument_count && arguments.front() == helper_name;
}

int run_ticket_helper(std::span<char*> arguments) {
    const Result<gss::Ticket> ticket = find_ticket(arguments);
    xdr::String<longest_answer> rest{ticket ? "" : ticket.error().message()};
    Answer answer{ticket ? 0 : ticket.error().code()};
    if (ticket) {
        const io::Bytes credentials = ticket->credentials.bytes();
        rest.value.assign(reinterpret_cast<const char*>(credentials.data()), credentials.size());
        answer = {0, ticket->ends, ticket->clock_offset};
    }
    if (rest.value.size() > longest_answer) return EXIT_FAILURE;
    const std::vector<std::byte> bytes = xdr::to_bytes(answer, rest);
    return std::fwrite(bytes.data(), bytes.size(), 1, stdout) == 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}

} // namespace nfsrdma::fuse
