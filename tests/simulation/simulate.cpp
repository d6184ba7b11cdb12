// simulate [FIRST_SEED] [COUNT] [single|layouts|cluster|crashes]: runs four random histories for each seed,
// or just the one that is named: of a single client over RDMA, of one with pNFS, of a cluster of clients, and
// of a cluster whose daemons crash. A count of 1 tells them as they go.
#include <csignal>

#include "lib/config/text.hpp"
#include "tests/simulation/cluster/history.hpp"
#include "tests/simulation/faults.hpp"
#include "tests/simulation/file_worker.hpp"
#include "tests/simulation/name_worker.hpp"

namespace nfsrdma::simulation {
namespace {

constexpr uint64_t default_count = 200;
constexpr std::array<std::string_view, 4> kinds{"single", "layouts", "cluster", "crashes"};
constexpr io::Duration longest_storm = 2min;
// Many times what the longest timeout and backoff need.
constexpr io::Duration patience_in_calm = 30min;

Device choose_device(Dice& dice) {
    return {.fast_registration = dice.percent(70),
            .is_iwarp = dice.percent(40),
            .bounce_below = dice.pick<size_t>({0, 0, 2048}),
            .depths = {dice.pick<size_t>({16, 24, 64, SIZE_MAX}), dice.pick<size_t>({4, 9, SIZE_MAX})},
            .max_keys = dice.pick<size_t>({2, 7, SIZE_MAX, SIZE_MAX})};
}

Striping choose_striping(Dice& dice) {
    Striping striping{.servers = dice.pick({1U, 2U, 4U, 4U}),
                      .stripes = dice.pick({1U, 2U, 3U, 4U}),
                      .unit = dice.pick({576U, 4096U, 16384U}),
                      .segment = dice.pick<uint64_t>({0, 0, 8192}),
                      .most_connections = dice.pick<size_t>({2, 8, 8})};
    if (dice.percent(60)) {
        striping.version = dice.pick({Version::v3, Version::v3, Version::v4_2});
        striping.mirrors = dice.pick({1U, 2U, 2U, 3U});
        striping.flags =
            dice.pick({0U, 0U, pnfs::FlexLayout::no_io_at_metadata_server, pnfs::FlexLayout::no_reads});
        return striping;
    }
    striping.type = nfs4::LayoutType::files;
    striping.version = Version::v4_2;
    striping.first_stripe = static_cast<uint32_t>(dice.below(striping.stripes));
    striping.is_dense = dice.percent(50);
    striping.commits_at_metadata_server = dice.percent(40);
    return striping;
}

Setup choose_setup(Dice& dice, bool has_layouts) {
    Setup setup;
    setup.is_version_4 = has_layouts || dice.percent(40);
    if (has_layouts) setup.striping = choose_striping(dice);
    setup.devices.resize(dice.between(1, 3));
    for (Device& device : setup.devices) device = choose_device(dice);
    if (setup.devices.size() > 1 && dice.percent(20)) setup.late_path = dice.below(setup.devices.size());
    setup.server = {dice.pick<size_t>({1024, 4096}), dice.pick<uint32_t>({1, 2, 4, 32, 32}), dice.percent(70),
                    dice.percent(50)};
    setup.slots = dice.pick<uint32_t>({1, 3, 16});

    Options& options = setup.options;
    options.rdma = {.inline_size = dice.pick<size_t>({1024, 4096, 8192}),
                    .credits = dice.pick<size_t>({1, 3, 16, 16}),
                    .keys = dice.pick<size_t>({2, 8, 64}),
                    .remote_invalidation = dice.percent(70)};
    options.rsize = dice.pick<size_t>({2048, 8192, 32768});
    options.wsize = dice.pick<size_t>({2048, 8192, 32768});
    options.max_dirty = dice.pick<size_t>({size_t{64} << 10, size_t{1} << 20});
    options.gather = dice.percent(50);
    options.retry.timeout = dice.pick<io::Duration>({1s, 10s, 60s});
    options.retry.path_policy = dice.pick(
        {rpc::PathPolicy::least_in_flight, rpc::PathPolicy::round_robin, rpc::PathPolicy::lowest_latency});
    if (dice.percent(15)) options.retry.soft_error = ETIMEDOUT;
    // Only who asks for writefailover may rely on the server. The default must be safe without that.
    if (!setup.is_version_4 && dice.percent(20))
        options.retry.writes_may_move = setup.server.starts_promptly = true;
    return setup;
}

class History : io::NonMovable {
public:
    History(World& world, bool has_layouts)
        : world_(world), stack_(world, choose_setup(world.dice, has_layouts)), faults_(stack_, [this] {
              for (const FileWorker& worker : file_workers_) worker.check_durable();
          }) {}

