// The subcommands. Each complains of what fails, and goes on with its other operands.
#pragma once

#include <climits>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace nfsrdma::cli {

struct FilterRule {
    std::string text; // a pattern, or the name of a file of them
    bool includes = false;
    bool is_file = false;
};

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

    // cp, mv and sync
    bool preserve = false;
    bool archive = false;
    bool never_replace = false;
    bool only_newer = false;
    bool verbose = false;
    bool target_is_name = false;
    bool quiet = false;

    // sync
    bool compares_contents = false;
    bool deletes = false;
    bool dry_run = false;
    bool keeps_owner = true;
    std::vector<FilterRule> rules;

    // du and find
    unsigned min_depth = 0;
    unsigned max_depth = UINT_MAX;
    bool apparent_size = false;
    bool in_bytes = false;
    bool with_total = false;
    bool only_empty = false;
    bool ends_with_nul = false;
    std::vector<std::pair<std::string, std::string>> predicates; // by name, with their arguments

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
void upgrade_mounts(const Invocation& invocation);
void copy_files(const Invocation& invocation);
void move_files(const Invocation& invocation);
void sync_files(const Invocation& invocation);
void show_usage(const Invocation& invocation);
void find_files(const Invocation& invocation);
void remove_files(const Invocation& invocation);
void make_folders(const Invocation& invocation);
void benchmark(const Invocation& invocation);
// Both give false if a check failed.
bool diagnose(const Invocation& invocation);
bool test_self(const Invocation& invocation);
// Replaces this process, or throws a Refusal. No other thread may be running.
[[noreturn]] void run_program(const Invocation& invocation);

} // namespace nfsrdma::cli
