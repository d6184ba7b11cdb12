#include "tests/bench/load.hpp"

#include <fcntl.h>
#include <nfsrdma/nfsrdma.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace nfsrdma::bench {
namespace {

using Clock = std::chrono::steady_clock;

// Until the end of the file, or until `is_enough` says so of a number of transfers.
uint64_t drive_once(Target& target, const Workload& work, const auto& is_enough) {
    constexpr uint64_t transfers_between_checks = 16;
    uint64_t limit = work.file_size / work.size;
    uint64_t started = 0;
    uint64_t ended = 0;
    uint64_t checked = 0;
    std::array<Transfer, Target::max_depth> batch;
    size_t count = 0;
    const auto add = [&](size_t slot) {
        if (started < limit) batch.at(count++) = {work.is_write, slot, work.size, started++ * work.size};
    };
    for (size_t slot = 0; slot < work.depth; ++slot) add(slot);
    while (ended < started) {
        if (count > 0) target.submit(std::span(batch).first(std::exchange(count, 0)));
        // A reading of the clock is a fair part of the fastest transfers.
        if (started >= checked + transfers_between_checks) {
            checked = started;
            if (is_enough(started)) limit = started;
        }
        for (const size_t slot : target.reap()) {
            ++ended;
            add(slot);
        }
    }
    if (work.is_write) target.sync();
    return ended;
}

template <class Item>
void read_each(nfsrdma_client& client, const Files& files, char* memory,
               ssize_t (*read)(nfsrdma_client*, Item*, size_t)) {
    std::vector<Item> items(files.paths.size());
    for (size_t index = 0; index < items.size(); ++index) {
        items[index] = {files.paths[index].c_str(), memory + index * files.size, files.size};
        if constexpr (std::is_same_v<Item, nfsrdma_range>) items[index].offset = files.offset;
    }
    if (read(&client, items.data(), items.size()) != 0) throw std::runtime_error(nfsrdma_error());
    if (std::ranges::count(items, static_cast<int64_t>(files.size), &Item::result) != std::ssize(items))
        throw std::runtime_error("a file has the wrong size");
}

std::shared_ptr<nfsrdma_client> connect(const std::string& url) {
    nfsrdma_client* client = nullptr;
    check_library(nfsrdma_connect(url.c_str(), nullptr, &client));
    return {client, nfsrdma_disconnect};
}

char* allocate(nfsrdma_client& client, size_t size) {
    void* memory = nullptr;
    check_library(nfsrdma_alloc(&client, size, &memory));
    char* bytes = static_cast<char*>(memory);
    std::fill_n(bytes, size, 0);
    return bytes;
}

} // namespace

uint64_t drive(Target& target, const Workload& work, Seconds least_time, uint64_t least_bytes) {
    if (work.size == 0 || work.size > work.file_size || work.depth == 0 || work.depth > Target::max_depth ||
        work.size * work.depth > Target::memory_size)
        throw std::runtime_error("the size or the depth is out of range");
    const auto until = Clock::now() + least_time;
    uint64_t done = 0;
    const auto is_enough = [&](uint64_t more) {
        return (done + more) * work.size >= least_bytes && Clock::now() >= until;
    };
    do {
        done += drive_once(target, work, is_enough);
    } while (!is_enough(0));
    return done;
}

std::function<uint64_t(Seconds)> blocking_readers(const std::string& url, const Workload& work,
                                                  size_t threads) {
    const auto client = connect(url);
    nfsrdma_file* file = nullptr;
    check_library(nfsrdma_open(client.get(), "bench", O_RDONLY, 0, &file));
    char* memory = allocate(*client, threads * work.size);
    return [client, file, memory, work, threads](Seconds length) {
        std::atomic<uint64_t> reads = 0;
        std::atomic<bool> has_failed = false;
        const auto read = [&](const std::stop_token& stop, char* buffer) {
            uint64_t done = 0;
            for (; !stop.stop_requested(); ++done) {
                const uint64_t offset = done % (work.file_size / work.size) * work.size;
                if (std::cmp_not_equal(nfsrdma_pread(file, buffer, work.size, offset), work.size))
                    has_failed = true;
            }
            reads += done;
        };
        std::vector<std::jthread> readers;
        readers.reserve(threads);
        while (readers.size() < threads) readers.emplace_back(read, memory + readers.size() * work.size);
        std::this_thread::sleep_for(length);
        readers.clear();
        if (has_failed) throw std::runtime_error("a read failed, or was short");
        return reads.load();
    };
}

std::function<void()> library_file_reader(const std::string& url, const Files& files) {
    const auto client = connect(url);
    char* memory = allocate(*client, files.paths.size() * files.size);
    return [client, memory, files] {
        if (files.offset > 0) return read_each(*client, files, memory, nfsrdma_read_ranges);
        read_each(*client, files, memory, nfsrdma_read_files);
    };
}

std::function<void()> threaded_file_reader(const std::string& mount, const Files& files, size_t threads) {
    const auto memory = std::make_shared<std::vector<char>>(files.paths.size() * files.size);
    std::vector<std::string> paths = files.paths;
    for (std::string& path : paths) path.insert(0, mount + '/');
    return [memory, size = files.size, offset = static_cast<off_t>(files.offset), threads, paths] {
        std::atomic<size_t> next = 0;
        std::atomic<size_t> whole = 0;
        const auto read_files = [&] {
            for (size_t index = next++; index < paths.size(); index = next++) {
                const int fd = open(paths[index].c_str(), O_RDONLY | O_CLOEXEC);
                if (fd < 0) continue;
                if (std::cmp_equal(pread(fd, &(*memory)[index * size], size, offset), size)) ++whole;
                close(fd);
            }
        };
        std::vector<std::jthread> readers(threads);
        for (std::jthread& reader : readers) reader = std::jthread(read_files);
        readers.clear();
        if (whole != paths.size()) throw std::runtime_error("a file could not be read whole");
    };
}

} // namespace nfsrdma::bench
