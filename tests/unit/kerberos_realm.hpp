// A Kerberos realm with no KDC: it issues tickets itself, and MIT's library accepts them as a server's would.
#pragma once

#include <gssapi/gssapi_ext.h>
#include <gssapi/gssapi_krb5.h>
#include <sys/mman.h>

#include <cstring>

#include "rpc/auth/kerberos.hpp"
#include "rpc/auth/mechanism.hpp"

namespace nfsrdma::test {

// Just enough of DER for a ticket (RFC 4120, section 5.3).
namespace der {

inline std::string tagged(unsigned tag, const std::string& body) {
    const size_t size = body.size();
    std::string head{static_cast<char>(tag)};
    if (size > 0xff) head += {'\x82', static_cast<char>(size >> 8)};
    if (size > 0x7f && size <= 0xff) head += '\x81';
    return head + static_cast<char>(size) + body;
}
inline std::string small_number(int value) {
    return tagged(0x02, {static_cast<char>(value)});
}
inline std::string text(const std::string& value) {
    return tagged(0x1b, value);
}
inline std::string time_of(time_t seconds) {
    std::array<char, 16> digits{};
    tm parts{};
    return tagged(0x18, {digits.data(), strftime(digits.data(), digits.size(), "%Y%m%d%H%M%SZ",
                                                 gmtime_r(&seconds, &parts))});
}
// Numbered from 0. An empty one is absent.
inline std::string fields(std::initializer_list<std::string> values) {
    std::string body;
    unsigned tag = 0xa0;
    for (const std::string& value : values) body += value.empty() ? (++tag, "") : tagged(tag++, value);
    return tagged(0x30, body);
}
inline std::string principal(const std::string& parts) {
    return fields({small_number(KRB5_NT_PRINCIPAL), tagged(0x30, parts)});
}

} // namespace der

class Realm {
public:
    struct Accepted {
        std::shared_ptr<gss::Mechanism> mechanism; // null if the token was refused
        std::string token;
        std::string client;
    };

    explicit Realm(krb5_enctype type = ENCTYPE_AES256_CTS_HMAC_SHA1_96, size_t key_size = 32)
        : cipher_(type), service_bytes_(key_size, 's'), session_bytes_(key_size, 'k') {
        krb5_keytab_entry entry{.principal = server_.get(), .vno = 1, .key = service_key_};
        krb5_kt_add_entry(kerberos_->context(), keytab_.get(), &entry);
    }
    Realm(const Realm&) = delete;
    Realm& operator=(const Realm&) = delete;
    ~Realm() = default;

    gss::Ticket issue(const std::string& user, time_t lifetime = 3600, int32_t clock_offset = 0) const {
        using namespace der;
        const time_t now = time(nullptr) + clock_offset;
        const std::string session_key = fields({small_number(cipher_), tagged(0x04, session_bytes_)});
        std::string secret = tagged(
            0x63,
            fields({tagged(0x03, std::string(5, '\0')), session_key, text("TEST"), principal(text(user)),
                    fields({small_number(1), tagged(0x04, "")}), time_of(now), "", time_of(now + lifetime)}));
        size_t size = 0;
        krb5_c_encrypt_length(kerberos_->context(), cipher_, secret.size(), &size);
        std::string encrypted(size, '\0');
        const krb5_data plain = data_of(secret);
        krb5_enc_data sealed{.ciphertext = data_of(encrypted)};
        krb5_c_encrypt(kerberos_->context(), &service_key_, KRB5_KEYUSAGE_KDC_REP_TICKET, nullptr, &plain,
                       &sealed);
        std::string ticket =
            tagged(0x61, fields({small_number(5), text("TEST"), principal(text("nfs") + text("server")),
                                 fields({small_number(cipher_), small_number(1), tagged(0x04, encrypted)})}));

        const auto client = kerberos_->parse(user + "@TEST").value();
        krb5_creds credentials{
            .client = client.get(),
            .server = server_.get(),
            .keyblock = session_key_,
            .times = {.authtime = static_cast<int32_t>(now), .endtime = static_cast<int32_t>(now + lifetime)},
            .ticket = data_of(ticket)};
        const auto bytes =
            kerberos_->create<krb5_data*>(krb5_free_data, krb5_marshal_credentials, &credentials).value();
        io::Secret kept = io::Secret::allocate(bytes->length).value();
        std::memcpy(kept.bytes().data(), bytes->data, bytes->length);
        return {std::move(kept), now + lifetime - clock_offset, clock_offset};
    }

