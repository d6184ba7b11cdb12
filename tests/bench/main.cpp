// nfsrdma-load CLIENT WHERE [NAME=NUMBER]...: makes one measurement, and prints it as JSON.
#include <fmt/core.h>
#include <sys/resource.h>

#include <atomic>
#include <map>

#include "tests/bench/load.hpp"

namespace {

std::atomic<uint64_t> allocations = 0;

} // namespace

// NOLINTBEGIN(*-no-malloc, *-owning-memory): these count what C++ code allocates, the library's too.
void* operator new(size_t size) {
    allocations.fetch_add(1, std::memory_order_relaxed);
    if (void* memory = std::malloc(size)) return memory;
    throw std::bad_alloc();
}
void operator delete(void* memory) noexcept {
    std::free(memory);
}
void operator delete(void* memory, size_t /*size*/) noexcept {
    std::free(memory);
}
// NOLINTEND(*-no-malloc, *-owning-memory)

namespace nfsrdma::bench {
namespace {

class Settings {
public:
    explicit Settings(std::span<char*> words) {
        for (const std::string_view word : words) {
            const size_t equals = word.find('=');
            const auto known = numbers_.find(word.substr(0, equals));
            if (known == numbers_.end() || equals == std::string_view::npos)
                throw std::runtime_error(fmt::format("unknown setting '{}'", word));
            known->second = std::stod(std::string(word.substr(equals + 1)));
        }
    }

    size_t operator[](std::string_view name) const { return static_cast<size_t>(numbers_.at(name)); }
    Seconds time(std::string_view name) const { return Seconds(numbers_.at(name)); }

private:
    std::map<std::string_view, double> numbers_{
        {"write", 0},   {"size", 4 * kib}, {"depth", 1},  {"file_size", 64 * mib},
        {"seconds", 0}, {"warmup", 0},     {"bytes", 0},  {"files", 0},
        {"threads", 1}, {"idle_opens", 0}, {"offset", 0}, {"folders", 0}};
};

struct Usage {
    static Usage now() {
        timespec cpu{};
        clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
        return {std::chrono::steady_clock::now(),
                std::chrono::seconds(cpu.tv_sec) + std::chrono::nanoseconds(cpu.tv_nsec), ::allocations};
    }

    std::chrono::steady_clock::time_point time;
    Seconds cpu;
    uint64_t allocations;
};

void report(const std::function<uint64_t()>& work) {
    const Usage before = Usage::now();
    const uint64_t operations = work();
    const Usage after = Usage::now();
    rusage whole{};
    getrusage(RUSAGE_SELF, &whole);
    fmt::print(R"({{"operations": {}, "seconds": {}, "cpu_seconds": {}, "allocations": {}, "peak_kib": {}}})"
               "\n",
               operations, Seconds(after.time - before.time).count(), (after.cpu - before.cpu).count(),
               after.allocations - before.allocations, whole.ru_maxrss);
}

std::unique_ptr<Target> open_target(std::string_view client, const std::string& where,
                                    const Settings& settings) {
    if (client == "library")
        return open_with_library(where, "bench", Memory::registered, settings["idle_opens"]);
    if (client == "library-buffered") return open_with_library(where, "bench", Memory::ordinary);
    if (client == "libnfs") return open_with_libnfs(where, "bench");
    if (client == "direct") return open_direct(where + "/bench");
    if (client == "buffered") return open_buffered(where + "/bench");
    if (client == "stat") return open_to_examine(where + "/bench");
    if (client == "append") return open_to_append(where + "/log");
    throw std::runtime_error(
        "the client is library, library-buffered, library-blocking, libnfs, direct, buffered, append or "
        "stat");
}

// In one folder, or spread over several that lie eight deep. trees.py makes them.
Files small_files(const Settings& settings) {
    Files files{{}, settings["size"], settings["offset"]};
    const size_t folders = settings["folders"];
    for (size_t number = 0; number < settings["files"]; ++number) {
        files.paths.push_back(folders > 0 ? fmt::format("deep/b/c/d/e/f/g/{}/{}", number % folders, number)
                                          : fmt::format("small/{}", number));
    }
    return files;
}

void run(std::string_view client, const std::string& where, const Settings& settings) {
    if (const size_t files = settings["files"]; files > 0) {
        const auto read = client == "library"
                              ? library_file_reader(where, small_files(settings))
                              : threaded_file_reader(where, small_files(settings), settings["threads"]);
        return report([&] {
            read();
            return files;
        });
    }
    const Workload work{settings["write"] != 0, settings["size"], settings["depth"], settings["file_size"]};
    if (client == "library-blocking") {
        const auto read_for = blocking_readers(where, work, settings["threads"]);
        read_for(settings.time("warmup"));
        return report([&] { return read_for(settings.time("seconds")); });
    }
    const auto target = open_target(client, where, settings);
    if (settings.time("warmup") > Seconds()) drive(*target, work, settings.time("warmup"));
    report([&] { return drive(*target, work, settings.time("seconds"), settings["bytes"]); });
}

} // namespace
} // namespace nfsrdma::bench

int main(int argc, char** argv) {
    try {
        if (argc < 3) throw std::runtime_error("usage: nfsrdma-load CLIENT WHERE [NAME=NUMBER]...");
        nfsrdma::bench::run(argv[1], argv[2], nfsrdma::bench::Settings(std::span(argv + 3, argv + argc)));
        return 0;
    } catch (const std::exception& error) {
        (void)std::fprintf(stderr, "nfsrdma-load: %s\n", error.what());
        return 1;
    }
}
