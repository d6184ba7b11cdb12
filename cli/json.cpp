#include "cli/json.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <utf8.h>

#include <span>

#include "cli/output.hpp"

namespace nfsrdma::cli {

void print_json(const Record& record) {
    const auto in_hex = [](const std::string& text) {
        return fmt::format("{:02x}", fmt::join(std::as_bytes(std::span(text)), ""));
    };
    nlohmann::ordered_json object;
    for (const auto& [name, value] : record) {
        nlohmann::ordered_json& member = object[name];
        std::visit([&member](const auto& held) { member = held; }, value);
        if (const auto* text = std::get_if<std::string>(&value); text != nullptr && !utf8::is_valid(*text))
            object[name + "_hex"] = in_hex(*text);
        const auto* list = std::get_if<std::vector<std::string>>(&value);
        if (list == nullptr || std::ranges::all_of(*list, [](auto& item) { return utf8::is_valid(item); }))
            continue;
        for (const std::string& item : *list) object[name + "_hex"].push_back(in_hex(item));
    }
    print(object.dump(-1, ' ', true, nlohmann::ordered_json::error_handler_t::replace) + "\n");
}

} // namespace nfsrdma::cli
