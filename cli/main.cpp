// nfsrdma's command line.
#include <CLI/CLI.hpp>
#include <fcntl.h>
#include <unistd.h>

#include <charconv>
#include <csignal>

#include "cli/arguments.hpp"
#include "cli/commands.hpp"
#include "cli/interruption.hpp"
#include "cli/mounted.hpp"
#include "cli/options.hpp"
#include "cli/output.hpp"
#include "cli/predicates.hpp"
#include "cli/tree.hpp"

namespace nfsrdma::cli {
namespace {

constexpr int exit_failure = static_cast<int>(Exit::failure);

uint32_t parse_mode(const std::string& text) {
    uint32_t mode = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), mode, 8);
    if (error != std::errc() || *end != '\0' || mode > 07777)
        throw CLI::ValidationError("--mode", "write it in octal, as in 755");
    return mode;
}

// A connection would otherwise take the number of a closed stream, and get what is printed.
void occupy_standard_streams() {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        if (fcntl(stream, F_GETFD) < 0) (void)open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
    }
}

class CommandLine {
public:
    CommandLine();
    int run(std::span<char*> arguments);

private:
    struct Operands {
        const char* name;
        const char* description;
        int least = 1;
        int most = -1;
    };

    void add_options_to(CLI::App& command);
    CLI::App* add(const char* name, const char* description, Operands operands,
                  std::function<void(const Invocation&)> action);
    void add_json_to(CLI::App* command) { command->add_flag("--json", invocation_.json, "Print JSON Lines"); }
    void add_jobs_to(CLI::App* command);
    void add_readers();
    void add_walkers();
    void add_reporting_to(CLI::App* command);
    void add_copiers();
    void add_sync();
    void add_writers();
    void add_tools();

    CLI::App app_{"Works with files on an NFS server, over RDMA and with no mount.", "nfsrdma"};
    CLI::App* doctor_ = nullptr;
    CLI::App* run_ = nullptr;
    Invocation invocation_;
    std::function<void(const Invocation&)> action_;
    bool is_healthy_ = true;
};

constexpr const char* url_forms = "nfs://server/path or server:/path";

void CommandLine::add_options_to(CLI::App& command) {
    const auto append = [this](const std::string& more) {
        invocation_.options = join_options(invocation_.options, unmarked(more));
    };
    command.add_option("-o,--options", "Options, as in nfsrdma-options(5); they override NFSRDMA_OPTIONS")
        ->type_name("OPTIONS")
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->each(append);
}

CLI::App* CommandLine::add(const char* name, const char* description, Operands operands,
                           std::function<void(const Invocation&)> action) {
    CLI::App* command = app_.add_subcommand(name, description);
    command->callback([this, action = std::move(action)] { action_ = action; });
    add_options_to(*command);
    command->add_option(operands.name, invocation_.operands, operands.description)
        ->required(operands.least > 0)
        ->expected(std::max(operands.least, 1), operands.most);
    return command;
}

void CommandLine::add_jobs_to(CLI::App* command) {
    command->add_option("-j,--jobs", invocation_.jobs, "Operations to keep in flight (default: 16)")
        ->check(CLI::Range(1, 256));
}

CommandLine::CommandLine() {
    app_.set_help_flag("--help", "Show this help"); // ls and df have their own -h
    app_.set_version_flag("-V,--version", "nfsrdma " NFSRDMA_VERSION);
    app_.require_subcommand(0, 1);
    add_options_to(app_);
    add_readers();
    add_walkers();
    add_copiers();
    add_sync();
    add_writers();
    add_tools();
    app_.set_help_flag("-h,--help", "Show this help");
    for (CLI::App* command : app_.get_subcommands({})) {
        if (command->get_option_no_throw("-h") == nullptr)
            command->set_help_flag("-h,--help", "Show this help");
    }
}

