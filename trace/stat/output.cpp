#include "trace/stat/output.hpp"

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <system_error>

#include "trace/stat/json.hpp"

namespace nfsrdma::trace {
namespace {

bool is_printable(char32_t code) {
    const auto within = [code](char32_t first, char32_t last) { return code >= first && code <= last; };
    const bool is_control = code < 0x20 || within(0x7f, 0x9f);
    // These end a line, or reverse the rest of it.
    const bool is_layout = within(0x2028, 0x202e) || within(0x2066, 0x2069);
    return !is_control && !is_layout && code != '\\' && !within(0xd800, 0xdfff) && code <= 0x10ffff;
}

// The length of the printable character that `text` starts with, or 0 (RFC 3629, section 3).
size_t printable_length(std::string_view text) {
    constexpr std::array<char32_t, 5> least_of_length{0, 0, 0x80, 0x800, 0x10000};
    const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
    const auto length = static_cast<size_t>(std::countl_one(byte(0)));
    if (length == 0) return is_printable(byte(0)) ? 1 : 0;
    if (length == 1 || length > 4 || text.size() < length) return 0;
    char32_t code = byte(0) & (0x7fU >> length);
    for (size_t i = 1; i < length; ++i) {
        if ((byte(i) & 0xc0) != 0x80) return 0;
        code = code << 6 | (byte(i) & 0x3fU);
    }
    return code >= least_of_length[length] && is_printable(code) ? length : 0;
}

struct Unit {
    const char* name;
    double size; // in the unit before it
};

std::string three_digits(double value, std::initializer_list<Unit> units) {
    const Unit* unit = units.begin();
    while (value >= 999.5 && unit + 1 != units.end()) value /= (++unit)->size;
    const bool is_whole = unit == units.begin() && value == std::floor(value);
    const int decimals = is_whole || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    return fmt::format("{:.{}f}{}", value, decimals, unit->name);
}

bool check_output(bool is_written) {
    if (is_written || errno == EPIPE) return is_written;
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
}

} // namespace

std::string printable(std::string_view text) {
    std::string result;
    while (!text.empty()) {
        const size_t length = printable_length(text);
        if (length == 0) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
        result += text.substr(0, length);
        text.remove_prefix(std::max<size_t>(length, 1));
    }
    return result;
}

std::string brief_count(double count) {
    return three_digits(count, {{"", 1}, {"k", 1e3}, {"M", 1e3}, {"G", 1e3}, {"T", 1e3}, {"P", 1e3}});
}

std::string brief_bytes(double bytes) {
    return three_digits(std::round(bytes),
                        {{"B", 1}, {"K", 1024}, {"M", 1024}, {"G", 1024}, {"T", 1024}, {"P", 1024}});
}

std::string brief_time(double nanoseconds) {
    return three_digits(std::round(nanoseconds),
                        {{"ns", 1}, {"us", 1e3}, {"ms", 1e3}, {"s", 1e3}, {"min", 60}, {"h", 60}, {"d", 24}});
}

// A long text bypasses the buffer, so a later flush would not meet its failure.
bool print_output(std::string_view text) {
    return check_output(std::fwrite(text.data(), 1, text.size(), stdout) == text.size());
}

bool flush_output() {
    return check_output(std::fflush(stdout) == 0);
}

std::string as_text(const DecodedEvent& event, uint32_t pid) {
    const std::string call =
        (event.task != 0 ? fmt::format("task:{} ", event.task) : "") +
        (event.task != 0 || event.xid != 0 ? fmt::format("xid={:#010x} ", event.xid) : "");
    return fmt::format("{:>7} [{}] {}.{:06}: {}: {}{}", pid, event.path, event.time_ns / 1'000'000'000,
                       event.time_ns / 1000 % 1'000'000, printable(event.name), call, printable(event.text));
}

std::string as_json_string(const std::string& text) {
    return serialized(text);
}

std::string as_json(const DecodedEvent& event, uint32_t pid) {
    Json object{{"event", event.name}, {"time_ns", event.time_ns}, {"client", pid}, {"path", event.path}};
    if (event.task != 0) object["task"] = event.task;
    if (event.task != 0 || event.xid != 0) object["xid"] = event.xid;
    for (const Field& field : event.fields)
        object[field.name] = field.is_text ? Json(field.text) : Json(field.number);
    return serialized(object);
}

} // namespace nfsrdma::trace
