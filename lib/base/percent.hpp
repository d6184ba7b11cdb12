// The percent-encoding of URLs (RFC 3986, section 2.1).
#pragma once

#include <charconv>
#include <string>

namespace nfsrdma::base {

struct PercentDecoded {
    std::string text;
    bool has_stray_percent = false; // in %00, or without two digits; it stays in the text
};

inline PercentDecoded percent_decode(std::string_view text) {
    PercentDecoded decoded;
    for (size_t i = 0; i < text.size(); ++i) {
        const std::string_view digits = text.substr(i + 1, 2);
        unsigned char byte = 0;
        const bool is_escape = text[i] == '%' && digits.size() == 2 &&
                               std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end() &&
                               byte != 0;
        decoded.has_stray_percent |= text[i] == '%' && !is_escape;
        decoded.text += is_escape ? static_cast<char>(byte) : text[i];
        if (is_escape) i += 2;
    }
    return decoded;
}

} // namespace nfsrdma::base
