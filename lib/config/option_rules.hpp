// The kinds of rule by which an option is read, and how a list of options meets its rules.
#pragma once

#include <functional>
#include <optional>

#include "lib/config/text.hpp"

namespace nfsrdma::option_rules {

using Value = std::optional<std::string>; // what follows the =, if there is one
using Handler = std::function<Result<void>(const Value&)>;
using Rules = std::vector<std::pair<std::string, Handler>>;
using Parser = Result<uint64_t> (*)(std::string_view text, uint64_t least, uint64_t most);

Handler flag(std::function<void()> set);
Handler parsed(Parser parse, uint64_t least, uint64_t most, std::function<void(uint64_t)> set);
Handler any_text(std::string& field, const char* advice);
// Made absolute, since a program may change its directory before the file is read.
Handler file_name(std::string& field);
// With no `advice`, an error lists the words.
Handler choice(std::vector<std::pair<std::string, std::function<void()>>> words, std::string advice = "");

template <class Field>
Handler number(Field& field, uint64_t least, uint64_t most) {
    return parsed(text::parse_number, least, most,
                  [&field](uint64_t value) { field = static_cast<Field>(value); });
}

// NAME and noNAME. URLs have the habit NAME=0, so that works too.
void add_switch(Rules& rules, const std::string& name, const std::function<void(bool)>& set);
void add_switch(Rules& rules, const std::string& name, bool& field);

bool has_item(std::string_view list, std::string_view name);

// Applies `items` and then those of `list`. With `sloppy`, or an item that says so, an unknown name is a
// warning.
Result<void> apply(const Rules& rules, std::vector<std::string> items, std::string_view list, bool sloppy,
                   std::vector<std::string>& warnings);

} // namespace nfsrdma::option_rules
