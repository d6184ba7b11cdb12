// nfsrdma-stat's command line.
#include <CLI/CLI.hpp>
#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
#include <csignal>

#include "trace/stat/auditing.hpp"
#include "trace/stat/commands.hpp"
#include "trace/stat/output.hpp"
#include "trace/stat/show.hpp"
#include "trace/stat/top.hpp"
#include "trace/stat/who.hpp"
#include "trace/stat/why.hpp"

namespace nfsrdma::trace {
namespace {

void on_ring_truncated(int /*signal*/) {
    constexpr std::string_view message = "nfsrdma-stat: the client's ring file was truncated\n";
    (void)!write(STDERR_FILENO, message.data(), message.size());
    _exit(1);
}

// CLI11's ranges let it through.
CLI::Validator not_nan() {
    const auto check = [](const std::string& text) {
        return std::isnan(std::strtod(text.c_str(), nullptr)) ? "not a number" : "";
    };
    return {check, ""};
}

class CommandLine {
public:
    CommandLine();
    int run(int argc, char** argv);

private:
    enum Part : uint8_t { with_target = 1, with_globs = 2, with_time = 4, with_presentation = 8 };

    CLI::App* add(const char* name, const char* description, unsigned parts, std::function<void()> action);

    void add_event_commands();
    void add_counter_commands();
    void add_diagnoses();

