#include "lib/config/option_rules.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "rpc/io/address.hpp"

namespace nfsrdma::option_rules {
namespace {

Error unknown(const Rules& rules, const std::string& name) {
    if (io::Address::parse(name))
        return text::invalid(fmt::format("unknown option '{}'; a list of addresses is joined by ~", name));
    if (name == "tls" || name == "mtls")
        return text::invalid(fmt::format("unknown option '{0}'; write xprtsec={0}", name));
    if (name.starts_with("krb5"))
        return text::invalid(
            fmt::format("unknown option '{0}'; write sec={0}, and join several by colons", name));
    constexpr size_t longest_compared = 64;
    const auto distance = [&](const auto& rule) {
        return text::edit_distance(name.substr(0, longest_compared), rule.first);
    };
    const auto nearest = std::ranges::min_element(rules, {}, distance);
    const bool is_close = distance(*nearest) <= std::max<size_t>(2, name.size() / 3);
    return text::invalid(
        fmt::format("unknown option '{}'; {}", name,
                    is_close ? "did you mean " + nearest->first + "?" : "see nfsrdma-options(5)"));
}

// Separates at commas and line ends, but not inside double quotes, as mount(8) does.
std::vector<std::string> split_list(std::string_view list) {
    std::vector<std::string> items(1);
    bool quoted = false;
    for (const char c : text::trim(list)) {
        quoted = quoted != (c == '"');
        if (!quoted && (c == ',' || c == '\n')) {
            items.emplace_back();
        } else {
            items.back() += c;
        }
    }
    return items;
}

bool has_among(const std::vector<std::string>& items, std::string_view name) {
    return std::ranges::any_of(
        items, [name](const auto& item) { return text::lowercase(text::trim(item)) == name; });
}

// Only for a value that has been refused.
bool hides_another_option(const Value& value) {
    return value && value->find_first_of(" ;") != std::string::npos;
}

} // namespace

Handler flag(std::function<void()> set) {
    return [set = std::move(set)](const Value& value) -> Result<void> {
        if (value) return text::invalid("it takes no value");
        set();
        return {};
    };
}

void add_switch(Rules& rules, const std::string& name, const std::function<void(bool)>& set) {
    for (const bool positive : {true, false}) {
        rules.emplace_back(positive ? name : "no" + name, [=](const Value& value) -> Result<void> {
            const std::string word = text::lowercase(value.value_or("1"));
            const bool yes = word == "1" || word == "true" || word == "yes" || word == "on";
            if (!yes && word != "0" && word != "false" && word != "no" && word != "off")
                return text::invalid("it takes no value");
            set(yes == positive);
            return {};
        });
    }
}

void add_switch(Rules& rules, const std::string& name, bool& field) {
    add_switch(rules, name, [&field](bool on) { field = on; });
}

Handler parsed(Parser parse, uint64_t least, uint64_t most, std::function<void(uint64_t)> set) {
    return [=, set = std::move(set)](const Value& value) -> Result<void> {
        TRY_ASSIGN(const uint64_t number, parse(value.value_or(""), least, most));
        set(number);
        return {};
    };
}

Handler any_text(std::string& field, const char* advice) {
    return [&field, advice](const Value& value) -> Result<void> {
        field = value.value_or("");
        if (field.empty()) return text::invalid(advice);
        return {};
    };
}

Handler file_name(std::string& field) {
    return [&field](const Value& value) -> Result<void> {
        std::error_code failure;
        field = std::filesystem::absolute(value.value_or(""), failure);
        if (failure) return text::invalid("name a file");
        return {};
    };
}

Handler choice(std::vector<std::pair<std::string, std::function<void()>>> words, std::string advice) {
    if (advice.empty()) {
        for (const auto& [word, set] : words) advice += (advice.empty() ? "use " : " or ") + word;
    }
    return [words = std::move(words), advice](const Value& value) -> Result<void> {
        const std::string typed = text::lowercase(value.value_or(""));
        for (const auto& [word, set] : words) {
            if (word != typed) continue;
            set();
            return {};
        }
        return text::invalid(advice);
    };
}

bool has_item(std::string_view list, std::string_view name) {
    return has_among(split_list(list), name);
}

Result<void> apply(const Rules& rules, std::vector<std::string> items, std::string_view list, bool sloppy,
                   std::vector<std::string>& warnings) {
    if (std::ranges::count(list, '"') % 2 != 0)
        return text::invalid(fmt::format("bad options '{}': a double quote is not closed", list));
    std::ranges::move(split_list(list), std::back_inserter(items));
    sloppy = sloppy || has_among(items, "sloppy");
    for (const std::string& untrimmed : items) {
        const std::string_view item = text::trim(untrimmed);
        const size_t equals = item.find('=');
        const std::string name = text::lowercase(text::trim(item.substr(0, equals)));
        if (item.empty() || name.starts_with("x-")) continue;
        const auto rule = std::ranges::find(rules, name, &Rules::value_type::first);
        if (rule == rules.end()) {
            if (!sloppy) return unknown(rules, name);
            warnings.push_back("ignoring " + unknown(rules, name).message());
            continue;
        }
        const Value value =
            equals == std::string_view::npos ? Value() : Value(text::trim(item.substr(equals + 1)));
        const Result<void> applied = rule->second(value);
        if (applied) continue;
        const Error error = applied.error().prefixed(fmt::format("bad option '{}'", item));
        return hides_another_option(value) ? error.with_remedy("options go between commas") : error;
    }
    return {};
}

} // namespace nfsrdma::option_rules
