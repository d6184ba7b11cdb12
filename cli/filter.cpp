#include "cli/filter.hpp"

#include <algorithm>
#include <fstream>

#include "cli/output.hpp"

namespace nfsrdma::cli {
namespace {

std::string literal(char letter) {
    const bool is_special = std::string_view(R"(.[\()*+?{|^$)").find(letter) != std::string_view::npos;
    return is_special ? std::string{'\\', letter} : std::string{letter};
}

// Takes one from the front of `rest`, which follows its opening bracket. It never matches a slash.
std::string take_class(std::string_view& rest, const std::string& pattern) {
    const bool is_negated = rest.starts_with('!') || rest.starts_with('^');
    rest.remove_prefix(is_negated ? 1 : 0);
    size_t end = 0;
    while (end < rest.size() && (end == 0 || rest[end] != ']')) {
        const size_t name_end =
            rest.substr(end).starts_with("[:") ? rest.find(":]", end) : std::string_view::npos;
        end = name_end != std::string_view::npos ? name_end + 2 : end + 1;
    }
    if (end == rest.size()) throw UsageError("the pattern '" + pattern + "' lacks a ]");
    std::string members(rest.substr(0, end));
    rest.remove_prefix(end + 1);
    if (is_negated) members.insert(members.size() - (members.ends_with('-') ? 1 : 0), "/");
    return (is_negated ? "[^" : "[") + members + "]";
}

std::string expression_of(const std::string& pattern) {
    std::string_view rest = pattern;
    std::string start = "/";
    if (rest.starts_with('/')) {
        start = "^/";
        rest.remove_prefix(1);
    } else if (rest.starts_with("**")) {
        start.clear();
    }
    std::string end = "/?$";
    if (rest.ends_with("/***")) {
        end = "/";
        rest.remove_suffix(4);
    } else if (rest.ends_with('/')) {
        end = "/$";
        rest.remove_suffix(1);
    }

    // Only beside a wildcard is a backslash an escape.
    const bool has_wildcard = pattern.find_first_of("*?[") != std::string::npos;
    std::string middle;
    while (!rest.empty()) {
        const char next = rest.front();
        const size_t length = next == '*' ? std::min(rest.find_first_not_of('*'), rest.size()) : 1;
        rest.remove_prefix(length);
        if (next == '*') {
            // What follows a folder's own slash is no name in it.
            const bool needs_name = rest.empty() && (middle.empty() || middle.ends_with('/'));
            middle += std::string(needs_name ? "[^/]" : "") + (length > 1 ? ".*" : "[^/]*");
        } else if (next == '?') {
            middle += "[^/]";
        } else if (next == '[') {
            middle += take_class(rest, pattern);
        } else if (next == '\\' && has_wildcard && !rest.empty()) {
            middle += literal(rest.front());
            rest.remove_prefix(1);
        } else {
            middle += literal(next);
        }
    }
    return start + middle + end;
}

} // namespace

Filter::Filter(const std::vector<FilterRule>& rules) {
    for (const FilterRule& rule : rules)
        rule.is_file ? add_file(rule.text, rule.includes) : add(rule.text, rule.includes);
}

void Filter::add(std::string pattern, bool includes) {
    if (pattern == "!") return rules_.clear();
    if (pattern.starts_with("+ ") || pattern.starts_with("- ")) {
        includes = pattern.front() == '+';
        pattern.erase(0, 2);
    }
    if (pattern.empty()) return;
    auto compiled = std::make_unique<regex_t>();
    if (regcomp(compiled.get(), expression_of(pattern).c_str(), REG_EXTENDED | REG_NOSUB) != 0)
        throw UsageError("the pattern '" + pattern + "' has a bad class of characters");
    rules_.push_back({{compiled.release(),
                       [](regex_t* expression) {
                           regfree(expression);
                           delete expression;
                       }},
                      includes});
}

void Filter::add_file(const std::string& path, bool includes) {
    std::ifstream file(path == "-" ? "/dev/stdin" : path);
    for (std::string line; std::getline(file, line);) {
        if (line.ends_with('\r')) line.pop_back();
        if (!line.starts_with('#') && !line.starts_with(';')) add(line, includes);
    }
    if (!file.eof()) throw UsageError(Failure(errno, "read", path).what());
}

bool Filter::excludes(const std::string& path, bool is_folder) const {
    const std::string subject = is_folder ? path + "/" : path;
    const auto first = std::ranges::find_if(rules_, [&](const Rule& rule) {
        return regexec(rule.expression.get(), subject.c_str(), 0, nullptr, 0) == 0;
    });
    return first != rules_.end() && !first->includes;
}

} // namespace nfsrdma::cli