void CommandLine::add_readers() {
    CLI::App* command = add("ls", "List folders", {"URL", url_forms}, list_files);
    command->add_flag("-l,--long", invocation_.long_format, "Show mode, owner, size and time");
    command->add_flag("-a,-A,--all", invocation_.all, "Show names that start with a dot");
    command->add_flag("-R,--recursive", invocation_.recursive, "List the folders inside too");
    command->add_flag("-d,--directory", invocation_.folder_itself, "Show a folder itself, not what it holds");
    command->add_flag("-h,--human-readable", invocation_.human_readable, "Show sizes such as 1.5M");
    command->add_flag("-n,--numeric-uid-gid", invocation_.numeric, "As -l, with owners as numbers");
    command->add_flag("-1")->description("One name on each line, as always");
    add_json_to(command);

    command = add("stat", "Show the attributes of files", {"URL", url_forms}, show_attributes);
    command->add_flag("-L,--dereference", invocation_.dereference, "Follow a symbolic link");
    add_json_to(command);

    add("cat", "Print files", {"URL", url_forms}, show_contents);

    command = add("df", "Show free space", {"URL", url_forms}, show_space);
    command->add_flag("-h,--human-readable", invocation_.human_readable, "Show sizes such as 1.5M");
    add_json_to(command);

    add_json_to(add("exports", "List a server's exports", {"SERVER", "A host or a URL", 1, 1}, list_exports));
}

void CommandLine::add_walkers() {
    CLI::App* command = add("du", "Add up the space that files take", {"URL", url_forms}, show_usage);
    command->add_flag_callback(
        "-s,--summarize", [this] { invocation_.max_depth = 0; }, "Show only each operand");
    command->add_option("-d,--max-depth", invocation_.max_depth, "Show nothing deeper")
        ->check(CLI::NonNegativeNumber.description(""));
    command->add_flag("-a,--all", invocation_.all, "Show files too");
    command->add_flag("-c,--total", invocation_.with_total, "Show the sum of all at the end");
    command->add_flag("-h,--human-readable", invocation_.human_readable, "Show sizes such as 1.5M");
    command->add_flag("-k")->description("Show KiB, as by default");
    command->add_flag("--apparent-size", invocation_.apparent_size, "Count sizes, and not the space in use");
    command->add_flag_callback(
        "-b,--bytes", [this] { invocation_.apparent_size = invocation_.in_bytes = true; },
        "The same, in bytes");
    add_jobs_to(command);
    add_json_to(command);

    command = add("find", "Search for files; a long flag may have one dash", {"URL", url_forms}, find_files);
    for (const PredicateName& predicate : predicate_names) {
        command->add_option(std::string("--") + predicate.name, predicate.description)
            ->type_name(predicate.argument)
            ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
            ->each([this, &predicate](const std::string& argument) {
                invocation_.predicates.emplace_back(predicate.name, unmarked(argument));
            });
    }
    command->add_flag("--empty", invocation_.only_empty, "It is an empty file or folder");
    command->add_option("--mindepth", invocation_.min_depth, "Show nothing nearer")
        ->check(CLI::NonNegativeNumber.description(""));
    command->add_option("--maxdepth", invocation_.max_depth, "Go no deeper")
        ->check(CLI::NonNegativeNumber.description(""));
    command->add_flag("--print")->description("Print each on a line, as by default");
    command->add_flag("--print0", invocation_.ends_with_nul, "End each with a NUL instead");
    add_jobs_to(command);
    add_json_to(command);
}

void CommandLine::add_reporting_to(CLI::App* command) {
    command->add_flag("-v,--verbose", invocation_.verbose, "Print each step, and a summary");
    command->add_flag("-q,--quiet", invocation_.quiet, "Show no progress bar and no summary");
    add_jobs_to(command);
    add_json_to(command);
}

