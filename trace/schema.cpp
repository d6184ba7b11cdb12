#include "trace/schema.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace nfsrdma::trace {
namespace {

// Removes and returns what precedes the first `separator`, or everything if there is none.
std::string_view take_until(std::string_view& text, char separator) {
    const std::string_view head = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), head.size() + 1));
    return head;
}

std::string value_name(std::string_view names, uint64_t value) {
    for (uint64_t index = 0; !names.empty(); ++index) {
        const std::string_view name = take_until(names, '|');
        if (index == value) return std::string(name);
    }
    return std::to_string(value);
}

std::runtime_error lacks_field(std::string_view event, std::string_view field) {
    return std::runtime_error(fmt::format("the target's {} has no field {}", event, field));
}

Field number_field(const std::string& name, const std::string& style, uint64_t value) {
    if (style.empty()) return {name, value, std::to_string(value), false};
    if (style == "x") return {name, value, fmt::format("{:#010x}", value), false};
    if (style != "errno") return {name, value, value_name(style, value), true};
    const char* error = value == 0 ? "OK" : strerrorname_np(static_cast<int>(value));
    return {name, value, error != nullptr ? error : std::to_string(value), true};
}

} // namespace

const Field& DecodedEvent::operator[](std::string_view field) const {
    const auto found = std::ranges::find(fields, field, &Field::name);
    if (found == fields.end()) throw lacks_field(name, field);
    return *found;
}

Record lost_records(uint64_t count, uint64_t time_ns) {
    return {.time_ns = time_ns, .event = lost_event, .words = {count}};
}

std::string_view text_from(const Record& record, size_t word) {
    std::string_view texts(reinterpret_cast<const char*>(record.words.data()), sizeof record.words);
    texts.remove_prefix(std::min(texts.size(), word * sizeof(uint64_t)));
    return take_until(texts, '\0');
}

Schema::Schema(std::string_view description) : description_(description) {
    while (!description.empty()) events_.push_back(parse_line(take_until(description, '\n')));
    if (events_.empty() || events_.size() > max_events) throw std::runtime_error("its schema is corrupt");
}

Schema::Format Schema::parse_line(std::string_view line) {
    Format format{std::string(take_until(line, '\t')), {}};
    while (!line.empty()) {
        const std::string_view literal = take_until(line, '{');
        std::string_view style = take_until(line, '}');
        const std::string_view field = take_until(style, ':');
        format.pieces.push_back({std::string(literal), std::string(field), std::string(style)});
    }
    if (format.pieces.size() > std::tuple_size_v<decltype(Record::words)>) {
        throw std::runtime_error("its schema is corrupt");
    }
    return format;
}

std::vector<std::string> Schema::fields(size_t event) const {
    std::vector<std::string> names;
    for (const Piece& piece : events_[event].pieces) {
        if (!piece.field.empty()) names.push_back(piece.field);
    }
    return names;
}

size_t Schema::number_of(std::string_view event) const {
    const auto found = std::ranges::find(events_, event, &Format::name);
    if (found == events_.end()) throw std::runtime_error(fmt::format("the target has no event {}", event));
    return static_cast<size_t>(found - events_.begin());
}

size_t Schema::word_of(std::string_view event, std::string_view field) const {
    size_t word = 0;
    for (const Piece& piece : events_[number_of(event)].pieces) {
        if (piece.field.empty() || piece.style == "s") continue;
        if (piece.field == field) return word;
        ++word;
    }
    throw lacks_field(event, field);
}

size_t Schema::first_text_word(std::string_view event) const {
    return static_cast<size_t>(
        std::ranges::count_if(events_[number_of(event)].pieces,
                              [](const Piece& piece) { return !piece.field.empty() && piece.style != "s"; }));
}

DecodedEvent Schema::decode(const Record& record) const {
    if (record.event == lost_event) {
        const std::string count = std::to_string(record.words[0]);
        return {"lost",
                record.time_ns,
                0,
                0,
                0,
                {{"count", record.words[0], count, false}},
                count + " records were overwritten"};
    }
    DecodedEvent event{"unknown", record.time_ns, record.path, record.task, record.xid, {}, {}};
    if (record.event >= events_.size()) return event;
    const Format& format = events_[record.event];
    event.name = format.name;

    size_t next_word = 0;
    std::string_view texts(reinterpret_cast<const char*>(record.words.data()), sizeof record.words);
    for (const Piece& piece : format.pieces) {
        event.text += piece.literal;
        if (piece.field.empty()) continue;
        if (piece.style == "s") {
            event.fields.push_back({piece.field, 0, std::string(take_until(texts, '\0')), true});
        } else {
            event.fields.push_back(number_field(piece.field, piece.style, record.words.at(next_word++)));
            texts.remove_prefix(std::min(texts.size(), sizeof(uint64_t)));
        }
        event.text += event.fields.back().text;
    }
    return event;
}

} // namespace nfsrdma::trace
