#include "trace/probes.hpp"

#define _SDT_HAS_SEMAPHORES 1 // NOLINT(*-reserved-identifier, cert-dcl*, readability-identifier-naming)
#include <sys/sdt.h>

#include <algorithm>
#include <cstring>

#define NFSRDMA_SEMAPHORE(name, mode, format, summary) \
    __attribute__((section(".probes"))) volatile unsigned short nfsrdma_##name##_semaphore;
NFSRDMA_EVENTS(NFSRDMA_SEMAPHORE)

namespace nfsrdma::trace {
namespace {

// A probe has at most twelve arguments.
constexpr size_t max_fields = 9;
static_assert(std::ranges::all_of(event_table, [](const EventSpec& event) {
    return event.number_fields() + event.text_fields() <= max_fields;
}));

std::array<uint64_t, max_fields> arguments_of(const EventSpec& event, Record& record) {
    std::array<uint64_t, max_fields> arguments{};
    const size_t numbers = event.number_fields();
    std::copy_n(record.words.begin(), numbers, arguments.begin());
    char* text = reinterpret_cast<char*>(&record.words[numbers]);
    char* last = reinterpret_cast<char*>(record.words.data()) + sizeof record.words - 1;
    *last = '\0';
    for (size_t field = numbers; field < numbers + event.text_fields(); ++field) {
        arguments[field] = reinterpret_cast<uintptr_t>(text);
        text = std::min(text + std::strlen(text) + 1, last);
    }
    return arguments;
}

} // namespace

// NOLINTBEGIN: one expansion of the system's macro for each event.
void fire_probe(Event event, Record record) {
    const auto [a, b, c, d, e, f, g, h, i] = arguments_of(event_table[static_cast<size_t>(event)], record);
    const uint32_t path = record.path;
    switch (event) {
#define NFSRDMA_PROBE(name, mode, format, summary)                                             \
    case Event::name:                                                                          \
        STAP_PROBE12(nfsrdma, name, path, record.task, record.xid, a, b, c, d, e, f, g, h, i); \
        break;
        NFSRDMA_EVENTS(NFSRDMA_PROBE)
    }
}
// NOLINTEND

} // namespace nfsrdma::trace
