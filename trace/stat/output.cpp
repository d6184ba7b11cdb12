#include "trace/stat/output.hpp"

#include <fmt/core.h>

#include <cmath>
#include <system_error>

#include "lib/base/units.hpp"
#include "trace/stat/json.hpp"

namespace nfsrdma::trace {
namespace {

std::string three_digits(double value, std::initializer_list<base::Unit> units) {
    return base::abbreviate(value, 3, 999, units);
}

bool check_output(bool is_written) {
    if (is_written || errno == EPIPE) return is_written;
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
}

} // namespace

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
