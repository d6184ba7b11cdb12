// SECINFO and SECINFO_NO_NAME (RFC 8881, sections 18.29 and 18.45).
#pragma once

#include "lib/nfs4/file_wire.hpp"

namespace nfsrdma::nfs4 {

struct SecurityChoice {
    rpc::AuthFlavor flavor = rpc::AuthFlavor::none;
    xdr::String<32> mechanism;
    uint32_t protection = 0, service = 0;
    XDR_FIELDS {
        codec(self.flavor);
        codec.when(self.flavor == rpc::AuthFlavor::gss, self.mechanism, self.protection, self.service);
    }

    // 1.2.840.113554.1.2.2, which a server may give with the tag and length of DER in front.
    bool is_kerberos() const {
        return mechanism.value.ends_with("\x2a\x86\x48\x86\xf7\x12\x01\x02\x02") && protection == 0 &&
               service >= 1 && service <= 3;
    }
};

struct SecInfoResult {
    xdr::Array<SecurityChoice, 32> choices;
    XDR_FIELDS { codec(self.choices); }

    // In the server's order of preference, and without other mechanisms.
    rpc::AuthFlavors flavors() const {
        rpc::AuthFlavors found;
        for (const SecurityChoice& choice : choices.items) {
            if (choice.flavor != rpc::AuthFlavor::gss) found.push_back(choice.flavor);
            if (choice.is_kerberos())
                found.push_back(
                    rpc::AuthFlavor{static_cast<uint32_t>(rpc::AuthFlavor::krb5) + choice.service - 1});
        }
        return found;
    }
};

using SecInfo = WithName<Operation<33, SecInfoResult>>;
// Of the current file.
struct SecInfoNoName : Operation<52, SecInfoResult> {
    XDR_FIELDS { codec(uint32_t{0}); }
};

} // namespace nfsrdma::nfs4