void CommandLine::add_copiers() {
    const auto add_copier = [this](const char* name, const char* description, auto action) {
        CLI::App* command =
            add(name, description, {"FILES", "Sources, then the target: URLs or local paths"}, action);
        command->add_flag("-n,--no-clobber", invocation_.never_replace,
                          "Leave a target that exists as it is");
        command->add_flag("-T,--no-target-directory", invocation_.target_is_name,
                          "Go onto the target, not into it");
        add_reporting_to(command);
        return command;
    };
    CLI::App* command = add_copier("cp", "Copy files to, from or between servers", copy_files);
    command->add_flag("-r,-R,--recursive", invocation_.recursive, "Copy folders, and links as links");
    command->add_flag("-p,--preserve", invocation_.preserve, "Keep modes, ACLs, owners and times");
    command->add_flag_callback(
        "-a,--archive", [this] { invocation_.archive = invocation_.recursive = invocation_.preserve = true; },
        "As -rp, and keep hard links and xattrs");
    command->add_flag("-L,--dereference", invocation_.dereference, "Copy what links lead to");
    command->add_flag("-u,--update", invocation_.only_newer, "Replace only a target that is older");
    command->add_flag("-f,--force", invocation_.force, "Replace a file that may not be written");

    add_copier("mv", "Move files on, to, from or between servers", move_files)
        ->add_flag("-f,--force")
        ->description("Do not ask, as always");
}

void CommandLine::add_sync() {
    CLI::App* command =
        add("sync", "Copy only what differs, and resume what was interrupted",
            {"FILES", "The source, with a final slash for what it holds, then the target", 2, 2}, sync_files);
    command->add_flag("-c,--checksum", invocation_.compares_contents,
                      "Compare contents, and not sizes and times");
    command->add_flag("--delete", invocation_.deletes, "At the end, remove what only the target has");
    command->add_flag("-n,--dry-run", invocation_.dry_run, "Print what would be done, and change nothing");
    const auto add_rule = [&](const char* flag, const char* description, bool includes, bool is_file) {
        const auto note = [=, this](const std::string& text) {
            invocation_.rules.push_back({unmarked(text), includes, is_file});
        };
        command->add_option_function<std::string>(flag, note, description)
            ->type_name(is_file ? "FILE" : "PATTERN")
            ->trigger_on_parse();
    };
    add_rule("--exclude", "Leave alone what matches; the first rule that matches decides", false, false);
    add_rule("--include", "Do not exclude what matches", true, false);
    add_rule("--exclude-from", "An --exclude for each line", false, true);
    add_rule("--include-from", "An --include for each line", true, true);
    command->add_flag_callback(
        "--no-owner", [this] { invocation_.keeps_owner = false; }, "Keep neither owners nor groups");
    command->add_flag("-a,-r,--archive,--recursive")->description("As always");
    add_reporting_to(command);
}

void CommandLine::add_writers() {
    CLI::App* command = add("rm", "Remove files", {"URL", url_forms}, remove_files);
    command->add_flag("-r,-R,--recursive", invocation_.recursive, "Remove folders and all that they hold");
    command->add_flag("-f,--force", invocation_.force, "Ignore what does not exist");
    add_jobs_to(command);

    command = add("mkdir", "Make folders", {"URL", url_forms}, make_folders);
    command->add_flag("-p,--parents", invocation_.parents,
                      "Make the folders above too, and accept one that exists");
    command->add_option_function<std::string>(
        "-m,--mode", [this](const std::string& text) { invocation_.mode = parse_mode(text); },
        "Its mode, in octal (default: 777 less the umask)");
}

