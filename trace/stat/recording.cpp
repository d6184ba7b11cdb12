#include "trace/stat/recording.hpp"

#include <fcntl.h>

#include <bit>
#include <filesystem>

#include "trace/stat/json.hpp"
#include "trace/stat/output.hpp"

namespace nfsrdma::trace {
namespace {

constexpr const char* format_name = "nfsrdma-recording";
constexpr int format_version = 1;
constexpr const char* byte_order = std::endian::native == std::endian::little ? "little" : "big";
constexpr size_t max_header = size_t{1} << 20;
constexpr size_t records_per_read = 4096;

static_assert(sizeof(Record) == 120,
              "a new record layout needs a new format version, and a reader for this one");

} // namespace

bool begins_as_recording(const std::string& path) {
    std::error_code error;
    if (!std::filesystem::is_regular_file(path, error)) return false;
    const std::string opening = std::string(R"({"format":")") + format_name;
    std::string start(opening.size(), '\0');
    std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
    return start == opening;
}

RecordingWriter::RecordingWriter(const std::string& path, const Reader& client)
    : path_(printable(path)), file_(nullptr, std::fclose) {
    const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0) file_.reset(fdopen(fd, "w"));
    if (!file_) throw std::system_error(errno, std::generic_category(), "cannot create " + path_);
    const Json header{{"format", format_name},           {"version", format_version},
                      {"byte_order", byte_order},        {"client", client.pid()},
                      {"source", client.source()},       {"mountpoint", client.mountpoint()},
                      {"transport", client.transport()}, {"schema", client.schema().description()}};
    const std::string line = serialized(header) + "\n";
    write(std::as_bytes(std::span(line)));
}

void RecordingWriter::append(std::span<const Record> records) {
    if (!records.empty()) write(std::as_bytes(records));
}

void RecordingWriter::write(std::span<const std::byte> bytes) {
    if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size() ||
        std::fflush(file_.get()) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
    }
}

Recording::Recording(const std::string& path) : file_(path, std::ios::binary), schema_(read_header(path)) {}

std::string Recording::read_header(const std::string& path) {
    const auto refuse = [&path](const std::string& why) {
        return std::runtime_error(printable(path) + " " + why);
    };
    if (!file_) throw std::system_error(errno, std::generic_category(), "cannot open " + printable(path));
    std::string line(max_header, '\0');
    file_.getline(line.data(), std::ssize(line));
    const auto header = nlohmann::json::parse(line.c_str(), nullptr, false);
    // By reference: a copy recurses, and a value may be nested deeper than the stack.
    const nlohmann::json absent;
    const auto field = [&](const char* name) -> const nlohmann::json& {
        return header.contains(name) ? header[name] : absent;
    };
    if (field("format") != format_name) throw refuse("is not a recording: make one with nfsrdma-stat record");
    if (field("version") != format_version)
        throw refuse("is a recording of another version: use a newer nfsrdma-stat");
    if (field("byte_order") != byte_order)
        throw refuse("was recorded on a machine of the other byte order: export it there");
    if (!field("client").is_number_unsigned() || !field("schema").is_string())
        throw refuse("has a corrupt header");
    pid_ = field("client").get<uint32_t>();
    return field("schema").get<std::string>();
}

std::vector<Record> Recording::read_records() {
    std::vector<Record> records(records_per_read);
    file_.read(reinterpret_cast<char*>(records.data()), sizeof(Record) * records_per_read);
    if (file_.bad()) throw std::runtime_error("cannot read the recording");
    const auto size = static_cast<size_t>(file_.gcount());
    records.resize(size / sizeof(Record));
    if (size % sizeof(Record) != 0)
        records.push_back(lost_records(1, records.empty() ? 0 : records.back().time_ns));
    return records;
}

} // namespace nfsrdma::trace
