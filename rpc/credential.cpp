#include "rpc/credential.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>

#include "rpc/user_namespace.hpp"
#include "rpc/xdr/encoder.hpp"

namespace nfsrdma::rpc {
namespace {

struct AuthSys {
    uint32_t stamp = 0;
    xdr::String<255> machine;
    uint32_t uid = 0;
    uint32_t gid = 0;
    xdr::Array<uint32_t, Credential::max_groups> groups;
    XDR_FIELDS { codec(self.stamp, self.machine, self.uid, self.gid, self.groups); }
};

} // namespace

std::string names_of(const AuthFlavors& flavors) {
    std::string names;
    for (const AuthFlavor flavor : flavors) {
        if (!names.empty()) names += ':';
        switch (flavor) {
        case AuthFlavor::none: names += "none"; break;
        case AuthFlavor::sys: names += "sys"; break;
        case AuthFlavor::krb5: names += "krb5"; break;
        case AuthFlavor::krb5i: names += "krb5i"; break;
        case AuthFlavor::krb5p: names += "krb5p"; break;
        default: names += std::to_string(static_cast<uint32_t>(flavor));
        }
    }
    return names;
}

// Never destroyed, since locks are given up at exit.
const std::string& machine_name() {
    static const std::string* const name = [] {
        utsname system{};
        uname(&system);
        return new std::string(system.nodename);
    }();
    return *name;
}

Identity Identity::of_process() {
    std::vector<uint32_t> groups(static_cast<size_t>(std::max(0, getgroups(0, nullptr))));
    groups.resize(
        static_cast<size_t>(std::max(0, getgroups(static_cast<int>(groups.size()), groups.data()))));
    const UserNamespace ids = UserNamespace::of_process();
    Identity identity = ids.outside({geteuid(), getegid(), groups});
    if (ids.hides_any(groups)) identity.add_groups(listed_groups(identity.uid));
    return identity;
}

void Identity::add_groups(const std::vector<uint32_t>& more) {
    for (const uint32_t group : more) {
        if (groups.size() < Credential::max_groups && group != gid && std::ranges::count(groups, group) == 0)
            groups.push_back(group);
    }
}

Credential::Credential(AuthFlavor flavor, Identity identity)
    : flavor_(flavor), identity_(std::move(identity)) {
    if (identity_.groups.size() > max_groups) identity_.groups.resize(max_groups);
    xdr::Opaque<max_body> body;
    if (flavor == AuthFlavor::sys) {
        body.assign(
            xdr::to_bytes(AuthSys{0, {machine_name()}, identity_.uid, identity_.gid, {identity_.groups}}));
    }
    encoded_ = xdr::to_bytes(flavor, body);
}

} // namespace nfsrdma::rpc
