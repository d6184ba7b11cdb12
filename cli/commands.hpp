// The subcommands. Each complains of what fails, and goes on with its other operands.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace nfsrdma::cli {

// The command line. Each subcommand reads only what it has options for.
struct Invocation {
    std::string options;
    std::vector<std::string> operands;
    bool json = false;
    bool recursive = false;
    bool force = false;
    bool human_readable = false;
    unsigned jobs = 16;

    // ls and stat
    bool long_format = false;
    bool all = false;
    bool numeric = false;
    bool folder_itself = false;
    bool dereference = false;

    // cp
    bool preserve = false;
    bool target_is_name = false;
    bool quiet = false;

    // mkdir
    bool parents = false;
    std::optional<uint32_t> mode;

    // bench
    bool reads = false;
    bool writes = false;
    bool random = false;
    uint64_t block_size = uint64_t{1} << 20;
    uint64_t file_size = uint64_t{256} << 20;
    unsigned depth = 8;
    double seconds = 5;

    // selftest
    double load_seconds = 45;
};

void list_files(const Invocation& invocation);
void show_attributes(const Invocation& invocation);
void show_contents(const Invocation& invocation);
void show_space(const Invocation& invocation);
void list_exports(const Invocation& invocation);
void list_mounts(const Invocation& invocation);
void copy_files(const Invocation& invocation);
void remove_files(const Invocation& invocation);
void make_folders(const Invocation& invocation);
void benchmark(const Invocation& invocation);
// Both give false if a check failed.
bool diagnose(const Invocation& invocation);
bool test_self(const Invocation& invocation);
// Replaces this process, or throws a Refusal. No other thread may be running.
[[noreturn]] void run_program(const Invocation& invocation);

} // namespace nfsrdma::cli
