// Trace files. The input chooses between a ring, of which it gives the parts that a reader uses, and a
// recording.
#pragma once

#include <fmt/core.h>

#include <bit>
#include <filesystem>

#include "rpc/io/descriptor.hpp"
#include "tests/fuzz/target.hpp"
#include "trace/sample.hpp"
#include "trace/stat/audit.hpp"
#include "trace/stat/output.hpp"
#include "trace/stat/recording.hpp"

namespace nfsrdma::fuzz::traces {

using trace::RingFile;

// A reader wants a path, and follows no link to a ring.
class ScratchFile {
public:
    ScratchFile() : file_(mkostemp(path.data(), O_CLOEXEC)) {
        require(static_cast<bool>(file_), "cannot create ", path);
    }
    ScratchFile(const ScratchFile&) = delete;
    ScratchFile& operator=(const ScratchFile&) = delete;
    ~ScratchFile() { unlink(path.c_str()); }

    void zero(size_t size) const {
        require(ftruncate(file_.get(), 0) == 0 && ftruncate(file_.get(), static_cast<off_t>(size)) == 0,
                "cannot resize ", path);
    }
    void put(size_t offset, Bytes bytes) const {
        require(bytes.empty() || pwrite(file_.get(), bytes.data(), bytes.size(),
                                        static_cast<off_t>(offset)) == std::ssize(bytes),
                "cannot write ", path);
    }

    std::string path = (std::filesystem::temp_directory_path() / "nfsrdma-fuzz-XXXXXX").string();

private:
    io::Descriptor file_;
};

template <class T>
Bytes object_bytes(const T& object) {
    return std::as_bytes(std::span(&object, 1));
}

// True if the schema knows every record.
inline bool check_events(const trace::Schema& schema, const std::vector<trace::Record>& records) {
    bool knows_all = !records.empty();
    for (const trace::Record& record : records) {
        const trace::DecodedEvent event = schema.decode(record);
        require(!has_control_characters(trace::as_text(event, 1)), "an event could drive the terminal");
        const std::string json = trace::as_json(event, 1);
        require(json.starts_with('{') && json.ends_with('}') && json.find('\n') == std::string::npos,
                "an event is not one line of JSON");
        knows_all = knows_all && record.event < schema.size();
    }
    trace::Findings findings;
    trace::Audit audit(schema, findings);
    size_t offences = 0;
    for (const trace::Record& record : records) offences += audit.take(record).size();
    require(findings.offences == offences && findings.calls <= records.size(), "an audit miscounted");
    return knows_all;
}

// The client's own, the first procedure's and the first path's.
inline constexpr std::array counter_rows{offsetof(trace::Counters, started_ns),
                                         offsetof(trace::Counters, procedures),
                                         offsetof(trace::Counters, paths)};

inline void check_counters(const trace::Counters& counters) {
    const trace::Sample sample = trace::take_sample(counters);
    require(sample.interval_ns > 0, "a sample covers no time");
    for (const trace::PathSample& path : sample.paths)
        require(!trace::name_of(path.state).empty(), "a path is in an unknown state");
    for (const trace::ProcedureSample& row : sample.procedures)
        require(
            trace::Histogram::percentile(row.latency, 0.5) <= trace::Histogram::percentile(row.latency, 0.99),
            "percentiles are out of order");
}

inline bool read_ring(Input input) {
    static const ScratchFile file;
    file.zero(sizeof(RingFile));
    file.put(0, input.take(offsetof(RingFile, source)));
    uint64_t written = 0;
    const Bytes count = input.take(sizeof written);
    std::ranges::copy(count, reinterpret_cast<std::byte*>(&written));
    file.put(offsetof(RingFile, written), count);
    for (const size_t row : counter_rows) file.put(offsetof(RingFile, counters) + row, input.piece());
    file.put(offsetof(RingFile, schema), input.piece());
    file.put(offsetof(RingFile, cells), input.rest());

    trace::Reader reader(file.path);
    check_counters(reader.rings().front().counters);
    const std::vector<trace::Record> records = reader.read_records();
    uint64_t accounted = 0;
    for (const trace::Record& record : records)
        accounted += record.event == trace::lost_event ? record.words[0] : 1;
    // A count that no record bears out is not believed, and stands for one loss.
    const bool is_disbelieved = accounted == 1 && records[0].event == trace::lost_event;
    require(is_disbelieved || accounted == std::min<uint64_t>(written, trace::ring_records),
            "records were neither read nor counted as lost");
    require(reader.read_records().empty(), "records were read twice");
    return check_events(reader.schema(), records);
}

inline bool read_recording(Bytes bytes) {
    static const ScratchFile file;
    file.zero(0);
    file.put(0, bytes);
    trace::Recording recording(file.path);
    const std::vector<trace::Record> records = recording.read_records();
    const auto body = static_cast<size_t>(bytes.end() - std::ranges::find(bytes, std::byte{'\n'}));
    require(
        records.size() == (std::max<size_t>(body, 1) - 1 + sizeof(trace::Record) - 1) / sizeof(trace::Record),
        "a recording gave the wrong number of records");
    return check_events(recording.schema(), records);
}

// Refusing a file is the only exception that a reader may throw.
inline bool run(Bytes bytes) try {
    Input input(bytes);
    return input.byte() % 2 == 0 ? read_ring(input) : read_recording(input.rest());
} catch (const std::runtime_error&) {
    return false;
}

inline std::vector<Blob> seeds() {
    const std::string schema =
        "xprtrdma_op_allocate\treq={request}\n"
        "xprtrdma_mr_map\t{handle:x} {direction:TO_DEVICE|FROM_DEVICE}\n"
        "xprtrdma_post_send\t\n"
        "xprtrdma_mr_localinv\t{handle:x}\n"
        "xprtrdma_mr_unmap\t{handle:x}\n"
        "xprtrdma_op_free\treq={request}\n"
        "xprtrdma_mr_remoteinv\t{handle:x}\n"
        "xprtrdma_mr_recycle\t{handle:x}\n"
        "rpc_done\t{status:errno} {procedure:s}\n";
    const auto events = static_cast<uint64_t>(std::ranges::count(schema, '\n'));
    Blob ring = bytes_of({0});
    for (const Bytes part : {object_bytes(trace::ring_magic), object_bytes(trace::ring_version),
                             view_of("pid "), object_bytes(events)})
        add(ring, part);
    Blob row(200);
    row[0] = std::byte{1};
    for (size_t left = counter_rows.size(); left > 0; --left) add_piece(ring, row);
    add_piece(ring, view_of(schema));
    Blob recording = bytes_of({1});
    add(recording,
        view_of(fmt::format(
            R"({{"format":"nfsrdma-recording","version":1,"byte_order":"{}","client":1,"schema":{}}}{})",
            std::endian::native == std::endian::little ? "little" : "big", trace::as_json_string(schema),
            '\n')));
    for (uint64_t stamp = 1; stamp <= events; ++stamp) {
        const trace::Record record{
            stamp, 1, 2, static_cast<uint16_t>(stamp - 1), 0, 0, {5, stamp == events ? 0xa9c3'4141U : 1U}};
        add(ring, object_bytes(stamp));
        add(ring, object_bytes(record));
        add(recording, object_bytes(record));
    }
    return {ring, recording};
}

} // namespace nfsrdma::fuzz::traces
