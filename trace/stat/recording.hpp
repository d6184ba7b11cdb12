// Recordings: a line of JSON that describes the client and its events, then raw records.
// docs/tracing.md specifies the format.
#pragma once

#include <fstream>

#include "trace/reader.hpp"

namespace nfsrdma::trace {

// False if it cannot be read.
bool begins_as_recording(const std::string& path);

// Failures throw std::runtime_error.
class RecordingWriter {
public:
    // Only its owner may read the file, since it holds remote keys.
    RecordingWriter(const std::string& path, const Reader& client);

    void append(std::span<const Record> records);

private:
    void write(std::span<const std::byte> bytes);

    std::string path_;
    std::unique_ptr<FILE, int (*)(FILE*)> file_;
};

class Recording {
public:
    explicit Recording(const std::string& path);

    uint32_t pid() const { return pid_; }
    const Schema& schema() const { return schema_; }
    // Empty at the end. A record that was cut short comes as one that was lost.
    std::vector<Record> read_records();

private:
    std::string read_header(const std::string& path);

    std::ifstream file_;
    uint32_t pid_ = 0;
    Schema schema_;
};

} // namespace nfsrdma::trace