    CLI::App app_{"Shows what nfsrdma clients are doing. With no command, lists them.", "nfsrdma-stat"};
    Selection selection_;
    Presentation presentation_;
    Repetition repetition_;
    Ranking ranking_;
    bool prometheus_ = false;
    bool counters_ = false;
    bool all_ = false;
    std::optional<uint16_t> path_;
    std::string output_;
    std::vector<std::string> operands_;
    std::function<void()> action_ = list_clients;
    int status_ = 0;
};

CLI::App* CommandLine::add(const char* name, const char* description, unsigned parts,
                           std::function<void()> action) {
    CLI::App* command = app_.add_subcommand(name, description);
    command->callback([this, action = std::move(action)] { action_ = action; });
    if (parts == 0) return command;
    command->add_option("TARGET", selection_.target,
                        "A path in a mount, a pid, an id or a recording; optional with only one client");
    if ((parts & with_globs) != 0) {
        command->add_option("-e,--event", selection_.globs, "Events, by name or glob (default: all)")
            ->allow_extra_args(false)
            ->delimiter(',');
    }
    if ((parts & with_time) != 0)
        command->add_option("--for", selection_.seconds, "Stop after this many seconds")
            ->check(CLI::Range(0.0, 1e9) & not_nan());
    if ((parts & with_presentation) != 0) {
        command->add_option("--xid", presentation_.xid, "Show one call only");
        command->add_flag("--json", presentation_.json, "Print JSON Lines");
    }
    return command;
}

CommandLine::CommandLine() {
    app_.set_version_flag("-V,--version", "nfsrdma-stat " NFSRDMA_VERSION);
    app_.require_subcommand(0, 1);
    add("list", "Describe the events", 0, [this] {
        counters_ ? list_counters() : list_events();
    })->add_flag("--counters", counters_, "Describe the counters instead");
    add_counter_commands();
    add_diagnoses();
    add_event_commands();
}

void CommandLine::add_counter_commands() {
    const auto seconds = CLI::Range(0.01, 86400.0) & not_nan();
    CLI::App* command = add("show", "Show rates, latencies and the state of each path", with_target, [this] {
        show(selection_.target, repetition_,
             prometheus_          ? Style::prometheus
             : presentation_.json ? Style::json
                                  : Style::text);
    });
    command
        ->add_option("INTERVAL", repetition_.seconds,
                     "Seconds between reports (default: one, since the start)")
        ->check(seconds);
    command->add_option("COUNT", repetition_.count, "Stop after this many reports")
        ->check(CLI::Range(uint32_t{1}, UINT32_MAX));
    command->add_flag("--json", presentation_.json, "Print JSON Lines")
        ->excludes(command->add_flag("--prometheus", prometheus_,
                                     "Print Prometheus's text format; with no target, for every client"));

    add("top", "Show the same live, in the terminal", with_target,
        [this] { top(selection_.target, repetition_.seconds.value_or(1)); })
        ->add_option("INTERVAL", repetition_.seconds, "Seconds between updates (default: 1)")
        ->check(seconds);
}

void CommandLine::add_diagnoses() {
    add("why", "Say where the time of calls goes, and what to change", with_time, [this] {
        why(selection_, presentation_.json);
    })->add_flag("--json", presentation_.json, "Print JSON");
    CLI::App* command = add("who", "Rank the processes, users and files that load a mount", with_time,
                            [this] { who(selection_, ranking_, presentation_.json); });
    command->add_option("--by", ranking_.views, "Only these views")
        ->allow_extra_args(false)
        ->delimiter(',')
        ->check(CLI::IsMember({"process", "user", "file"}));
    command->add_option("--sort", ranking_.order, "What to rank by (default: time)")
        ->check(CLI::IsMember({"time", "requests", "bytes"}));
    command->add_option("-n,--rows", ranking_.rows, "Rows in each view, or 0 for all (default: 10)")
        ->check(CLI::Range(0, INT32_MAX));
    command->add_flag("--json", presentation_.json, "Print JSON");
    command = add("audit", "Check that each call freed its buffers and invalidated its keys", with_time,
                  [this] { status_ = (all_ ? audit_all(selection_.seconds) : audit(selection_)) ? 0 : 1; });
    command->add_flag("--all", all_, "Follow every client, also those that start later")->excludes("TARGET");
    add("inject", "Make a client drop its connections, to try its recovery", with_time, [this] {
        inject_disconnect(selection_, path_);
    })->add_option("--path", path_, "Only this path");
}

void CommandLine::add_event_commands() {
    add("events", "Show a client's events as they happen", with_globs | with_time | with_presentation,
        [this] { show_events(selection_, presentation_); });
    add("dump", "Show what the ring of a live or crashed client holds", with_globs | with_presentation,
        [this] { dump_ring(selection_, presentation_); });
    for (const bool on : {true, false}) {
        add(on ? "enable" : "disable", on ? "Keep events on, with no reader" : "Undo enable", 0,
            [this, on] {
                set_switches({operands_.size() > 1 ? operands_.front() : "", {operands_.back()}, {}}, on);
            })
            ->add_option("OPERANDS", operands_, "[TARGET] GLOB")
            ->required()
            ->expected(1, 2);
    }
    add("record", "Save events to a file", with_globs | with_time, [this] { record(selection_, output_); })
        ->add_option("-o,--output", output_, "The file, which must not exist")
        ->required();
    add("export", "Print trace-event JSON for Perfetto", with_globs | with_time,
        [this] { export_for_perfetto(selection_); });
}

int CommandLine::run(int argc, char** argv) {
    try {
        app_.parse(argc, argv);
    } catch (const CLI::Success& done) {
        return app_.exit(done);
    } catch (const CLI::ParseError& error) {
        const auto rest = app_.remaining();
        const bool is_no_command =
            app_.get_subcommands().empty() && !rest.empty() && !rest.front().starts_with('-');
        fmt::print(stderr, "nfsrdma-stat: {}: see nfsrdma-stat --help\n",
                   printable(is_no_command ? "there is no command '" + rest.front() + "'" : error.what()));
        return 2;
    }
    (void)std::signal(SIGBUS, on_ring_truncated);
    action_();
    flush_output();
    return status_;
}

} // namespace
} // namespace nfsrdma::trace

int main(int argc, char** argv) {
    try {
        return nfsrdma::trace::CommandLine().run(argc, argv);
    } catch (const std::exception& error) {
        (void)std::fprintf(stderr, "nfsrdma-stat: %s\n", error.what());
        return 1;
    }
}
