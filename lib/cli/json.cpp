#include "lib/cli/json.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "lib/cli/output.hpp"

namespace nfsrdma::cli {
namespace {

std::string in_hex(const std::string& text) {
    std::string hex;
    for (const char byte : text) hex += fmt::format("{:02x}", static_cast<uint8_t>(byte));
    return hex;
}

} // namespace

void print_json(const Record& record) {
    nlohmann::ordered_json object;
    for (const auto& [name, value] : record) {
        nlohmann::ordered_json& member = object[name];
        std::visit([&member](const auto& held) { member = held; }, value);
        if (const auto* text = std::get_if<std::string>(&value); text != nullptr && !is_utf8(*text))
            object[name + "_hex"] = in_hex(*text);
        const auto* list = std::get_if<std::vector<std::string>>(&value);
        if (list == nullptr || std::ranges::all_of(*list, is_utf8)) continue;
        for (const std::string& item : *list) object[name + "_hex"].push_back(in_hex(item));
    }
    print(object.dump(-1, ' ', true, nlohmann::ordered_json::error_handler_t::replace) + "\n");
}

} // namespace nfsrdma::cli
