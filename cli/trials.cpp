#include "cli/trials.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <future>
#include <set>

namespace nfsrdma::cli {
namespace {

constexpr size_t largest_size = (size_t{2} << 20) + 1;
constexpr size_t most_shift = 4099;
constexpr size_t guard_size = 16;
constexpr size_t room_size = largest_size + most_shift + guard_size;
constexpr std::byte guard{0xa5};
// More than the headers of a call or reply take of an inline threshold.
constexpr size_t longest_headers = 720;
constexpr size_t load_threads = 6;
constexpr int disturbances = 3;

std::vector<iovec> scattered(Bytes room) {
    constexpr size_t pieces = 5;
    std::vector<iovec> vectors;
    for (size_t left = pieces; left > 0; --left) {
        vectors.push_back({room.data(), room.size() / left});
        room = room.subspan(vectors.back().iov_len);
    }
    return vectors;
}

} // namespace

Trials::Trials(const Remote& remote, std::string folder)
    : remote_(remote), client_(remote.client()), folder_(std::move(folder)), noise_(room_size) {
    std::mt19937_64 dice{std::random_device()()};
    std::ranges::generate(noise_, [&] { return static_cast<std::byte>(dice()); });
}

nfsrdma::File Trials::create(const std::string& name) const {
    return check(client_.open(join(folder_, name), O_RDWR | O_CREAT | O_SYNC, 0600).wait(),
                 "create a file in");
}

// Where a transfer stops going inline depends on the sizes of handles and credentials, so all are tried.
std::vector<size_t> Trials::boundary_sizes() const {
    std::set<size_t> sizes;
    const auto add_around = [&](size_t size, size_t below) {
        for (size_t each = size - below; each <= std::min(size + 1, largest_size); ++each) sizes.insert(each);
    };
    for (size_t power = 2; power < largest_size; power *= 2) add_around(power, 1);
    for (const char* limit : {"rsize", "wsize"}) add_around(std::stoull(remote_.setting(limit)), 3);
    const std::string summary = remote_.summary();
    const std::string_view label = "inline ";
    if (const size_t at = summary.find(label); at != std::string::npos) {
        add_around(std::stoull(summary.substr(at + label.size())), longest_headers);
        add_around(std::stoull(summary.substr(summary.find('/', at) + 1)), longest_headers);
    }
    return {sizes.begin(), sizes.end()};
}

// The read asks for more than was written if that is the end of the file, and else for just that.
void Trials::round_trip(const nfsrdma::File& file, Bytes room, Memory memory, size_t size,
                        std::mt19937_64& dice) const {
    check_interruption();
    const ConstBytes data = std::span(noise_).subspan(dice() % most_shift, size);
    const uint64_t offset = dice() % most_shift;
    const bool is_short = dice() % 4 == 0;
    std::ranges::copy(data, room.begin());
    const bool is_scattered = memory == Memory::scattered;
    std::vector<iovec> vectors = scattered(room.first(size));
    const size_t written = check(
        is_scattered ? file.pwritev(vectors, offset).wait() : file.pwrite(room.first(size), offset).wait(),
        "write in");
    if (is_short) check(file.ftruncate(offset + size).wait(), "truncate a file in");

    const Bytes asked = room.first(size + (is_short ? dice() % most_shift : 0));
    const Bytes guarded = room.first(asked.size() + guard_size);
    std::ranges::fill(guarded, guard);
    vectors = scattered(asked);
    const size_t read = check(
        is_scattered ? file.preadv(vectors, offset).wait() : file.pread(asked, offset).wait(), "read in");
    const auto fail = [&](const char* what) {
        throw Failure(EIO, fmt::format("{} bytes at offset {}: {}", size, offset, what));
    };
    if (written != size || read != size) fail("another number was written or read");
    if (!std::ranges::equal(data, room.first(size))) fail("what was read differs from what was written");
    if (std::ranges::count(guarded.last(guard_size), guard) != guard_size)
        fail("the read ran over its buffer");
}

std::string Trials::sizes() {
    std::mt19937_64 dice{std::random_device()()};
    const nfsrdma::File file = create("sizes");
    std::vector<std::byte> ordinary(room_size);
    const Buffer registered = check(client_.alloc(room_size), "get memory for");
    const std::vector<size_t> sizes = boundary_sizes();
    for (const size_t size : sizes) {
        round_trip(file, ordinary, Memory::ordinary, size, dice);
        if (!std::has_single_bit(size - 1)) continue;
        round_trip(file, registered, Memory::registered, size, dice);
        round_trip(file, registered, Memory::scattered, size, dice);
    }
    return fmt::format("{} sizes from 1 byte to 2 MiB, in ordinary, registered and scattered memory",
                       sizes.size());
}

// The link makes a call too long to go inline, and the listing a reply.
std::string Trials::names() {
    const std::string link = join(folder_, "link");
    std::string target(4000, 't');
    Result<> linked = client_.symlink(target, link).wait();
    if (!linked && linked.error().code == ENAMETOOLONG) {
        target.resize(1000);
        linked = client_.symlink(target, link).wait();
    }
    check(linked, "make a link in");
    std::string read(target.size() + 1, '\0');
    read.resize(check(client_.readlink(link, read).wait(), "read a link in"));
    if (read != target) throw Failure(EIO, "a symbolic link was read wrongly");

    constexpr size_t count = 40;
    std::set<std::string> unseen;
    for (size_t index = 0; index < count; ++index) {
        check_interruption();
        create(*unseen.insert(fmt::format("{:0200}", index)).first);
    }
    const Directory listing = check(client_.opendir(folder_).wait(), "list");
    while (const auto entry = check(listing.readdir().wait(), "list")) unseen.erase(entry->name);
    if (!unseen.empty())
        throw Failure(EIO, fmt::format("a listing lacks {} of {} new names", unseen.size(), count));
    return fmt::format("a link of {} bytes, and a listing of {} long names", target.size(), count);
}

void Trials::expect_conflict(const nfsrdma::File& rival, Lock lock) const {
    const Result<> taken = rival.lock(lock).wait();
    if (taken) throw Failure(EIO, "the server granted a lock that another owner held");
    if (taken.error().code != EAGAIN) check(taken, "lock a file in");
}

std::string Trials::locks() {
    const nfsrdma::File holder = create("locks");
    const nfsrdma::File rival = create("locks");
    check(holder.lock({F_WRLCK, 0, 10}).wait(), "lock a file in");
    check(holder.lock({F_RDLCK, 20, 10}).wait(), "lock a file in");
    expect_conflict(rival, {F_RDLCK, 9, 1});
    expect_conflict(rival, {F_WRLCK, 29, 1});
    check(rival.lock({F_RDLCK, 10, 20}).wait(), "share a lock in");
    check(holder.lock({F_UNLCK, 0, 0}).wait(), "unlock a file in");
    check(rival.lock({F_WRLCK, 0, 0}).wait(), "take a freed lock in");
    return "shared and exclusive ranges, conflicts and unlocking";
}

std::string Trials::load(std::chrono::milliseconds duration, const std::function<void()>& disturb) {
    const nfsrdma::File holder = create("held");
    const bool is_locked = static_cast<bool>(holder.lock({F_WRLCK, 0, 0}).wait());
    std::atomic<bool> must_stop = false;
    const auto work = [&](size_t number) {
        std::mt19937_64 dice{std::random_device()()};
        const nfsrdma::File file = create(fmt::format("load-{}", number));
        std::vector<std::byte> room(room_size);
        uint64_t bytes = 0;
        do {
            const size_t size = 1 + dice() % ((largest_size - 1) >> dice() % 12);
            round_trip(file, room, Memory::ordinary, size, dice);
            bytes += size;
        } while (!must_stop);
        return bytes;
    };
    std::vector<std::future<uint64_t>> threads;
    // It must come before the futures wait for their threads.
    const std::shared_ptr<void> stopper(nullptr, [&](void* /*none*/) { must_stop = true; });
    threads.reserve(load_threads);
    for (size_t number = 0; number < load_threads; ++number)
        threads.push_back(std::async(std::launch::async, work, number));
    for (int round = 0; round <= disturbances; ++round) {
        if (threads.front().wait_for(duration / (disturbances + 1)) == std::future_status::ready) break;
        if (round < disturbances) disturb();
    }
    must_stop = true;
    uint64_t bytes = 0;
    for (std::future<uint64_t>& thread : threads) bytes += thread.get();
    if (is_locked) expect_conflict(create("held"), {F_RDLCK, 0, 1});
    return fmt::format("{} threads wrote and read {}{}", load_threads,
                       brief_bytes(static_cast<double>(bytes)), is_locked ? ", and a lock stayed held" : "");
}

} // namespace nfsrdma::cli
