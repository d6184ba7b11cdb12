#include "trace/stat/evidence.hpp"

#include <fmt/core.h>
#include <linux/fuse.h>

#include "trace/stat/coverage.hpp"
#include "trace/stat/kernel_queue.hpp"

namespace nfsrdma::trace {
namespace {

constexpr size_t phases = static_cast<size_t>(Cause::client) + 1;
// Less than the first pause after "not now". A shorter gap in an operation is a wait for the client's loop.
constexpr uint64_t shortest_hold_ns = 7'000'000;
constexpr uint64_t invalidated_by_client = 2; // and 3 is `both`

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
}

// A corrupt record must not wrap a sum round.
void add(uint64_t& sum, uint64_t amount) {
    sum += std::min(amount, UINT64_MAX - sum);
}

bool is_stopped(uint32_t pid, bool counts_debuggers) {
    std::ifstream status(fmt::format("/proc/{}/status", pid));
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with("State:\tT") || (counts_debuggers && line.starts_with("State:\tt"))) return true;
    }
    return false;
}

// Nothing ties a call to the operation or the request that it serves. So the time of an operation is its
// own only while no call is under way, and that of a request only while no operation is either.
class Splitter {
public:
    Splitter(const Schema& schema, Evidence& evidence);
    void take(const Record& record);

private:
    struct Timed {
        uint32_t task = 0;
        std::array<uint64_t, phases> nanoseconds{};
    };

    void take_times(const Record& record);
    void take_call(const Record& record);
    void take_operation(const Record& record);
    void take_request(const Record& record);
    void cover(Span span);

    const Schema& schema_;
    Evidence& evidence_;
    std::vector<void (Splitter::*)(const Record&)> takers_; // by event
    std::array<size_t, phases> phase_words_{};
    size_t call_latency_ = schema_.word_of("rpc_done", "latency_ns");
    size_t sent_ = schema_.word_of("rpc_done", "sent");
    size_t received_ = schema_.word_of("rpc_done", "received");
    size_t invalidated_by_ = schema_.word_of("rpc_done", "invalidated_by");
    size_t procedure_ = schema_.first_text_word("rpc_done");
    size_t operation_latency_ = schema_.word_of("nfs_done", "latency_ns");
    size_t operation_error_ = schema_.word_of("nfs_done", "error");
    size_t request_latency_ = schema_.word_of("fuse_done", "latency_ns");
    size_t opcode_ = schema_.word_of("fuse_done", "operation");

    std::map<uint16_t, Timed> latest_; // by path, on which a call's rpc_done comes next
    Coverage calls_;
    Coverage operations_;
    uint64_t context_made_ns_ = 0;
    uint64_t heard_ns_ = 0;
};

Splitter::Splitter(const Schema& schema, Evidence& evidence)
    : schema_(schema), evidence_(evidence), takers_(schema.size()) {
    takers_[schema.number_of("rpc_time")] = &Splitter::take_times;
    takers_[schema.number_of("rpc_done")] = &Splitter::take_call;
    takers_[schema.number_of("nfs_done")] = &Splitter::take_operation;
    takers_[schema.number_of("fuse_done")] = &Splitter::take_request;
    for (size_t i = 0; i < phases; ++i)
        phase_words_[i] = schema.word_of("rpc_time", fmt::format("{}_ns", cause_names[i].name));
}

void Splitter::take(const Record& record) {
    if (record.event == lost_event) {
        add(evidence_.lost, record.words[0]);
        cover({std::min(heard_ns_, record.time_ns), record.time_ns}); // calls may be among them
    } else if (const auto taker = takers_[record.event]) {
        (this->*taker)(record);
    } else if (schema_.name(record.event) == "rpc_ticket") {
        add(evidence_.spent(Cause::ticket), record.words[0]);
    } else {
        ++evidence_.registration_failures;
    }
    heard_ns_ = record.time_ns;
}

void Splitter::cover(Span span) {
    calls_.add(span);
    operations_.add(span);
}

// It counts at once, since a recording may lack rpc_done.
void Splitter::take_times(const Record& record) {
    Timed& timed = latest_[record.path] = {record.task};
    uint64_t whole = 0;
    for (size_t i = 0; i < phases; ++i) {
        timed.nanoseconds[i] = record.words[phase_words_[i]];
        add(evidence_.nanoseconds[i], timed.nanoseconds[i]);
        add(whole, timed.nanoseconds[i]);
    }
    ++evidence_.calls;
    cover(Span::ending_at(record.time_ns, whole));
}

