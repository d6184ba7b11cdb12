// An RPC-over-RDMA responder on software iWARP that passes calls to an NFS server on 127.0.0.1 over TCP.
// It obeys the lines on its standard input (commands.hpp), and ends with it. That must be a pipe or terminal.
#include <arpa/inet.h>
#include <fmt/core.h>
#include <malloc.h>

#include <charconv>

#include "tests/relay/commands.hpp"

namespace nfsrdma::relay {
namespace {

Result<io::Address> loopback_address(const std::string& host, std::string_view port_text) {
    uint16_t port = 0;
    const auto parsed = std::from_chars(port_text.begin(), port_text.end(), port);
    if (parsed.ptr != port_text.end() || port == 0) return Error(Layer::usage, EINVAL, "not a port");
    sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
    if (inet_pton(AF_INET, host.c_str(), &address.sin_addr) != 1 ||
        ntohl(address.sin_addr.s_addr) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET) {
        return Error(Layer::usage, EINVAL, host + " is not an IPv4 loopback address");
    }
    return io::Address(reinterpret_cast<sockaddr*>(&address));
}

void say(const std::string& line) {
    fmt::print("{}\n", line);
    (void)std::fflush(stdout);
}

class Console : io::NonMovable {
public:
    Console(Shared& shared, std::list<Listener>& listeners)
        : shared_(shared),
          listeners_(listeners),
          watch_(shared.loop, io::Callback::to<&Console::read>(this)) {}

    Result<void> start() { return watch_.start(STDIN_FILENO, EPOLLIN); }
    bool has_ended() const { return has_ended_; }

private:
    void read() {
        std::array<char, 4096> bytes{};
        const ssize_t count = ::read(STDIN_FILENO, bytes.data(), bytes.size());
        has_ended_ = count <= 0;
        if (has_ended_) return;
        unread_.append(bytes.data(), static_cast<size_t>(count));
        for (size_t end = unread_.find('\n'); end != std::string::npos; end = unread_.find('\n')) {
            const Result<std::string> answer = obey(unread_.substr(0, end), shared_, listeners_);
            say(answer ? *answer : fmt::format(R"({{"error":"{}"}})", answer.error().message()));
            unread_.erase(0, end + 1);
        }
    }

    Shared& shared_;
    std::list<Listener>& listeners_;
    io::Watch watch_;
    std::string unread_;
    bool has_ended_ = false;
};

Result<void> run(std::span<char*> arguments) {
    if (arguments.size() < 4)
        return Error(Layer::usage, EINVAL, "usage: nfsrdma-relay SERVER_PORT PORT ADDRESS...");
    TRY_ASSIGN(const std::unique_ptr<io::Loop> loop, io::Loop::create());
    TRY_ASSIGN(const io::Address server, loopback_address("127.0.0.1", arguments[1]));
    Shared shared{*loop, server};
    std::list<Listener> listeners;
    for (const char* host : arguments.subspan(3)) {
        TRY_ASSIGN(const io::Address address, loopback_address(host, arguments[2]));
        TRY(listeners.emplace_back(shared, address).listen());
    }
    Console console(shared, listeners);
    TRY(console.start());
    say("{}");
    while (!console.has_ended()) {
        loop->turn();
        for (Listener& listener : listeners) listener.reap();
    }
    return {};
}

} // namespace
} // namespace nfsrdma::relay

int main(int count, char** arguments) try {
    // Otherwise each large call would map its memory and fault it in anew.
    mallopt(M_MMAP_THRESHOLD, 16 << 20);  // NOLINT(concurrency-mt-unsafe): there is one thread.
    mallopt(M_TRIM_THRESHOLD, 256 << 20); // NOLINT(concurrency-mt-unsafe)
    const auto outcome = nfsrdma::relay::run({arguments, static_cast<size_t>(count)});
    if (!outcome) fmt::print(stderr, "nfsrdma-relay: {}\n", outcome.error().message());
    return outcome ? 0 : 1;
} catch (const std::exception& error) {
    (void)std::fputs(error.what(), stderr);
    return 1;
}
