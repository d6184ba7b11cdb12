#include "cli/arguments.hpp"

#include <algorithm>

#include "cli/output.hpp"
#include "cli/predicates.hpp"

namespace nfsrdma::cli {
namespace {

// CLI11 gives "[a,b]", "++" and the like meanings of its own. No real argument can start with this.
constexpr char verbatim_mark = '\0';

// A pattern or a bound may start with a dash or a bracket.
bool takes_any_value(std::string_view flag) {
    for (const std::string_view name : {"--exclude", "--include", "--exclude-from", "--include-from"}) {
        if (flag == name) return true;
    }
    return flag.starts_with("--") &&
           std::ranges::count(predicate_names, flag.substr(2), &PredicateName::name) > 0;
}

std::string_view command_among(std::span<char*> arguments) {
    for (size_t index = 0; index < arguments.size(); ++index) {
        const std::string_view argument = arguments[index];
        if (!argument.starts_with('-')) return argument;
        if (argument == "-o" || argument == "--options") ++index;
    }
    return {};
}

// find(1) writes its long flags with one dash.
std::string with_two_dashes(const std::string& argument, std::string_view next) {
    if (argument == "-or" || (argument == "-o" && next.starts_with('-')))
        throw UsageError("find has no operators such as '" + argument + "': a file must pass every test");
    const bool is_word = argument.size() > 3 && argument[0] == '-' && argument[1] != '-' &&
                         argument[1] != 'o' && argument[1] != 'j';
    return is_word ? "-" + argument : argument;
}

} // namespace

std::vector<std::string> prepare_arguments(std::span<char*> arguments) {
    const std::string_view command = command_among(arguments);
    std::vector<std::string> words;
    bool options_have_ended = false;
    for (size_t index = 0; index < arguments.size(); ++index) {
        std::string argument = arguments[index];
        const bool is_value = command != "run" && !words.empty() && takes_any_value(words.back());
        if (options_have_ended || is_value || argument.find_first_of("[{+%") == 0) {
            words.push_back(verbatim_mark + argument);
        } else if (argument == "--") {
            options_have_ended = true;
            // There it may be the program's own.
            if (command == "run") words.push_back(argument);
        } else {
            if (command == "find")
                argument =
                    with_two_dashes(argument, index + 1 < arguments.size() ? arguments[index + 1] : "");
            const size_t equals = argument.find('=');
            if (command != "run" && equals != std::string::npos &&
                takes_any_value(argument.substr(0, equals)))
                argument.insert(equals + 1, 1, verbatim_mark);
            words.push_back(argument);
        }
    }
    std::ranges::reverse(words);
    return words;
}

std::string unmarked(std::string argument) {
    std::erase(argument, verbatim_mark);
    return argument;
}

void check_seconds(double seconds) {
    if (!(seconds > 0 && seconds <= 24 * 3600))
        throw UsageError("--seconds must be above 0, and at most a day");
}

} // namespace nfsrdma::cli
