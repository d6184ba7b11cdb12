// Who a call is made for (RFC 5531, section 8 and appendix A).
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "rpc/io/memory.hpp"

namespace nfsrdma::rpc {

// The last three are RPCSEC_GSS with Kerberos and one of its services (RFC 2623, section 4.2).
enum class AuthFlavor : uint32_t {
    none = 0,
    sys = 1,
    gss = 6,
    krb5 = 390003,
    krb5i = 390004,
    krb5p = 390005
};
using AuthFlavors = std::vector<AuthFlavor>;

inline bool is_kerberos(AuthFlavor flavor) {
    return flavor >= AuthFlavor::krb5 && flavor <= AuthFlavor::krb5p;
}
// As the option sec= takes them. One that this client lacks is a number.
std::string names_of(const AuthFlavors& flavors);

struct Identity {
    uint32_t uid = 0;
    uint32_t gid = 0;
    std::vector<uint32_t> groups;

    // The effective ids of this process, as they are outside its user namespace. In one, it may block.
    static Identity of_process();
    void add_groups(const std::vector<uint32_t>& more);
    bool operator==(const Identity&) const = default;
};

class Credential {
public:
    static constexpr size_t max_groups = 16;
    static constexpr size_t max_body = 400;

    // `flavor` is none or sys: an Authenticator presents the others. AUTH_SYS carries the first max_groups
    // groups.
    Credential(AuthFlavor flavor, Identity identity);

    AuthFlavor flavor() const { return flavor_; }
    const Identity& identity() const { return identity_; }
    // As an opaque_auth.
    io::ConstBytes encoded() const { return encoded_; }

private:
    AuthFlavor flavor_;
    Identity identity_;
    std::vector<std::byte> encoded_;
};

using SharedCredential = std::shared_ptr<const Credential>;

const std::string& machine_name();

} // namespace nfsrdma::rpc
