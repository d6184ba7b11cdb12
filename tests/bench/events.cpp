// What one trace event costs its client, switched off and on.
#include <benchmark/benchmark.h>

#include "trace/tracer.hpp"

namespace nfsrdma::trace {
namespace {

// Enough that the loop's own cost does not hide that of an event that is off.
constexpr int events_per_round = 8;

// An event that is always on takes the same way as one that a reader has switched on.
template <Event event, class... Fields>
void measure(benchmark::State& state, bool is_on, const Fields&... fields) {
    Tracer tracer;
    if (tracer.enabled(event) != is_on) state.SkipWithError("something has switched the event");
    Origin origin;
    while (state.KeepRunningBatch(events_per_round)) {
#pragma GCC unroll events_per_round
        for (int i = 0; i < events_per_round; ++i) {
            tracer.emit<event>(origin, fields...);
            benchmark::ClobberMemory();
        }
        ++origin.xid;
    }
}

void disabled_event(benchmark::State& state) {
    measure<Event::xprtrdma_mr_map>(state, false, 1, 4096, 0x10000, 0xabc, 1);
}

void enabled_event(benchmark::State& state) {
    measure<Event::xprtrdma_mr_recycle>(state, true, 1, 4096, 0x10000, 0xabc, 1);
}

void enabled_event_with_text(benchmark::State& state) {
    measure<Event::xprtrdma_reconnect>(state, true, std::string_view("192.0.2.1:20049"));
}

BENCHMARK(disabled_event);
BENCHMARK(enabled_event);
BENCHMARK(enabled_event_with_text);

} // namespace
} // namespace nfsrdma::trace

BENCHMARK_MAIN();
