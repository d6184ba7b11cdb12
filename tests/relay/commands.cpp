#include "tests/relay/commands.hpp"

#include <charconv>
#include <sstream>

namespace nfsrdma::relay {
namespace {

struct Command {
    std::string verb;
    std::string address;
    std::string procedure;
    std::optional<uint32_t> count;
    uint32_t skip = 0;
    uint32_t value = 0;
};

Error misuse(const std::string& what) {
    return {Layer::usage, EINVAL, what};
}

Result<uint32_t> parse_number(const std::string& text) {
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size()) return misuse("not a number");
    return number;
}

Result<Command> parse(const std::string& line) {
    std::istringstream words(line);
    Command command;
    words >> command.verb;
    for (std::string word; words >> word;) {
        const std::string value = word.substr(word.find('=') + 1);
        if (word.starts_with("address=")) {
            command.address = value;
        } else if (word.starts_with("procedure=")) {
            command.procedure = value;
        } else if (word.starts_with("count=")) {
            TRY_ASSIGN(command.count, parse_number(value));
        } else if (word.starts_with("skip=")) {
            TRY_ASSIGN(command.skip, parse_number(value));
        } else if (word.starts_with("value=")) {
            TRY_ASSIGN(command.value, parse_number(value));
        } else {
            return misuse("an unknown setting");
        }
    }
    if (command.count == 0U) return misuse("a count of 0");
    return command;
}

Result<void> apply(const Command& command, Listener& listener) {
    const std::string& verb = command.verb;
    if (verb == "accept") return listener.listen();
    if (verb == "refuse") {
        listener.refuse();
    } else if (verb == "silence" || verb == "resume") {
        listener.set_silent(verb == "silence");
    } else if (verb == "disconnect") {
        for (Connection& connection : listener.connections()) connection.disconnect();
    } else if (verb == "release") {
        for (Connection& connection : listener.connections()) connection.release_held();
    } else if (verb == "call_back") {
        for (Connection& connection : listener.connections()) {
            for (uint32_t sent = 0; sent < command.count.value_or(1); ++sent) connection.call_back();
        }
    } else {
        return misuse("an unknown command");
    }
    return {};
}

} // namespace

Result<std::string> obey(const std::string& line, Shared& shared, std::list<Listener>& listeners) {
    TRY_ASSIGN(const Command command, parse(line));
    const auto is_meant = [&](const Listener& listener) {
        return command.address.empty() || command.address == listener.host();
    };
    if (std::ranges::none_of(listeners, is_meant)) return misuse("not an address of the relay");

    std::string answer = "{}";
    if (const std::optional<Fault> fault = fault_named(command.verb)) {
        shared.script.add({*fault, command.value, command.address, command.procedure,
                           command.count ? *command.count : UINT64_MAX, command.skip});
    } else if (command.verb == "clear") {
        shared.script.clear();
    } else if (command.verb == "no_private_data") {
        shared.sends_private_data = false;
    } else if (command.verb == "new_verifier") {
        ++shared.verifier_salt;
    } else if (command.verb == "statistics" || command.verb == "reset") {
        answer = shared.statistics.to_json();
        if (command.verb == "reset") shared.statistics.reset();
    } else {
        for (Listener& listener : listeners) {
            if (is_meant(listener)) TRY(apply(command, listener));
        }
    }
    return answer;
}

} // namespace nfsrdma::relay