void Splitter::take_call(const Record& record) {
    cover(Span::ending_at(record.time_ns, record.words[call_latency_]));
    const std::string_view procedure = text_from(record, procedure_);
    if (procedure == "GSS_INIT") context_made_ns_ = record.time_ns;
    const auto timed = latest_.extract(record.path);
    if (!timed || timed.mapped().task != record.task) return;
    const auto take_back = [&](size_t phase) {
        const uint64_t amount = std::min(evidence_.nanoseconds[phase], timed.mapped().nanoseconds[phase]);
        evidence_.nanoseconds[phase] -= amount;
        return amount;
    };

    // No program waits for these.
    if (is_among(procedure, {"SEQUENCE", "RENEW", "PROBE"})) {
        for (size_t i = 0; i < phases; ++i) take_back(i);
        --evidence_.calls;
        return;
    }
    if (record.words[invalidated_by_] >= invalidated_by_client) ++evidence_.calls_fenced_by_client;
    if (is_among(procedure, {"READ", "WRITE"})) {
        ++evidence_.transfers;
        Tally& tally = evidence_.transfers_by_path[record.path];
        ++tally.calls;
        add(tally.nanoseconds, record.words[call_latency_]);
        add(evidence_.transferred_bytes, std::max(record.words[sent_], record.words[received_]));
    } else if (!is_among(procedure, {"", "COMMIT", "COPY", "CLONE", "ALLOCATE", "DEALLOCATE", "SEEK"})) {
        const uint64_t wire = take_back(static_cast<size_t>(Cause::wire));
        add(evidence_.spent(Cause::metadata), wire);
        Tally& tally = evidence_.metadata[std::string(procedure)];
        ++tally.calls;
        add(tally.nanoseconds, wire);
    }
}

// NFSv4 waits for a user's Kerberos context before it makes the call.
void Splitter::take_operation(const Record& record) {
    const Span span = Span::ending_at(record.time_ns, record.words[operation_latency_]);
    const uint64_t own = calls_.gaps_in(span);
    const uint64_t error = record.words[operation_error_];
    const bool needed_context = context_made_ns_ > span.start || error == EKEYEXPIRED || error == ENOKEY;
    add(evidence_.spent(needed_context            ? Cause::ticket
                        : own >= shortest_hold_ns ? Cause::held
                                                  : Cause::client),
        own);
    operations_.add(span);
}

void Splitter::take_request(const Record& record) {
    ++evidence_.requests;
    add(evidence_.spent(record.words[opcode_] == FUSE_SETLKW ? Cause::locks : Cause::fuse),
        operations_.gaps_in(Span::ending_at(record.time_ns, record.words[request_latency_])));
}

} // namespace

uint64_t Evidence::metadata_calls() const {
    uint64_t sum = 0;
    for (const auto& [procedure, tally] : metadata) sum += tally.calls;
    return sum;
}

Evidence gather_evidence(Selection selection) {
    // The glob takes in rpc_ticket, which older recordings lack.
    selection.globs = {"rpc_ti*", "rpc_done", "nfs_done", "fuse_done", "frwr_maperr", "dma_maperr"};
    Feed feed(std::move(selection));
    Evidence evidence{.pid = feed.pid()};
    Splitter splitter(feed.schema(), evidence);
    const auto take = [&splitter](const Record& record) { splitter.take(record); };
    const Reader* client = feed.client();
    if (client == nullptr) {
        feed.run(take);
        return evidence;
    }

    const Sample before = take_sample(client->rings());
    KernelQueue queue(*client);
    feed.run(take, [&queue] { queue.sample(); });
    evidence.counters = difference(before, take_sample(client->rings()));
    evidence.spent(Cause::queue) = queue.nanoseconds();
    if (queue.is_visible()) evidence.requests_in_kernel = queue.length();
    evidence.is_mount = !client->mountpoint().empty();
    // One that strace follows is often stopped, and still works.
    evidence.is_stopped = is_stopped(client->pid(), evidence.calls + evidence.requests == 0);
    evidence.uses_kerberos =
        std::ranges::count(evidence.counters->procedures, "GSS_INIT", &ProcedureSample::name) > 0;
    return evidence;
}

} // namespace nfsrdma::trace
