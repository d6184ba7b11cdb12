// upgrade: asks each mount's daemon to hand over to the program that is now installed.
#include <thread>

#include "cli/commands.hpp"
#include "cli/json.hpp"
#include "cli/mounted.hpp"
#include "cli/output.hpp"
#include "lib/base/daemon_link.hpp"

namespace nfsrdma::cli {
namespace {

using namespace std::chrono_literals;

// Longer than all the limits of the daemon and its supervisor together.
constexpr std::chrono::minutes patience_for_upgrade{4};

// It listens a moment after it has taken over.
void await_successor(const std::string& folder) {
    for (auto left = base::DaemonLink::patience + 0ms; left > 0ms; left -= 10ms) {
        if (base::DaemonLink(folder).silence() != base::DaemonLink::Silence::restarting) return;
        std::this_thread::sleep_for(10ms);
    }
}

void upgrade(const Mounted& mounted, bool as_json) {
    const std::string& point = mounted.info.point;
    std::optional<base::Fields> answer;
    pid_t former = 0;
    if (mounted.record) {
        base::DaemonLink link(mounted.record->folder);
        former = link.pid();
        if (link.ask(base::daemon_request::upgrade)) answer = link.receive(patience_for_upgrade);
    }
    if (!answer) {
        const Condition condition = condition_of(mounted);
        throw Failure(EIO, "upgrade", point,
                      condition.state == "ok"
                          ? "its daemon ended before it had answered, and has been replaced"
                          : condition.detail + "; " + condition.remedy);
    }
    if (answer->values.contains("error"))
        throw Failure(EIO, "upgrade", point, answer->first("error") + "; the old daemon carries on");
    await_successor(mounted.record->folder);

    const int64_t successor = base::DaemonLink(mounted.record->folder).pid();
    const std::string version = answer->first("version");
    if (as_json) {
        return print_json({{"mountpoint", point},
                           {"former_pid", int64_t{former}},
                           {"pid", successor},
                           {"version", version}});
    }
    print(fmt::format("{} is now served by daemon {}, of version {}\n", shown(point), successor,
                      shown(version)));
}

} // namespace

void upgrade_mounts(const Invocation& invocation) {
    for (const std::string& operand : invocation.operands)
        attempt([&] { upgrade(mount_holding(operand), invocation.json); });
}

} // namespace nfsrdma::cli