void CommandLine::add_tools() {
    CLI::App* command =
        add("bench", "Measure speed, on a scratch file", {"URL", "A folder", 1, 1}, benchmark);
    const auto add_size = [command](const char* name, uint64_t& size, const char* description,
                                    uint64_t most) {
        command->add_option(name, size, description)
            ->transform(CLI::AsSizeValue(false).description(""))
            ->check(CLI::Range(uint64_t{1}, most).description(""))
            ->type_name("SIZE");
    };
    command->add_flag("--read", invocation_.reads, "Measure reads only");
    command->add_flag("--write", invocation_.writes, "Measure writes only");
    command->add_flag("--random", invocation_.random, "Take blocks in random order");
    add_size("-b,--block-size", invocation_.block_size, "Bytes in each operation (default: 1M)",
             uint64_t{64} << 20);
    add_size("-s,--size", invocation_.file_size, "The scratch file's size (default: 256M)",
             uint64_t{1} << 50);
    command->add_option("-d,--depth", invocation_.depth, "Operations in flight (default: 8)")
        ->check(CLI::Range(1, 1024));
    command->add_option("-t,--seconds", invocation_.seconds, "How long each measurement lasts (default: 5)");
    add_json_to(command);

    doctor_ = add("doctor", "Check the way to a server, and say what to mend",
                  {"URL", "nfs://server/path, server:/path or a mount point", 1, 1},
                  [this](const Invocation& invocation) { is_healthy_ = diagnose(invocation); });
    add_json_to(doctor_);

    command = add("selftest", "Prove that files arrive whole, in a scratch folder", {"URL", "A folder", 1, 1},
                  [this](const Invocation& invocation) { is_healthy_ = test_self(invocation); });
    command->add_option("-t,--seconds", invocation_.load_seconds, "How long the load lasts (default: 45)");
    add_json_to(command);

    command = add("mounts", "List the mounts, with what each has negotiated",
                  {"DIR", "Only the mounts that hold these", 0}, list_mounts);
    command->remove_option(command->get_option("-o"));
    add_json_to(command);

    command = add("upgrade", "Hand a mount to the daemon that is now installed",
                  {"DIR", "The mounts that hold these"}, upgrade_mounts);
    command->remove_option(command->get_option("-o"));
    add_json_to(command);

    run_ =
        add("run", "Run a libnfs program over RDMA", {"PROGRAM", "The program and its arguments"}, nullptr);
    run_->positionals_at_end();
}

int CommandLine::run(std::span<char*> arguments) {
    try {
        app_.parse(prepare_arguments(arguments));
    } catch (const CLI::Success& done) {
        std::ostringstream text;
        app_.exit(done, text);
        print(text.str());
        flush_output();
        return 0;
    } catch (const CLI::ParseError& error) {
        const auto chosen = app_.get_subcommands();
        if (const auto rest = app_.remaining();
            chosen.empty() && !rest.empty() && !rest.front().starts_with('-'))
            throw UsageError("there is no command '" + unmarked(rest.front()) + "': see nfsrdma --help");
        throw UsageError(std::string(error.what()) + ": see nfsrdma " +
                         (chosen.empty() ? "" : chosen.front()->get_name() + " ") + "--help");
    }
    if (app_.get_subcommands().empty()) throw UsageError("a command is needed: see nfsrdma --help");
    for (std::string& operand : invocation_.operands) operand = unmarked(operand);
    if (run_->parsed()) run_program(invocation_);

    // A mount does not read the environment, so neither does its examination.
    if (!doctor_->parsed() || !names_mount(invocation_.operands.front()))
        invocation_.options = join_options(inherited_options(), invocation_.options);
    occupy_standard_streams();
    process_umask();
    watch_for_signals();
    action_(invocation_);
    flush_output();
    return complaints() == 0 && is_healthy_ ? 0 : exit_failure;
}

} // namespace
} // namespace nfsrdma::cli

int main(int argc, char** argv) {
    using namespace nfsrdma::cli;
    // Without it, libibverbs frees nothing of an adapter that has been removed.
    setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0); // NOLINT(concurrency-mt-unsafe): there is one thread
    int status = exit_failure;
    try {
        status = CommandLine().run(std::span(argv, static_cast<size_t>(argc)).subspan(argc > 0 ? 1 : 0));
    } catch (const OutputFailure& failure) {
        die_if_interrupted();
        (void)std::signal(SIGPIPE, SIG_DFL);
        if (failure.code().value() == EPIPE) (void)std::raise(SIGPIPE);
        complain(failure.what());
    } catch (const Refusal& refusal) {
        complain(refusal.what());
        status = static_cast<int>(refusal.status);
    } catch (const std::exception& error) {
        complain(error.what());
    }
    die_if_interrupted();
    return status;
}