    Accepted accept(std::string token) const {
        std::array<gss_key_value_element_desc, 2> places{
            {{"keytab", keytab_name_.c_str()}, {"rcache", "none:"}}};
        const gss_key_value_set_desc store{places.size(), places.data()};
        gss_OID_set_desc kerberos_only{1, gss_mech_krb5};
        OM_uint32 minor = 0;
        gss_cred_id_t service = nullptr;
        gss_acquire_cred_from(&minor, nullptr, 0, &kerberos_only, GSS_C_ACCEPT, &store, &service, nullptr,
                              nullptr);
        gss_ctx_id_t context = nullptr;
        gss_name_t client = nullptr;
        gss_buffer_desc input{token.size(), token.data()};
        gss_buffer_desc output{};
        gss_buffer_desc name{};
        const OM_uint32 major = gss_accept_sec_context(&minor, &context, service, &input, nullptr, &client,
                                                       nullptr, &output, nullptr, nullptr, nullptr);
        gss_display_name(&minor, client, &name, nullptr);
        Accepted accepted{major == GSS_S_COMPLETE ? std::make_shared<gss::Mechanism>(context) : nullptr,
                          {static_cast<char*>(output.value), output.length},
                          {static_cast<char*>(name.value), name.length}};
        gss_release_buffer(&minor, &output);
        gss_release_buffer(&minor, &name);
        gss_release_name(&minor, &client);
        gss_release_cred(&minor, &service);
        return accepted;
    }

private:
    static krb5_data data_of(std::string& bytes) {
        return {0, static_cast<unsigned>(bytes.size()), bytes.data()};
    }
    krb5_keyblock key_of(std::string& bytes) const {
        return {0, cipher_, static_cast<unsigned>(bytes.size()), reinterpret_cast<krb5_octet*>(bytes.data())};
    }

    // Otherwise the two ends would agree on the strongest type that this host's krb5.conf allows (RFC 4537).
    static io::Descriptor configure(krb5_enctype type) {
        std::array<char, 64> name{};
        krb5_enctype_to_name(type, 0, name.data(), name.size());
        io::Descriptor file(memfd_create("krb5.conf", MFD_CLOEXEC));
        dprintf(file.get(), "[libdefaults]\npermitted_enctypes = %s\n", name.data());
        // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread of this realm has started
        setenv("KRB5_CONFIG", ("/proc/self/fd/" + std::to_string(file.get())).c_str(), 1);
        return file;
    }

    krb5_enctype cipher_;
    io::Descriptor configuration_ = configure(cipher_);
    std::string service_bytes_;
    std::string session_bytes_;
    krb5_keyblock service_key_ = key_of(service_bytes_);
    krb5_keyblock session_key_ = key_of(session_bytes_);
    std::string keytab_name_ = "MEMORY:realm";
    std::unique_ptr<gss::Kerberos> kerberos_ = gss::Kerberos::start().value();
    gss::Kerberos::Owned<krb5_principal> server_ = kerberos_->parse("nfs/server@TEST").value();
    gss::Kerberos::Owned<krb5_keytab> keytab_ =
        kerberos_->create<krb5_keytab>(krb5_kt_close, krb5_kt_resolve, keytab_name_.c_str()).value();
};

inline std::vector<std::byte> mic_of(const gss::Mechanism& mechanism, io::ConstBytes message) {
    std::vector<std::byte> mic(mechanism.mic_size());
    mechanism.get_mic(message, mic);
    return mic;
}

inline xdr::String<UINT32_MAX> opaque_of(io::ConstBytes bytes) {
    return {{reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
}

// A successful reply, as RFC 2203's section 5.3.3.2 has it. Services are numbered from 1.
inline std::vector<std::byte> sealed_reply(const gss::Mechanism& server, uint32_t xid, uint32_t sequence,
                                           uint32_t service, io::ConstBytes results) {
    std::vector<std::byte> numbered = xdr::to_bytes(sequence);
    std::vector<std::byte> reply = xdr::to_bytes(xid, 1U, 0U, 6U, opaque_of(mic_of(server, numbered)), 0U);
    numbered.insert(numbered.end(), results.begin(), results.end());
    std::vector<std::byte> body(results.begin(), results.end());
    if (service == 2) body = xdr::to_bytes(opaque_of(numbered), opaque_of(mic_of(server, numbered)));
    if (service == 3) {
        const gss::Mechanism::Wrapping layout = server.wrapping(numbered.size());
        std::vector<std::byte> token(layout.total());
        io::copy_bytes(numbered, token.data() + layout.header);
        server.wrap(token, layout);
        body = xdr::to_bytes(opaque_of(token));
    }
    reply.insert(reply.end(), body.begin(), body.end());
    return reply;
}

} // namespace nfsrdma::test
