#include "fuse/user_tickets.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <fstream>
#include <future>

#include "fuse/ticket_helper.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr size_t many_users = 4096;
constexpr std::chrono::seconds patience_with_environment{1};

// A set-uid program's environment is its invoker's, and is shown as root's.
std::string read_cache_name(const Sender& sender) {
    constexpr std::string_view prefix = "KRB5CCNAME=";
    const std::string path = fmt::format("/proc/{}/environ", sender.thread);
    struct stat status{};
    if (stat(path.c_str(), &status) != 0 || status.st_uid != sender.uid) return "";
    std::ifstream variables(path);
    for (std::string each; std::getline(variables, each, '\0');) {
        if (each.starts_with(prefix)) return each.substr(prefix.size(), PATH_MAX);
    }
    return "";
}

// Reading takes the lock on the caller's memory, which it may hold while it waits for this very ticket.
std::string cache_named_by(const Sender& sender) {
    if (sender.is_anonymous()) return "";
    const auto reading =
        std::make_shared<std::packaged_task<std::string()>>([sender] { return read_cache_name(sender); });
    std::future<std::string> name = reading->get_future();
    auto thread = io::start_thread("nfsrdma-helper", [reading] { (*reading)(); });
    if (!thread) return "";
    thread->detach();
    return name.wait_for(patience_with_environment) == std::future_status::ready ? name.get() : "";
}

} // namespace

void forbid_core_files() {
    prctl(PR_SET_DUMPABLE, 0);
}

UserTickets::UserTickets(bool serves_all_users) : serves_all_users_(serves_all_users) {}

void UserTickets::note_sender(const Sender& sender) {
    const std::lock_guard lock(mutex_);
    if (known_.size() >= many_users && !known_.contains(sender.uid)) known_.erase(known_.begin());
    known_[sender.uid].latest = sender;
}

std::string UserTickets::cache_of(uint32_t uid) {
    const std::lock_guard lock(mutex_);
    const auto found = known_.find(uid);
    return found != known_.end() ? found->second.cache : "";
}

void UserTickets::inherit_cache(uint32_t uid, const std::string& cache) {
    const std::lock_guard lock(mutex_);
    if (!cache.empty()) known_[uid].cache = cache;
}

UserTickets::Whereabouts UserTickets::whereabouts_of(uint32_t uid) {
    std::unique_lock lock(mutex_);
    const Sender latest = known_[uid].latest;
    lock.unlock();
    const std::string named = cache_named_by(latest);
    lock.lock();
    if (!named.empty()) known_[uid].cache = named;
    return known_[uid];
}

Result<gss::Ticket> UserTickets::fetch(const rpc::Identity& user, const gss::Settings& settings,
                                       const std::string& host) {
    if (user.uid == ids_.users.outside(geteuid())) {
        auto ticket =
            own_.find(settings, host, serves_all_users_ ? gss::Preference::machine : gss::Preference::user);
        if (ticket) forbid_core_files();
        return ticket;
    }
    const std::optional<uint32_t> uid = ids_.users.inside(user.uid);
    const std::optional<uint32_t> gid = ids_.groups.inside(user.gid);
    if (geteuid() != 0 || !uid || !gid) {
        return rpc::ticket_error(EACCES, fmt::format("cannot read the Kerberos tickets of uid {}", user.uid))
            .with_remedy("only a mount that root makes can serve other users");
    }
    auto ticket =
        ask_ticket_helper({*uid, *gid, host, settings.server_principal, whereabouts_of(*uid).cache});
    if (!ticket) return ticket.error().prefixed(fmt::format("uid {}", user.uid));
    return ticket;
}

} // namespace nfsrdma::fuse
