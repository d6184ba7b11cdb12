#include "cli/report.hpp"

#include "cli/json.hpp"
#include "cli/workers.hpp"

namespace nfsrdma::cli {

// A bar would be drawn among the steps.
Report::Report(const Invocation& invocation, Command command)
    : progress(!invocation.quiet && !invocation.verbose && !invocation.dry_run),
      invocation_(invocation),
      command_(command) {}

void Report::run(const std::function<void()>& work) {
    const OnSignal if_stuck(OnSignal::When::at_last, [this] {
        try {
            summarise();
        } catch (const OutputFailure&) {
            return; // the process is about to die of the signal
        }
    });
    try {
        attempt(work);
    } catch (const Interrupted&) {
        summarise();
        throw;
    }
    summarise();
    check_interruption();
}

void Report::tell_of(const char* action, const Place& target) const {
    if (!lists_steps()) return;
    if (invocation_.json) return print_json({{"action", action}, {"target", target.describe()}});
    print(fmt::format("{} {}\n", action, shown(target.describe())));
}

void Report::tell_of(const char* action, const Place& source, const Place& target) const {
    if (!lists_steps()) return;
    if (invocation_.json)
        return print_json({{"action", action}, {"source", source.describe()}, {"target", target.describe()}});
    print(fmt::format("'{}' -> '{}'\n", shown(source.describe()), shown(target.describe())));
}

void Report::summarise() {
    if (is_summarised_.exchange(true)) return;
    progress.stop();
    if (invocation_.json) {
        print_record();
    } else if (!invocation_.quiet && (command_ == Command::sync || invocation_.verbose)) {
        print_line();
    }
    flush_output();
}

void Report::print_record() const {
    Record record{{"files", progress.files.load()}, {"directories", progress.folders.load()},
                  {"bytes", progress.bytes.load()}, {"errors", uint64_t{complaints()}},
                  {"seconds", progress.seconds()},  {"skipped", progress.skipped.load()},
                  {"interrupted", is_interrupted()}};
    if (command_ == Command::sync)
        record.insert(record.end(), {{"updated", progress.updated.load()},
                                     {"deleted", progress.deleted.load()},
                                     {"bytes_resumed", progress.bytes_resumed.load()}});
    print_json(record);
}

void Report::print_line() const {
    std::string line = fmt::format("{}files: {}, bytes: {}",
                                   is_interrupted()      ? "interrupted; "
                                   : invocation_.dry_run ? "dry run; "
                                                         : "",
                                   progress.files.load(), brief_bytes(static_cast<double>(progress.bytes)));
    if (progress.bytes_resumed > 0)
        line += ", resumed after: " + brief_bytes(static_cast<double>(progress.bytes_resumed));
    for (const auto& [name, count] : {std::pair("directories", progress.folders.load()),
                                      {"skipped", progress.skipped.load()},
                                      {"updated", progress.updated.load()},
                                      {"deleted", progress.deleted.load()},
                                      {"errors", complaints()}}) {
        if (count > 0) line += fmt::format(", {}: {}", name, count);
    }
    print(line + fmt::format(", seconds: {:.1f}\n", progress.seconds()));
}

} // namespace nfsrdma::cli
