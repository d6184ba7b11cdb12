// The subcommands. Each complains of what fails, and goes on with its other operands.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace nfsrdma::cli {

// The command line. Each subcommand reads only what it has options for.
struct Request {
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
};

void list_files(const Request& request);
void show_attributes(const Request& request);
void show_contents(const Request& request);
void show_space(const Request& request);
void list_exports(const Request& request);
void copy_files(const Request& request);
void remove_files(const Request& request);
void make_folders(const Request& request);
void benchmark(const Request& request);
// False if a check failed.
bool diagnose(const Request& request);
// Replaces this process, or throws a Refusal. No other thread may be running.
[[noreturn]] void run_program(const Request& request);

} // namespace nfsrdma::cli
