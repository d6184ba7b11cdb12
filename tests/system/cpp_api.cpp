// cpp-api SCENARIO SOURCE OPTIONS: uses the C++ API as a program would. test_cpp_api.py runs it.
#include <fcntl.h>
#include <nfsrdma/nfsrdma.hpp>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

using namespace nfsrdma;
using namespace std::chrono_literals;

namespace {

const char* source;
const char* options;
bool must_block = false;
std::atomic<size_t> allocations = 0;

void expect(bool is_true, const char* what = "not so", int line = __builtin_LINE()) {
    if (is_true) return;
    (void)std::fprintf(stderr, "line %d: %s\n", line, what);
    std::_Exit(1);
}

template <class T>
auto ok(Result<T> result, int line = __builtin_LINE()) {
    if (!result) expect(false, result.error().message.c_str(), line);
    return *std::move(result);
}

template <class T>
void fails(int code, const Result<T>& result, int line = __builtin_LINE()) {
    expect(!result, "it succeeded", line);
    expect(result.error().code == code && !result.error().message.empty(), result.error().message.c_str(),
           line);
}

ConstBytes bytes(std::string_view text) {
    return std::as_bytes(std::span(text));
}

std::string_view text(const auto& memory, size_t count) {
    return {reinterpret_cast<const char*>(memory.data()), count};
}

Client connect() {
    return ok(Client::connect(source, options));
}

std::atomic<int> running = 0;

struct Promise {
    Promise() { ++running; }
    ~Promise() { --running; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
};

struct Task {
    struct promise_type : Promise {
        Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    };
    std::coroutine_handle<> handle;
};

// Under `must_block`, an await is a wait(). So one script serves both ways to run an operation.
template <class Operation>
struct EitherWay {
    explicit EitherWay(Operation given) : operation(std::move(given)) {}

    bool await_ready() { return must_block || awaiter.emplace(operation.operator co_await()).await_ready(); }
    bool await_suspend(std::coroutine_handle<> waiter) { return awaiter->await_suspend(waiter); }
    auto await_resume() { return must_block ? operation.wait() : awaiter->await_resume(); }

