#include "cli/output.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <system_error>
#include <utility>

#include "cli/interruption.hpp"
#include "lib/base/printable.hpp"
#include "lib/base/units.hpp"

namespace nfsrdma::cli {
namespace {

constexpr std::string_view erase_line = "\r\033[K";

std::mutex error_stream_mutex;
bool has_status = false;
std::atomic<size_t> complaint_count = 0;
std::atomic<int> output_error = 0;

[[noreturn]] void fail_to_print() {
    int none = 0;
    output_error.compare_exchange_strong(none, errno);
    throw OutputFailure(output_error);
}

void write_to_error_stream(std::string_view text, bool is_status) {
    const std::lock_guard lock(error_stream_mutex);
    std::string whole(std::exchange(has_status, is_status) ? erase_line : "");
    whole += text;
    (void)std::fwrite(whole.data(), 1, whole.size(), stderr);
}

} // namespace

Failure::Failure(int error, std::string_view action, std::string_view name, std::string_view cause)
    : Failure(error,
              fmt::format("cannot {} '{}': {}", action, name,
                          cause.empty() ? std::generic_category().message(error) : std::string(cause))) {}

void print(std::string_view text) {
    if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::ferror(stdout) != 0)
        fail_to_print();
}

void flush_output() {
    if (output_error != 0 || std::fflush(stdout) != 0) fail_to_print();
}

void print_table(const std::vector<Row>& rows, std::string_view alignments) {
    std::vector<size_t> widths(alignments.size());
    for (const Row& row : rows) {
        for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
    }
    for (const Row& row : rows) {
        std::string line;
        for (size_t i = 0; i < widths.size(); ++i) {
            const std::string padding(widths[i] - row[i].size(), ' ');
            line += (alignments[i] == 'l' ? row[i] + padding : padding + row[i]) + " ";
        }
        print(line + row.back() + "\n");
    }
}

// The library's messages come with escapes of their own.
void tell(std::string_view line) {
    write_to_error_stream("nfsrdma: " + base::printable(line, base::Backslash::keep) + "\n", false);
}

// What fails after a signal is only its echo.
void complain(std::string_view line) {
    if (is_interrupted()) return;
    ++complaint_count;
    tell(line);
}

size_t complaints() {
    return complaint_count;
}

bool attempt(const std::function<void()>& work) {
    check_interruption();
    if (output_error != 0) throw OutputFailure(output_error);
    try {
        work();
        return true;
    } catch (const Failure& failure) {
        complain(failure.what());
        return false;
    }
}

void show_status(std::string_view line) {
    write_to_error_stream(line, !line.empty());
}

std::string shown(std::string_view text) {
    static const bool is_terminal = isatty(STDOUT_FILENO) != 0;
    return is_terminal ? base::printable(text) : std::string(text);
}

std::string brief_bytes(double bytes) {
    return base::abbreviate(
        std::round(bytes), 2, 1023,
        {{"", 1}, {"K", 1024}, {"M", 1024}, {"G", 1024}, {"T", 1024}, {"P", 1024}, {"E", 1024}});
}

} // namespace nfsrdma::cli
