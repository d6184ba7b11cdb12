// nfsrdma-stat's smaller commands. Failures throw std::exception.
#pragma once

#include "trace/stat/feed.hpp"

namespace nfsrdma::trace {

struct Presentation {
    std::optional<uint32_t> xid;
    bool json = false;
};

void list_clients();
void list_events();
void list_counters();
void show_events(const Selection& selection, const Presentation& presentation);
void dump_ring(const Selection& selection, const Presentation& presentation);
void set_switches(const Selection& selection, bool on);
void record(const Selection& selection, const std::string& path);
void export_for_perfetto(const Selection& selection);
// With no path, all of them.
void inject_disconnect(const Selection& selection, std::optional<uint16_t> path);

} // namespace nfsrdma::trace
