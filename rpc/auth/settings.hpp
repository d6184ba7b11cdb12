// What the user has asked of Kerberos. Whatever is empty is left to the Kerberos library's defaults.
#pragma once

#include <string>

namespace nfsrdma::gss {

struct Settings {
    std::string keytab;
    std::string ticket_cache;
    std::string principal;
    std::string server_principal;
};

} // namespace nfsrdma::gss
