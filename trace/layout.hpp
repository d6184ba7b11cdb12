// The layout of a ring file, which one client writes and any number of readers map.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "trace/counters.hpp"

namespace nfsrdma::trace {

inline constexpr std::array<char, 8> ring_magic{'n', 'f', 's', 'r', 'd', 'm', 'a', 'R'};
inline constexpr uint32_t ring_version = 5;
inline constexpr size_t max_threads = 16;
inline constexpr size_t max_events = 256;
inline constexpr size_t ring_records = 16384;

// An event is on while any bit of its switch is set. Bit 0 is the client's own; each reader owns
// one of the others. The owner of bit N holds a lock on byte N of the file, so the kernel tells
// everyone else when it has died.
inline constexpr int client_slot = 0;
inline constexpr int slot_count = 8;

// A reader asks for a disconnect by storing this plus a path's number, or plus `every_path`. The
// client takes it at its next call or reply. Scribbling is unlikely to hit on it.
inline constexpr uint64_t disconnect_request = 0x6469'7363'6f6e'0000;
inline constexpr uint16_t every_path = UINT16_MAX;

struct Record {
    uint64_t time_ns; // CLOCK_MONOTONIC
    uint32_t task;    // 0 where no call applies
    uint32_t xid;
    uint16_t event;
    uint16_t path;
    uint32_t reserved;
    // One word for each number field, then the text fields, each ended by NUL or by the record.
    std::array<uint64_t, 12> words;
};

struct Cell {
    std::atomic<uint64_t> stamp; // the record's sequence number plus one; 0 while it is written
    Record record;
};
static_assert(sizeof(Cell) == 128);

// A client with several threads has one of these for each, in one file. The later ones hold only their
// thread's request, procedures and records.
struct RingFile {
    std::array<char, 8> magic;
    uint32_t version;
    uint32_t pid;
    std::array<char, 4096> source;
    std::array<char, 4096> mountpoint;
    std::array<char, 256> transport;
    // A line for each event, in the order of their numbers: name, tab, format.
    std::array<char, 32768> schema;
    std::array<std::atomic<uint8_t>, max_events> switches;
    std::atomic<uint64_t> request;
    // A reader raises it when it has missed what came before, so that the client names things again.
    std::atomic<uint64_t> audience;
    alignas(128) Counters counters;
    alignas(128) std::atomic<uint64_t> written;
    alignas(128) std::array<Cell, ring_records> cells;
};

// A ring's text is ended by NUL or by its array.
template <size_t size>
std::string text_of(const std::array<char, size>& field) {
    return {field.data(), strnlen(field.data(), size)};
}

} // namespace nfsrdma::trace
