// Checks from a client's events that no call completed while it held a buffer or a valid key.
#pragma once

#include <optional>
#include <unordered_map>

#include "trace/schema.hpp"

namespace nfsrdma::trace {

// Several audits may add to one of these.
struct Findings {
    uint64_t calls = 0;
    uint64_t keys = 0;
    uint64_t offences = 0;
    uint64_t lost = 0; // records; nothing can be said of their calls

    bool is_clean() const { return offences == 0 && lost == 0; }
    std::string summary() const;
};

// It decodes only what offends, so as to keep up with a busy client on a slow machine.
class Audit {
public:
    // The events that it needs.
    static std::vector<std::string> events();

    // Both must outlive it. Throws std::runtime_error if the schema lacks one of the events.
    Audit(const Schema& schema, Findings& findings);

    // Gives a line for each offence that this record reveals.
    std::vector<std::string> take(const Record& record);

private:
    enum class Step : uint8_t { other, allocate, free, send, map, unmap, invalidate, recycle, done };
    struct Meaning {
        Step step = Step::other;
        size_t word = 0; // of the request's number or the key's handle
    };
    struct Key {
        uint64_t handle;
        bool is_invalid;
    };
    // What a call holds on one path. Buffers and handles mean nothing on another.
    struct Holdings {
        uint16_t path;
        std::optional<uint64_t> request;
        bool was_sent = false;
        std::vector<Key> keys;
    };
    using Call = std::vector<Holdings>;
    struct Rule;
    static const std::vector<Rule>& rules();

    std::optional<std::string> check(Holdings& held, const Record& record);
    std::vector<std::string> check_completion(const Call& call, const Record& record) const;

    const Schema& schema_;
    Findings& findings_;
    std::array<Meaning, max_events> meanings_;
    // By task and XID. An attempt that began before the audit did is left out.
    std::unordered_map<uint64_t, Call> calls_;
};

} // namespace nfsrdma::trace
