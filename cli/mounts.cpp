// mounts: lists this host's mounts, each with what was negotiated and how it is doing.
#include <fmt/format.h>

#include <future>

#include "cli/commands.hpp"
#include "cli/json.hpp"
#include "cli/mounted.hpp"
#include "cli/output.hpp"

namespace nfsrdma::cli {
namespace {

// As in /proc/mounts, but without what is FUSE's own.
std::vector<std::string> flags_of(const Mounted& mounted, const std::vector<std::string>& settings) {
    std::vector<std::string> flags{mounted.info.has("ro") || base::option_in(settings, "ro") ? "ro" : "rw"};
    for (const auto* list : {&mounted.info.own_options, &mounted.info.shared_options}) {
        std::ranges::copy_if(*list, std::back_inserter(flags), [](const std::string& option) {
            return option != "ro" && option != "rw" && option != "allow_other" &&
                   option.find('=') == std::string::npos;
        });
    }
    return flags;
}

void add_settings(Record& record, const std::vector<std::string>& settings) {
    const auto text_of = [&settings](const char* name) {
        return base::option_in(settings, name).value_or("");
    };
    for (const char* name : {"vers", "proto", "provider", "sec", "lookupcache", "local_lock"})
        record.emplace_back(name, text_of(name));
    for (const char* name : {"hard", "soft", "softerr"}) {
        if (base::option_in(settings, name)) record.emplace_back("recovery", name);
    }
    for (const char* name : {"port", "nconnect", "threads", "rsize", "wsize", "timeo", "retrans", "acregmin",
                             "acregmax", "acdirmin", "acdirmax"}) {
        const std::string digits = text_of(name);
        uint64_t number = 0;
        std::from_chars(digits.data(), digits.data() + digits.size(), number);
        record.emplace_back(name, number);
    }
    record.emplace_back("options", settings);
}

void show(const Mounted& mounted, const Condition& condition, bool as_json) {
    std::vector<std::string> settings = base::split_options(mounted.record ? mounted.record->agreed : "");
    const std::vector<std::string> flags = flags_of(mounted, settings);
    std::erase(settings, "ro");
    if (as_json) {
        Record record{{"mountpoint", mounted.info.point}, {"source", mounted.source()},
                      {"state", condition.state},         {"detail", condition.detail},
                      {"pid", int64_t{condition.daemon}}, {"flags", flags},
                      {"paths", condition.paths}};
        if (mounted.record) {
            record.emplace_back("addresses", mounted.record->addresses);
            add_settings(record, settings);
        }
        return print_json(record);
    }
    const auto line = [](const char* label, const std::string& text) {
        print(fmt::format(" {:<8} {}\n", label, shown(text)));
    };
    print(fmt::format("{} from {}\n", shown(mounted.info.point), shown(mounted.source())));
    line("State:", fmt::format("{}: {}", condition.state, condition.detail));
    if (condition.daemon != 0) line("Daemon:", std::to_string(condition.daemon));
    line("Flags:", fmt::format("{}", fmt::join(flags, ",")));
    if (mounted.record) {
        line("Options:", fmt::format("{}", fmt::join(settings, ",")));
        line("Server:", fmt::format("{}", fmt::join(mounted.record->addresses, " ")));
    }
    for (const std::string& path : condition.paths) line("Path:", path);
    print("\n");
}

} // namespace

void list_mounts(const Invocation& invocation) {
    std::vector<Mounted> mounts = invocation.operands.empty() ? all_mounted() : std::vector<Mounted>();
    for (const std::string& operand : invocation.operands)
        attempt([&] { mounts.push_back(mount_holding(operand)); });

    // Side by side, so that silent ones cost one wait between them. Bind mounts share a daemon.
    constexpr size_t most_at_once = 128;
    std::map<dev_t, std::shared_future<Condition>> conditions;
    for (size_t asked = 0, told = 0; told < mounts.size(); ++told) {
        for (; asked < std::min(mounts.size(), told + most_at_once); ++asked) {
            auto& condition = conditions[mounts[asked].info.device];
            if (!condition.valid()) condition = std::async(std::launch::async, condition_of, mounts[asked]);
        }
        show(mounts[told], conditions[mounts[told].info.device].get(), invocation.json);
    }
}

} // namespace nfsrdma::cli
