#include "lib/cli/output.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <mutex>
#include <optional>
#include <system_error>
#include <utility>

#include "lib/cli/interruption.hpp"

namespace nfsrdma::cli {
namespace {

constexpr std::string_view erase_line = "\r\033[K";

std::mutex error_stream_mutex;
bool has_status = false;
std::atomic<size_t> complaint_count = 0;

// Consumes one character of UTF-8 (RFC 3629, section 3), or else one byte.
std::optional<char32_t> take_character(std::string_view& text) {
    const auto lead = static_cast<unsigned char>(text.front());
    text.remove_prefix(1);
    if (lead < 0x80) return lead;
    const auto followers = static_cast<size_t>(std::countl_one(lead) - 1);
    if (followers == 0 || followers > 3 || followers > text.size()) return std::nullopt;
    char32_t code = lead & (0x3fU >> followers);
    for (const char byte : text.substr(0, followers)) {
        if ((byte & 0xc0) != 0x80) return std::nullopt;
        code = code << 6 | static_cast<char32_t>(byte & 0x3f);
    }
    constexpr std::array<char32_t, 3> least{0x80, 0x800, 0x10000};
    if (code < least[followers - 1] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return std::nullopt;
    text.remove_prefix(followers);
    return code;
}

// Controls, and the characters that end a line or reverse the rest of it.
bool drives_terminal(char32_t code) {
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

enum class Backslash : uint8_t { escape, keep };

std::string escaped(std::string_view text, Backslash backslash) {
    std::string result;
    while (!text.empty()) {
        const std::string_view before = text;
        const std::optional<char32_t> code = take_character(text);
        const bool is_safe =
            code && !drives_terminal(*code) && (*code != '\\' || backslash == Backslash::keep);
        for (const char byte : before.substr(0, before.size() - text.size()))
            result += is_safe ? std::string(1, byte) : fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    }
    return result;
}

[[noreturn]] void fail_to_print() {
    if (errno == EPIPE) throw BrokenPipe();
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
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
    if (std::fflush(stdout) != 0) fail_to_print();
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
    write_to_error_stream("nfsrdma: " + escaped(line, Backslash::keep) + "\n", false);
}

// What fails after a signal is only its echo.
void complain(std::string_view line) {
    ++complaint_count;
    if (!is_interrupted()) tell(line);
}

size_t complaints() {
    return complaint_count;
}

bool attempt(const std::function<void()>& work) {
    check_interruption();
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
    return is_terminal ? escaped(text, Backslash::escape) : std::string(text);
}

bool is_utf8(std::string_view text) {
    while (!text.empty()) {
        if (!take_character(text)) return false;
    }
    return true;
}

std::string brief_bytes(double bytes) {
    constexpr std::array units{"", "K", "M", "G", "T", "P", "E"};
    size_t unit = 0;
    for (; bytes >= 1023.5 && unit + 1 < units.size(); ++unit) bytes /= 1024;
    return fmt::format("{:.{}f}{}", bytes, unit > 0 && bytes < 9.95 ? 1 : 0, units[unit]);
}

} // namespace nfsrdma::cli
