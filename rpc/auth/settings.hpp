// What the user has asked of Kerberos. Whatever is empty is left to the Kerberos library's defaults.
#pragma once

#include <memory>
#include <string>

namespace nfsrdma::gss {

class TicketSource;

struct Settings {
    std::string keytab;
    std::string ticket_cache;
    std::string principal;
    std::string server_principal;
    // Null if every call is the process's own.
    std::shared_ptr<TicketSource> source;
};

} // namespace nfsrdma::gss
