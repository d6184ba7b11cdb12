// nfsrdma's command line.
#include <CLI/CLI.hpp>
#include <fcntl.h>
#include <unistd.h>

#include <charconv>
#include <csignal>

#include "cli/commands.hpp"
#include "cli/interruption.hpp"
#include "cli/mounted.hpp"
#include "cli/options.hpp"
#include "cli/output.hpp"
#include "cli/tree.hpp"

namespace nfsrdma::cli {
namespace {

constexpr int exit_failure = static_cast<int>(Exit::failure);
// CLI11 gives "[a,b]", "++" and the like meanings of its own. No real argument can start with this.
constexpr char verbatim_mark = '\0';

// In the reverse order that CLI11 wants.
std::vector<std::string> mark_operands(std::span<char*> arguments) {
    std::vector<std::string> marked;
    bool options_have_ended = false;
    for (const std::string argument : arguments) {
        if (!options_have_ended && argument == "--") {
            options_have_ended = true;
            // There it may be the program's own.
            if (std::ranges::count(marked, "run") > 0) marked.push_back(argument);
            continue;
        }
        const bool is_special = argument.find_first_of("[{+%") == 0;
        marked.push_back(options_have_ended || is_special ? verbatim_mark + argument : argument);
    }
    std::ranges::reverse(marked);
    return marked;
}

std::string unmarked(std::string argument) {
    std::erase(argument, verbatim_mark);
    return argument;
}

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

void CommandLine::add_writers() {
    CLI::App* command = add("cp", "Copy files to, from or between servers",
                            {"FILES", "Sources, then the target: URLs or local paths"}, copy_files);
    command->add_flag("-r,-R,--recursive", invocation_.recursive, "Copy folders, and links as links");
    command->add_flag("-p,--preserve", invocation_.preserve, "Keep modes, owners and times");
    command->add_flag("-f,--force", invocation_.force, "Replace a file that may not be written");
    command->add_flag("-T,--no-target-directory", invocation_.target_is_name,
                      "Copy onto the target, not into it");
    command->add_flag("-q,--quiet", invocation_.quiet, "Show no progress bar");
    add_jobs_to(command);
    add_json_to(command);

    command = add("rm", "Remove files", {"URL", url_forms}, remove_files);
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

    run_ =
        add("run", "Run a libnfs program over RDMA", {"PROGRAM", "The program and its arguments"}, nullptr);
    run_->positionals_at_end();
}

int CommandLine::run(std::span<char*> arguments) {
    try {
        app_.parse(mark_operands(arguments));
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
    } catch (const BrokenPipe&) {
        die_if_interrupted();
        (void)std::signal(SIGPIPE, SIG_DFL);
        (void)std::raise(SIGPIPE);
    } catch (const Refusal& refusal) {
        complain(refusal.what());
        status = static_cast<int>(refusal.status);
    } catch (const std::exception& error) {
        complain(error.what());
    }
    die_if_interrupted();
    return status;
}