    void run() {
        const Setup& setup = stack_.setup;
        world_.note(setup.is_version_4 ? "mounts of NFSv4" : "mounts of NFSv3", setup.devices.size(),
                    setup.options.retry.soft_error.has_value());
        if (setup.devices.size() > 1) world_.note("mounts with several paths");
        const Result<void> mounted = stack_.mount();
        require(mounted.has_value(), "the mount failed: ", mounted ? "" : mounted.error().message());
        hire_workers();

        const auto percent_cancelled = world_.dice.pick<size_t>({0, 5, 30});
        faults_.start();
        for (Worker* worker : workers_) worker->start(world_.dice.between(5, 30), percent_cancelled);
        world_.run_until([this] { return is_idle(); }, longest_storm);
        faults_.stop();
        await_workers();

        await_paths();

        for (FileWorker& worker : file_workers_) worker.ensure_open();
        for (FileWorker& worker : file_workers_) worker.sync();
        await_workers();
        for (const Host& host : stack_.hosts) faults_.restart(host);
        for (FileWorker& worker : file_workers_) worker.read();
        await_workers();
        for (FileWorker& worker : file_workers_) worker.close();
        require(world_.finish(stack_.files->drain()) && stack_.files->write_backs.bytes_held() == 0,
                "the client holds data although every file is closed");
    }

private:
    void hire_workers() {
        for (size_t file = world_.dice.between(1, 3); file > 0; --file) {
            const size_t sharers = world_.dice.between(1, 2);
            const Blob contents(sharers > 1 ? sharers * FileWorker::span : 0);
            const uint32_t number =
                stack_.storage.add(fmt::format("file{}", file), {FileType::regular, contents, contents});
            for (size_t part = 0; part < sharers; ++part)
                workers_.push_back(
                    &file_workers_.emplace_back(stack_, number, part * FileWorker::span, sharers > 1));
        }
        for (size_t left = world_.dice.below(3); left > 0; --left)
            workers_.push_back(&name_workers_.emplace_back(stack_, fmt::format("name{}-", left)));
    }

    bool is_idle() const { return std::ranges::all_of(workers_, &Worker::is_idle); }

    void await_workers() {
        world_.run_until([this] { return is_idle(); }, patience_in_calm);
        for (const Worker* worker : workers_)
            require(worker->is_idle(), "with no more faults, there hangs one of the ", worker->running());
    }

    // A lone path is restored only when a call needs it.
    void await_paths() {
        rpc::Client& client = *stack_.client;
        const auto all_are_usable = [&client] {
            return std::ranges::all_of(client.paths(), &rpc::Path::is_usable);
        };
        require(!client.has_several_paths() || world_.run_until(all_are_usable, patience_in_calm),
                "a path that has recovered does not rejoin");
    }

    World& world_;
    Stack stack_;
    Faults faults_;
    std::deque<FileWorker> file_workers_;
    std::deque<NameWorker> name_workers_;
    std::vector<Worker*> workers_;
};

// Made beforehand, since a signal handler cannot format.
std::string last_words;

void say_last_words(int number) {
    std::ignore = write(STDERR_FILENO, last_words.data(), last_words.size());
    std::signal(number, SIG_DFL);
    std::raise(number);
}

void simulate(uint64_t first, uint64_t count, std::string_view only_kind) {
    for (const int number : {SIGABRT, SIGSEGV, SIGTERM}) std::signal(number, say_last_words);
    World world;
    world.narrates = count == 1;
    world.environment.warn = [&world](const std::string& text) {
        if (world.narrates) fmt::print("warning: {}\n", text);
        require(text.find("not the same server") == std::string::npos,
                "there is only one server, but: ", text);
    };
    cluster::Histories clusters(world);
    const auto digest_of = [&](uint64_t seed) {
        uint64_t digest = 0;
        for (const std::string_view kind : kinds) {
            if (!only_kind.empty() && kind != only_kind) continue;
            last_words = fmt::format("seed {0} failed; `simulate {0} 1 {1}` tells its history\n", seed, kind);
            world.begin(seed);
            kind == "single" || kind == "layouts" ? History(world, kind == "layouts").run()
                                                  : clusters.run_one(kind == "crashes");
            digest ^= world.digest;
        }
        return digest;
    };
    const uint64_t digest = digest_of(first);
    for (uint64_t seed = first + 1; seed < first + count; ++seed) digest_of(seed);
    const auto totals = world.totals;
    if (count > 1) require(digest_of(first) == digest, "one seed gave two different histories");
    for (const auto& [what, total] : totals) fmt::print("{:>10} {}\n", total, what);
    fmt::print("{} seeds passed, from {}\n", count, first);
}

} // namespace
} // namespace nfsrdma::simulation

int main(int argc, char** argv) try {
    using namespace nfsrdma;
    const Result<uint64_t> first = argc > 1 ? text::parse_number(argv[1], 0, INT64_MAX) : 1;
    const Result<uint64_t> count =
        argc > 2 ? text::parse_number(argv[2], 1, INT64_MAX) : simulation::default_count;
    const std::string_view kind = argc > 3 ? argv[3] : "";
    if (argc > 4 || !first || !count || (argc > 3 && std::ranges::count(simulation::kinds, kind) == 0)) {
        std::fputs("usage: simulate [FIRST_SEED] [COUNT] [single|layouts|cluster|crashes]\n", stderr);
        return 2;
    }
    simulation::simulate(*first, *count, kind);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "simulate: %s\n", error.what());
    return 1;
}