    Operation operation;
    std::optional<decltype(operation.operator co_await())> awaiter;
};

struct Script {
    struct promise_type : Promise {
        Script get_return_object() { return {}; }
        auto await_transform(auto operation) { return EitherWay(std::move(operation)); }
    };
};

void finish(const Client& client) {
    while (running > 0) expect(ok(client.service(60s)) > 0, "nothing has ended in a minute");
}

Script use_names(const Client& client) {
    const auto exports = ok(co_await client.list_exports());
    expect(std::ranges::count(exports, "/export", &Export::path) == 1);
    fails(ENOTCONN, co_await client.stat("."));
    fails(ENOENT, co_await client.mount("/export/missing"));
    ok(co_await client.mount());

    ok(co_await client.mkdir("a folder with a name that is too long to lie inside a string", 0750));
    ok(co_await client.rename("a folder with a name that is too long to lie inside a string", "dir"));
    ok(co_await client.mknod("dir/device", S_IFCHR | 0600, 1, 3));
    ok(co_await client.symlink("file", "link"));
    ok(co_await client.open("file", O_CREAT | O_WRONLY, 0600));
    ok(co_await client.link("file", "dir/second"));
    ok(co_await client.chmod("link", 0640));
    ok(co_await client.chown("link", 11, 12));
    ok(co_await client.lchown("link", 13, 14));
    ok(co_await client.truncate("file", 7));
    ok(co_await client.utimens("link", {100, 0}, {200, 0}));
    ok(co_await client.access("file", R_OK));
    const Attributes file = ok(co_await client.stat("link"));
    expect(file.size == 7 && file.nlink == 2 && file.atime.seconds == 100 && file.mtime.seconds == 200);
    const Attributes link = ok(co_await client.lstat("link"));
    expect(S_ISLNK(link.mode) && link.uid == 13 && link.gid == 14);
    const Space space = ok(co_await client.statfs("."));
    expect(space.total_bytes > 0);
    std::array<char, 16> target{};
    const size_t length = ok(co_await client.readlink("link", target));
    expect(text(target, length) == "file");
    const size_t real_length = ok(co_await client.realpath("link", target));
    expect(text(target, real_length).ends_with("/file"));
    ok(co_await client.lutimens("link", {300, 0}, {400, 0}));

    const Directory directory = ok(co_await client.opendir("dir"));
    std::vector<Entry> entries;
    for (int i = 0; i < 3; ++i) {
        const std::optional<Entry> entry = ok(co_await directory.readdir());
        if (entry) entries.push_back(*entry);
    }
    expect(entries.size() == 2);
    const Entry& second = entries[entries[0].name == "second" ? 0 : 1];
    expect(second.name == "second" && second.fileid == file.fileid && second.attributes->size == 7);

    ok(co_await client.unlink("dir/second"));
    fails(ENOTEMPTY, co_await client.rmdir("dir"));
    const std::string with_nul("file\0.bak", 9);
    fails(EINVAL, co_await client.unlink(with_nul));

    const Directory top = ok(co_await client.finddir("."));
    ok(co_await top.mkdirat("here"));
    const Directory here = ok(co_await top.finddirat("here"));
    File made = ok(co_await here.openat("file", O_CREAT | O_WRONLY));
    ok(co_await made.pwrite(bytes("content"), 0));
    ok(co_await made.close());
    ok(co_await here.mknodat("fifo", S_IFIFO | 0600));
    ok(co_await here.symlinkat("file", "link"));
    ok(co_await here.chmodat("link", 0640));
    ok(co_await here.chownat("link", 15, 16));
    ok(co_await here.utimensat("file", {500, 0}, {600, 0}));
    ok(co_await here.accessat("file", R_OK));
    ok(co_await here.linkat("file", top, "twin"));
    ok(co_await top.renameat("twin", here, "twin"));
    const Attributes twin = ok(co_await here.statat("twin"));
    expect(twin.nlink == 2 && twin.uid == 15 && twin.mtime.seconds == 600 && (twin.mode & 0777) == 0640);
    const size_t link_length = ok(co_await here.readlinkat("link", target));
    expect(text(target, link_length) == "file");
    std::array<WholeFile, 1> whole{{{"link", target.data(), target.size()}}};
    ok(co_await here.read_filesat(whole));
    expect(whole[0].result == 7);
    std::array<Range, 1> range{{{"here/file", target.data(), 3, 1}}};
    ok(co_await client.read_ranges(range));
    expect(text(target, 3) == "ont");
    range[0].offset = 4;
    ok(co_await top.read_rangesat(range));
    expect(text(target, 3) == "ent");
    const std::array names{"file", "fifo", "link", "twin"};
    for (const char* name : names) ok(co_await here.unlinkat(name));
    ok(co_await top.unlinkat("here", AT_REMOVEDIR));
}

Script use_data(const Client& client) {
    File file = ok(co_await client.open("data", O_CREAT | O_RDWR));
    const Buffer buffer = ok(client.alloc(4096));
    std::array<char, 4> first{'a', 'b', 'c', 'd'};
    std::array<char, 2> second{'e', 'f'};
    const std::array<iovec, 2> vectors{{{first.data(), first.size()}, {second.data(), second.size()}}};
    const auto own = std::as_writable_bytes(std::span(first));
    ok(client.register_memory(own));
    const Buffer registered = ok(client.register_memory(own));
    fails(EEXIST, client.register_memory(own));
    expect(ok(co_await file.pwrite(bytes("0123456789"), 0)) == 10);
    expect(ok(co_await file.pwritev(vectors, 8)) == 6);
    expect(ok(co_await file.pwrite_copy(bytes("01"), 0)) == 2);
    ok(co_await file.fsync());
    ok(co_await file.ftruncate(13));
    expect(ok(co_await file.preadv(vectors, 5)) == 6);
    expect(text(first, 4) == "567a" && text(second, 2) == "bc");
    expect(ok(co_await file.pread(buffer, 3)) == 10);
    expect(text(buffer, 10) == "34567abcde");
    expect(ok(co_await client.read_file("data", buffer)) == 13);
    std::array<WholeFile, 2> files{{{"missing", first.data(), 4}, {"data", buffer.data() + 13, 13}}};
    expect(ok(co_await client.read_files(files)) == 1);
    expect(files[0].result == -ENOENT && text(buffer, 26) == "01234567abcde01234567abcde");
    ok(co_await file.fchmod(0604));
    ok(co_await file.fchown(21, 22));
    ok(co_await file.futimens({500, 0}, {600, 0}));
    const Attributes attributes = ok(co_await file.fstat());
    expect(attributes.size == 13 && attributes.atime.seconds == 500);

    const File rival = ok(co_await client.open("data", O_RDWR));
    ok(co_await file.lock({F_WRLCK, 2, 5}));
    fails(EAGAIN, co_await rival.lock({F_RDLCK, 6, 1}));
    const Lock held = ok(co_await rival.test_lock({F_RDLCK, 0, 0}));
    expect(held.type == F_WRLCK && held.offset == 2 && held.length == 5);

    ok(co_await file.close());
    fails(EINVAL, co_await file.fsync());
    fails(EINVAL, co_await file.close());
    fails(EINVAL, co_await rival.copy_range(0, file, 0, 1));
}

// These need what only Linux's server has, and a file system that can share blocks.
Script use_offloads(const Client& client) {
    const File from = ok(co_await client.open("from", O_CREAT | O_RDWR));
    const File to = ok(co_await client.open("to", O_CREAT | O_RDWR));
    const std::string block(4096, 'x');
    ok(co_await from.pwrite(bytes(block), 4096));
    ok(co_await from.pwrite(bytes(block), 8192));
    ok(co_await from.deallocate(8192, 4096));
    expect(ok(co_await from.seek_data(0)) == 4096);
    expect(ok(co_await from.seek_hole(4096)) == 8192);
    ok(co_await from.clone_range(4096, to, 0, 4096));
    expect(ok(co_await from.copy_range(8190, to, 4097, 3)) == 3);
    ok(co_await to.allocate(4100, 2));

    ok(co_await client.setxattr("to", "user.name", bytes("value")));
    std::array<std::byte, 16> value{};
    expect(ok(co_await client.getxattr("to", "user.name", value)) == 5);
    expect(text(value, 5) == "value");
    std::array<char, 256> names{};
    const size_t size = ok(co_await client.listxattr("to", names));
    expect(text(names, size).find("user.name") != std::string_view::npos);
    ok(co_await client.removexattr("to", "user.name"));
    fails(ENODATA, co_await client.getxattr("to", "user.name", value));
}

void run_scripts(std::initializer_list<Script (*)(const Client&)> scripts, Client client) {
    for (const auto script : scripts) {
        script(client);
        expect(running == (must_block ? 0 : 1));
        finish(client);
    }
    expect(ok(client.setting("vers")) == "4.2" && ok(client.describe()).find("4.2") != std::string::npos);
    expect(ok(client.counter("WRITE.calls")) > 0);
    ok(client.disconnect());
}

Task own_everything(Client client) {
    const File file = ok(co_await client.open("owned", O_CREAT | O_WRONLY));
    ok(co_await file.pwrite(bytes("by a coroutine"), 0));
}

void lifetimes() {
    {
        File file;
        Buffer buffer;
        Directory directory;
        {
            Client client = connect();
            file = ok(client.open("orphan", O_CREAT | O_RDWR).wait());
            buffer = ok(client.alloc(100));
            directory = ok(client.opendir(".").wait());
            fails(EBUSY, client.disconnect());
        }
        expect(ok(directory.readdir().wait())->name == "orphan");
        auto writing = file.pwrite(bytes("outlives"), 0);
        auto reading = file.pread(buffer, 0);
        file = {};
        expect(ok(writing.wait()) == 8 && ok(reading.wait()) == 8 && text(buffer, 8) == "outlives");
        fails(EINVAL, writing.wait());
    }
    Client client = connect();
    File file = ok(client.open("orphan", O_RDONLY).wait());
    auto too_late = file.fstat();
    ok(file.close().wait());
    fails(EINVAL, too_late.wait());
    ok(client.disconnect());
    fails(EINVAL, client.disconnect());
    fails(EINVAL, client.stat(".").wait());
    fails(EINVAL, client.alloc(1));
    fails(EINVAL, Client::connect(source, "no-such-option"));

    // The last reference goes inside service(), where disconnecting is forbidden.
    static Client last;
    last = connect();
    const int fd = ok(last.fd());
    [](Client& only) -> Task {
        const File written = ok(co_await only.open("last", O_CREAT | O_WRONLY));
        ok(co_await written.pwrite(bytes("in service"), 0));
        only = {};
    }(last);
    finish(last);
    expect(fcntl(fd, F_GETFD) == -1, "the client was never disconnected");
    client = connect();
    own_everything(client);
    finish(client);
    ok(client.disconnect());
}

// No WRITE gets an answer.
void lost_data() {
    for (const bool is_explicit : {true, false}) {
        Client client = connect();
        File file = ok(client.open("lost", O_CREAT | O_WRONLY).wait());
        ok(file.pwrite(bytes("doomed"), 0).wait());
        if (is_explicit) {
            fails(EIO, file.close().wait());
        } else {
            file = {};
            fails(EIO, client.disconnect());
        }
    }
}

Task wait_for_lock(const File& file, std::stop_token stop, int expected) {
    fails(expected, co_await file.lock({F_WRLCK}, NFSRDMA_LOCK_WAIT).cancel_on(stop));
}

Task close_anyway(File file, std::stop_token stop) {
    (void)co_await file.close().cancel_on(stop);
}

void cancellation() {
    const Client client = connect();
    const File holder = ok(client.open("locked", O_CREAT | O_RDWR).wait());
    const File first = ok(client.open("locked", O_RDWR).wait());
    const File second = ok(client.open("locked", O_RDWR).wait());
    ok(holder.lock({F_WRLCK}).wait());

    std::stop_source stop;
    wait_for_lock(first, stop.get_token(), ECANCELED);
    wait_for_lock(second, {}, ECANCELED);
    expect(ok(client.service(50ms)) == 0);
    std::thread([&] { stop.request_stop(); }).join();
    expect(running == 2, "it was resumed outside service()");
    expect(ok(client.service(60s)) == 1 && ok(client.service(50ms)) == 0 && running == 1);
    expect(ok(client.cancel_all()) == 1);
    finish(client);

    wait_for_lock(first, stop.get_token(), ECANCELED);
    expect(running == 0, "it started although it was stopped");
    close_anyway(ok(client.open("locked", O_RDONLY).wait()), stop.get_token());
    expect(running == 1, "the close did not start");
    finish(client);

    ok(client.set_timeout(500ms));
    wait_for_lock(first, {}, ETIMEDOUT);
    finish(client);
}

void destroyed_while_waiting() {
    own_everything(connect()).handle.destroy();
}

Task read_blocks(const File& file, Bytes block, std::stop_token stop, int count, size_t& allocated) {
    const size_t before = allocations;
    for (int i = 0; i < count; ++i) expect(ok(co_await file.pread(block, 0).cancel_on(stop)) == block.size());
    allocated = allocations - before;
}

void reads_allocate_nothing() {
    const Client client = connect();
    const File file = ok(client.open("input", O_RDONLY).wait());
    expect(allocations > 0, "allocations are not being counted");
    const Buffer buffer = ok(client.alloc(4096));
    const std::stop_source stop;
    size_t allocated = 1;
    {
        const Batch batch = ok(client.begin_batch());
        read_blocks(file, buffer, stop.get_token(), 100, allocated);
    }
    pollfd readable{.fd = ok(client.fd()), .events = POLLIN};
    const auto limit = std::chrono::steady_clock::now() + 2min;
    while (running > 0) {
        expect(std::chrono::steady_clock::now() < limit, "the reads never ended");
        expect(poll(&readable, 1, 60'000) == 1);
        ok(client.service(0ms));
    }
    expect(allocated == 0);
    expect(nfsrdma_end_batch(client.native()) < 0, "the batch did not end");
}

Task read_until_stopped(const File& file, std::stop_token stop) {
    std::array<std::byte, 64> block{};
    for (int i = 0; i < 1000; ++i) {
        const Result<size_t> count = co_await file.pread(block, 0).cancel_on(stop);
        if (!count) co_return fails(ECANCELED, count);
        expect(text(block, 5) == "hello");
    }
}

// Completions and cancellations race with the start of an await.
void threads() {
    const Client client = connect();
    const File file = ok(client.open("input", O_RDONLY).wait());
    const auto serve = [&](const std::stop_token& end) {
        while (!end.stop_requested()) ok(client.service(10ms));
    };
    const std::array<std::jthread, 2> servers{std::jthread(serve), std::jthread(serve)};
    for (int round = 0; round < 200; ++round) {
        std::stop_source stop;
        const std::jthread stopper([&] {
            std::this_thread::sleep_for(std::chrono::microseconds(round * 3));
            stop.request_stop();
        });
        for (int i = 0; i < 4; ++i) read_until_stopped(file, stop.get_token());
    }
    for (int tick = 0; running > 0; ++tick) {
        expect(tick < 60'000, "a coroutine was never resumed");
        std::this_thread::sleep_for(1ms);
    }
}

} // namespace

void* real_new(size_t size) asm("__real__Znwm");
// Visible, since a library that is built with a sanitizer refers to the name too.
[[gnu::visibility("default")]] void* counted_new(size_t size) asm("__wrap__Znwm");
void* counted_new(size_t size) {
    ++allocations;
    return real_new(size);
}

int main(int argc, char** argv) try {
    expect(argc == 4, "usage: cpp-api SCENARIO SOURCE OPTIONS");
    source = argv[2];
    options = argv[3];
    const std::string_view name = argv[1];
    must_block = name.starts_with("blocking");
    if (name.ends_with("operations")) {
        run_scripts({use_names, use_data}, ok(Client::create(source, options)));
        return 0;
    }
    const std::pair<std::string_view, void (*)()> scenarios[] = {
        {"offloads", [] { run_scripts({use_offloads}, connect()); }},
        {"lifetimes", lifetimes},
        {"lost_data", lost_data},
        {"cancellation", cancellation},
        {"destroyed_while_waiting", destroyed_while_waiting},
        {"reads_allocate_nothing", reads_allocate_nothing},
        {"threads", threads}};
    for (const auto& [ending, scenario] : scenarios) {
        if (!name.ends_with(ending)) continue;
        scenario();
        return 0;
    }
    expect(false, "no such scenario");
} catch (const std::exception& error) {
    expect(false, error.what());
}
