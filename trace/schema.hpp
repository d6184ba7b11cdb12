// Turns a ring's own description of its events, and its raw records, into named fields.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "trace/layout.hpp"

namespace nfsrdma::trace {

// The number of the record that a reader puts in place of those it missed.
inline constexpr uint16_t lost_event = UINT16_MAX;
Record lost_records(uint64_t count, uint64_t time_ns);

// The text that begins at that word.
std::string_view text_from(const Record& record, size_t word);

struct Field {
    std::string name;
    uint64_t number = 0;
    std::string text;     // as printed
    bool is_text = false; // text, or a value that has a name: `number` is not what a script wants
};

struct DecodedEvent {
    std::string name;
    uint64_t time_ns = 0;
    uint16_t path = 0;
    uint32_t task = 0;
    uint32_t xid = 0;
    std::vector<Field> fields;
    std::string text; // the fields in the event's format

    // Throws std::runtime_error if there is none, since the schema is the target's own.
    const Field& operator[](std::string_view field) const;
};

class Schema {
public:
    // Throws std::runtime_error for a description that no client would write.
    explicit Schema(std::string_view description);

    const std::string& description() const { return description_; }
    size_t size() const { return events_.size(); }
    const std::string& name(size_t event) const { return events_[event].name; }
    std::vector<std::string> fields(size_t event) const;
    DecodedEvent decode(const Record& record) const;

    // For readers that cannot afford to decode. They throw std::runtime_error if there is no such name.
    size_t number_of(std::string_view event) const;
    // The index in Record::words of a number field.
    size_t word_of(std::string_view event, std::string_view field) const;
    // That at which the text fields begin.
    size_t first_text_word(std::string_view event) const;

private:
    struct Piece {
        std::string literal;
        std::string field; // follows the literal; empty at the end of a format
        std::string style;
    };
    struct Format {
        std::string name;
        std::vector<Piece> pieces;
    };

    static Format parse_line(std::string_view line);

    std::string description_;
    std::vector<Format> events_;
};

} // namespace nfsrdma::trace
