// What this host gives a process: network interfaces, and memory that it may lock.
#pragma once

#include <ifaddrs.h>
#include <linux/capability.h>
#include <netdb.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <memory>

#include "lib/base/id_map.hpp"

namespace nfsrdma::base {

inline std::string numeric_host(const sockaddr* address) {
    std::array<char, NI_MAXHOST> text{};
    if (address != nullptr)
        getnameinfo(address, sizeof(sockaddr_in6), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    return text.data();
}

// Empty if none has that address.
inline std::string interface_with(const std::string& numeric_address) {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) return {};
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owned(first, freeifaddrs);
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
        const std::string label = each->ifa_name; // perhaps an alias, as in eth0:1
        if (numeric_host(each->ifa_addr) == numeric_address) return label.substr(0, label.find(':'));
    }
    return {};
}

// Nothing if there is no limit, or the process is exempt.
inline std::optional<size_t> lockable_bytes() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    const bool is_exempt = syscall(SYS_capget, &header, sets.data()) == 0 &&
                           (sets[0].effective >> CAP_IPC_LOCK & 1) != 0 && !is_in_user_namespace();
    rlimit limit{};
    if (is_exempt || getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return std::nullopt;
    return limit.rlim_cur;
}

} // namespace nfsrdma::base
