#include "trace/stat/who.hpp"

#include <fmt/core.h>
#include <pwd.h>

#include <algorithm>

#include "trace/stat/json.hpp"
#include "trace/stat/load.hpp"
#include "trace/stat/output.hpp"

namespace nfsrdma::trace {
namespace {

constexpr uint64_t who_json_version = 1;
constexpr double who_default_seconds = 5;
constexpr std::string_view line = "{:>6} {:>8} {:>8} {:>6} {:>6} {:>7}  {}\n";

Json or_null(const std::string& text) {
    return text.empty() ? Json() : Json(text);
}

class Report {
public:
    // A recording's uids may be another host's, so they get no names.
    Report(const Ranking& ranking, bool is_live) : ranking_(ranking), is_live_(is_live) {}

    template <class Row>
    void add(const char* view, const char* member, std::string_view heading, std::vector<Row> rows) {
        if (std::ranges::count(ranking_.views, view) == 0) return;
        std::ranges::sort(rows, std::greater(),
                          [this](const Row& row) { return std::pair(weight(row.usage), label(row)); });
        const size_t shown = ranking_.rows == 0 ? rows.size() : std::min(rows.size(), ranking_.rows);
        text +=
            "\n" + fmt::format(line, "TIME", "REQUESTS", "METADATA", "ERRORS", "READ", "WRITTEN", heading);
        json[member] = Json::array();
        for (const Row& row : std::span(rows).first(shown)) {
            text += as_line(row.usage, printable(label(row)));
            json[member].push_back(with_usage(identity(row), row.usage));
        }
        Usage rest;
        for (const Row& row : std::span(rows).subspan(shown)) rest.add(row.usage);
        if (shown < rows.size()) text += as_line(rest, fmt::format("({} more)", rows.size() - shown));
    }

    static Json with_usage(Json object, const Usage& usage) {
        object.update(Json{{"requests", usage.requests},
                           {"metadata_requests", usage.metadata_requests},
                           {"errors", usage.errors},
                           {"read_bytes", usage.read_bytes},
                           {"written_bytes", usage.written_bytes},
                           {"nanoseconds", usage.nanoseconds}});
        return object;
    }

    std::string text;
    Json json;

private:
    uint64_t weight(const Usage& usage) const {
        if (ranking_.order == "requests") return usage.requests;
        return ranking_.order == "bytes" ? usage.read_bytes + usage.written_bytes : usage.nanoseconds;
    }

    static std::string as_line(const Usage& usage, const std::string& label) {
        return fmt::format(line, brief_time(static_cast<double>(usage.nanoseconds)), usage.requests,
                           usage.metadata_requests, usage.errors,
                           brief_bytes(static_cast<double>(usage.read_bytes)),
                           brief_bytes(static_cast<double>(usage.written_bytes)), label);
    }

    const std::string& name_of(User uid) {
        const auto [known, is_new] = user_names_.try_emplace(uid);
        if (!is_new || !uid || !is_live_) return known->second;
        passwd entry{};
        passwd* found = nullptr;
        std::array<char, 16384> room{};
        if (getpwuid_r(*uid, &entry, room.data(), room.size(), &found) == 0 && found != nullptr)
            known->second = entry.pw_name;
        return known->second;
    }

    std::string label(User uid) {
        if (!uid) return "(kernel)";
        return name_of(uid).empty() ? std::to_string(*uid) : name_of(uid);
    }
    std::string label(const UserUsage& user) { return label(user.uid); }
    std::string label(const ProcessUsage& process) {
        if (!process.uid) return label(process.uid);
        return fmt::format("{} {} ({})", process.pid, process.command.empty() ? "?" : process.command,
                           label(process.uid));
    }
    static std::string label(const FileUsage& file) {
        return file.path.empty() ? fmt::format("(node {:#x})", file.node) : file.path;
    }

    Json identity(User uid) { return {{"uid", uid ? Json(*uid) : Json()}, {"user", or_null(name_of(uid))}}; }
    Json identity(const UserUsage& user) { return identity(user.uid); }
    Json identity(const ProcessUsage& process) {
        Json object{{"pid", process.pid}, {"command", or_null(process.command)}};
        object.update(identity(process.uid));
        return object;
    }
    static Json identity(const FileUsage& file) {
        return {{"node", file.node}, {"path", or_null(file.path)}};
    }

    const Ranking& ranking_;
    bool is_live_;
    std::map<User, std::string> user_names_;
};

} // namespace

void who(Selection selection, const Ranking& ranking, bool json) {
    selection.globs = {"fuse_*"};
    selection.seconds = selection.seconds.value_or(who_default_seconds);
    Feed feed(std::move(selection));
    if (feed.client() != nullptr && feed.client()->mountpoint().empty())
        throw std::runtime_error(
            fmt::format("that client is no mount: all its load is from process {}", feed.pid()));
    Load load(feed.schema());
    feed.run([&load](const Record& record) { load.take(record); });

    Report report(ranking, feed.client() != nullptr);
    report.json = {{"version", who_json_version},
                   {"client", feed.pid()},
                   {"span_ns", load.span_ns()},
                   {"lost", load.lost()},
                   {"total", Report::with_usage(Json::object(), load.total())}};
    report.text = fmt::format("{} requests in {}\n", load.total().requests,
                              brief_time(static_cast<double>(load.span_ns())));
    report.add("process", "processes", "PROCESS", load.by_process());
    report.add("user", "users", "USER", load.by_user());
    report.add("file", "files", "FILE", load.by_file());
    if (load.total().requests == 0)
        report.text = "The mount answered no request. If programs hang, see nfsrdma-stat why.\n";
    if (load.lost() > 0)
        report.text += fmt::format("\n{} records were lost, so some requests are left out.\n", load.lost());
    print_output(json ? serialized(report.json) + "\n" : report.text);
}

} // namespace nfsrdma::trace
