// df and exports: show what a server offers.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cli/commands.hpp"
#include "cli/json.hpp"
#include "cli/servers.hpp"

namespace nfsrdma::cli {
namespace {

Row space_row(const std::string& name, const Space& space, bool human_readable) {
    const auto amount = [&](uint64_t bytes) {
        return human_readable ? brief_bytes(static_cast<double>(bytes)) : std::to_string(bytes / 1024);
    };
    const uint64_t used = space.total_bytes - std::min(space.total_bytes, space.free_bytes);
    const double usable = static_cast<double>(used) + static_cast<double>(space.available_bytes);
    const std::string share =
        usable > 0 ? fmt::format("{:.0f}%", std::ceil(100 * static_cast<double>(used) / usable)) : "-";
    return {amount(space.total_bytes), amount(used), amount(space.available_bytes), share, shown(name)};
}

} // namespace

void show_space(const Invocation& invocation) {
    Servers servers(invocation.options);
    std::vector<Row> rows{
        {invocation.human_readable ? "Size" : "1K-blocks", "Used", "Available", "Use%", "Path"}};
    for (const std::string& operand : invocation.operands) {
        attempt([&] {
            const Found found = servers.require(servers.parse(operand), Follow::yes);
            const Space space = found.remote->space(found.path);
            if (!invocation.json)
                return rows.push_back(space_row(found.place().describe(), space, invocation.human_readable));
            print_json({{"path", found.path_on_server()},
                        {"total_bytes", space.total_bytes},
                        {"free_bytes", space.free_bytes},
                        {"available_bytes", space.available_bytes},
                        {"total_files", space.total_files},
                        {"free_files", space.free_files},
                        {"available_files", space.available_files}});
        });
    }
    if (rows.size() > 1) print_table(rows, "rrrr");
}

void list_exports(const Invocation& invocation) {
    std::vector<Export> exports =
        Remote(with_path(invocation.operands.front()), invocation.options).exports();
    std::ranges::sort(exports, {}, &Export::path);
    std::vector<Row> rows;
    for (const Export& each : exports) {
        if (invocation.json) {
            print_json({{"path", each.path}, {"clients", each.clients}});
        } else {
            const std::string clients = fmt::format("{}", fmt::join(each.clients, ","));
            rows.push_back({shown(each.path), clients.empty() ? "*" : shown(clients)});
        }
    }
    print_table(rows, "l");
}

} // namespace nfsrdma::cli
