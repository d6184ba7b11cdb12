// RPCSEC_GSS's credential, and the result of creating a context (RFC 2203, section 5).
#pragma once

#include "rpc/credential.hpp"
#include "rpc/xdr/encoder.hpp"

namespace nfsrdma::gss {

enum class Control : uint32_t { data = 0, init = 1, destroy = 3 };
enum class Service : uint32_t { none = 1, integrity = 2, privacy = 3 };

inline constexpr uint32_t max_sequence = 0x8000'0000;
// Of a credential, before the handle's bytes.
inline constexpr size_t fixed_credential_size = 5 * xdr::unit;

using Handle = xdr::String<rpc::Credential::max_body - fixed_credential_size>;

inline Service service_of(rpc::AuthFlavor flavor) {
    return flavor == rpc::AuthFlavor::krb5p   ? Service::privacy
           : flavor == rpc::AuthFlavor::krb5i ? Service::integrity
                                              : Service::none;
}

inline void encode_credential(xdr::Encoder& encoder, Control control, uint32_t sequence, Service service,
                              const Handle& handle) {
    constexpr uint32_t version = 1;
    const auto length = static_cast<uint32_t>(fixed_credential_size + xdr::padded(handle.value.size()));
    encoder(rpc::AuthFlavor::gss, length, version, control, sequence, service);
    encoder(handle);
}

struct InitResult {
    Handle handle;
    uint32_t major_status = 0, minor_status = 0, window = 0;
    xdr::String<2048> token;
    XDR_FIELDS { codec(self.handle, self.major_status, self.minor_status, self.window, self.token); }
};

} // namespace nfsrdma::gss
