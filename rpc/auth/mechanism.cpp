#include "rpc/auth/mechanism.hpp"

#include <fmt/core.h>
#include <gssapi/gssapi_ext.h>
#include <gssapi/gssapi_krb5.h>

#include "rpc/auth/aes_tokens.hpp"
#include "rpc/auth/kerberos.hpp"
#include "rpc/auth/library.hpp"

namespace nfsrdma::gss {
namespace {

// RPCSEC_GSS detects replays itself, and its messages come in any order (RFC 2203, section 5.2.2).
constexpr OM_uint32 needed_flags = GSS_C_MUTUAL_FLAG | GSS_C_INTEG_FLAG | GSS_C_CONF_FLAG;

// GSS-API has no type for a buffer that it only reads.
gss_buffer_desc buffer_of(io::ConstBytes bytes) {
    return {bytes.size(), const_cast<std::byte*>(bytes.data())};
}

gss_buffer_desc buffer_of(const std::string& text) {
    return buffer_of(std::as_bytes(std::span(text)));
}

std::string take(gss_buffer_desc& buffer) {
    std::string text(static_cast<const char*>(buffer.value), buffer.length);
    OM_uint32 minor = 0;
    gss_release_buffer(&minor, &buffer);
    return text;
}

Error failure(const std::string& what, OM_uint32 major, OM_uint32 minor) {
    gss_buffer_desc text{};
    OM_uint32 more = 0;
    OM_uint32 ignored = 0;
    gss_display_status(&ignored, minor != 0 ? minor : major, minor != 0 ? GSS_C_MECH_CODE : GSS_C_GSS_CODE,
                       GSS_C_NO_OID, &more, &text);
    const Error error = rpc::ticket_error(EACCES, take(text)).prefixed(what);
    const char* remedy = remedy_for(static_cast<krb5_error_code>(minor));
    return remedy != nullptr ? error.with_remedy(remedy) : error;
}

using Parts = std::array<gss_iov_buffer_desc, 4>;

Parts parts_of(const Mechanism::Wrapping& layout, std::byte* token) {
    Parts parts{{{GSS_IOV_BUFFER_TYPE_HEADER, {layout.header, nullptr}},
                 {GSS_IOV_BUFFER_TYPE_DATA, {layout.data, nullptr}},
                 {GSS_IOV_BUFFER_TYPE_PADDING, {layout.padding, nullptr}},
                 {GSS_IOV_BUFFER_TYPE_TRAILER, {layout.trailer, nullptr}}}};
    if (token == nullptr) return parts;
    for (gss_iov_buffer_desc& part : parts)
        part.buffer.value = std::exchange(token, token + part.buffer.length);
    return parts;
}

std::array<gss_iov_buffer_desc, 2> signed_parts(io::ConstBytes message, io::ConstBytes mic) {
    return {
        {{GSS_IOV_BUFFER_TYPE_DATA, buffer_of(message)}, {GSS_IOV_BUFFER_TYPE_MIC_TOKEN, buffer_of(mic)}}};
}

} // namespace

Mechanism::Mechanism(gss_ctx_id_struct* context) : context_(context) {
    if (context != nullptr) measure_mic();
}

Mechanism::~Mechanism() {
    const InsideLibrary inside;
    OM_uint32 minor = 0;
    gss_delete_sec_context(&minor, &context_, nullptr);
    gss_release_name(&minor, &server_);
}

// The ticket goes into a cache of its own, so the context can be made with no other.
Result<std::unique_ptr<Mechanism>> Mechanism::initiate(const Ticket& ticket) {
    const InsideLibrary inside;
    TRY_ASSIGN(const auto kerberos, Kerberos::start());
    const io::Bytes bytes = ticket.credentials.bytes();
    const krb5_data marshalled{0, static_cast<unsigned>(bytes.size()), reinterpret_cast<char*>(bytes.data())};
    TRY_ASSIGN(const auto credentials,
               kerberos->create<krb5_creds*>(krb5_free_creds, krb5_unmarshal_credentials, &marshalled));
    if (ticket.clock_offset != 0)
        TRY(kerberos->call(krb5_set_real_time,
                           static_cast<krb5_timestamp>(time(nullptr) + ticket.clock_offset), -1));
    // GSS-API judges the ticket's end before it has learnt the offset from a cache in memory.
    credentials->times.endtime = static_cast<krb5_timestamp>(
        int64_t{static_cast<uint32_t>(credentials->times.endtime)} - std::min(ticket.clock_offset, 0));
    TRY_ASSIGN(const auto cache, kerberos->scratch_cache(credentials->client));
    TRY(kerberos->call(krb5_cc_store_cred, cache.get(), credentials.get()));

    auto mechanism = std::make_unique<Mechanism>();
    mechanism->server_name_ = kerberos->name_of(credentials->server);
    gss_buffer_desc name = buffer_of(mechanism->server_name_);
    gss_buffer_desc token{};
    gss_cred_id_t identity = GSS_C_NO_CREDENTIAL;
    OM_uint32 minor = 0;
    OM_uint32 major = gss_import_name(&minor, &name, GSS_KRB5_NT_PRINCIPAL_NAME, &mechanism->server_);
    if (major == GSS_S_COMPLETE)
        major = gss_krb5_import_cred(&minor, cache.get(), nullptr, nullptr, &identity);
    if (major == GSS_S_COMPLETE) {
        major =
            gss_init_sec_context(&minor, identity, &mechanism->context_, mechanism->server_, gss_mech_krb5,
                                 needed_flags, 0, nullptr, nullptr, nullptr, &token, nullptr, nullptr);
    }
    OM_uint32 ignored = 0;
    gss_release_cred(&ignored, &identity);
    mechanism->first_token_ = take(token);
    if (major == GSS_S_CONTINUE_NEEDED) return mechanism;
    // GSS-API would only say that it has found no ticket.
    if (ticket.time_left().count() <= 0) return kerberos->expiry_of(credentials->client);
    return failure("cannot use the Kerberos ticket", major, minor);
}

Result<void> Mechanism::complete(const std::string& token) {
    InsideLibrary inside;
    gss_buffer_desc input = buffer_of(token);
    gss_buffer_desc output{};
    OM_uint32 minor = 0;
    OM_uint32 flags = 0;
    const OM_uint32 major =
        gss_init_sec_context(&minor, GSS_C_NO_CREDENTIAL, &context_, server_, gss_mech_krb5, needed_flags, 0,
                             nullptr, &input, nullptr, &output, &flags, nullptr);
    take(output);
    if (major != GSS_S_COMPLETE || (flags & needed_flags) != needed_flags)
        return failure("the server did not prove to be the Kerberos principal " + server_name_, major, minor);
    inside.leave();
    measure_mic();
    take_over_tokens();
    return {};
}

// The answer is the key, and an OID whose last number is its encryption type.
void Mechanism::take_over_tokens() {
    InsideLibrary inside;
    std::vector<std::byte> sample(mic_size_);
    get_mic({}, sample);
    gss_buffer_set_t answer = nullptr;
    OM_uint32 minor = 0;
    if (gss_inquire_sec_context_by_oid(&minor, context_, GSS_C_INQ_SSPI_SESSION_KEY, &answer) !=
        GSS_S_COMPLETE)
        return;
    const auto element = [answer](size_t index) {
        return io::Bytes(static_cast<std::byte*>(answer->elements[index].value),
                         answer->elements[index].length);
    };
    inside.leave(); // a fork may hold OpenSSL's lock while it waits for this one
    tokens_ = AesTokens::create(std::to_integer<int32_t>(element(1).back()), element(0), sample);
    explicit_bzero(element(0).data(), element(0).size());
    gss_release_buffer_set(&minor, &answer);
}

AesTokens* Mechanism::own_tokens() const {
    return AesTokens::are_available() ? tokens_.get() : nullptr;
}

// A minor status means something only if the server has MIT's library too.
Error Mechanism::refusal(uint32_t minor_status) const {
    const auto code = static_cast<krb5_error_code>(minor_status);
    const Error error =
        rpc::ticket_error(EACCES, "the server refused the Kerberos ticket for the principal " + server_name_);
    if (code == KRB5KRB_AP_ERR_SKEW || code == KRB5KRB_AP_ERR_TKT_NYV || code == KRB5KRB_AP_ERR_TKT_EXPIRED)
        return error.prefixed("the clocks disagree").with_remedy(remedy_for(KRB5KRB_AP_ERR_SKEW));
    return error.with_remedy(
        "check that its keytab has that principal's current key, and that its clock agrees with this host's");
}

void Mechanism::measure_mic() {
    const InsideLibrary inside;
    auto parts = signed_parts({}, {});
    OM_uint32 minor = 0;
    gss_get_mic_iov_length(&minor, context_, GSS_C_QOP_DEFAULT, parts.data(), parts.size());
    mic_size_ = parts.back().buffer.length;
}

// Only a lack of memory fails this or wrap(). The server then refuses the zeros.
void Mechanism::get_mic(io::ConstBytes message, io::Bytes mic) const {
    if (AesTokens* own = own_tokens()) {
        if (!own->get_mic(message, mic)) std::ranges::fill(mic, std::byte{});
        return;
    }
    const InsideLibrary inside;
    auto parts = signed_parts(message, mic);
    OM_uint32 minor = 0;
    if (gss_get_mic_iov(&minor, context_, GSS_C_QOP_DEFAULT, parts.data(), parts.size()) != GSS_S_COMPLETE)
        std::ranges::fill(mic, std::byte{});
}

bool Mechanism::verify_mic(io::ConstBytes message, io::ConstBytes mic) const {
    if (mic.size() != mic_size_) return false;
    if (AesTokens* own = own_tokens()) return own->verify_mic(message, mic);
    const InsideLibrary inside;
    auto parts = signed_parts(message, mic);
    OM_uint32 minor = 0;
    return gss_verify_mic_iov(&minor, context_, nullptr, parts.data(), parts.size()) == GSS_S_COMPLETE;
}

Mechanism::Wrapping Mechanism::wrapping(size_t data) const {
    const InsideLibrary inside;
    Parts parts = parts_of({.data = data}, nullptr);
    OM_uint32 minor = 0;
    gss_wrap_iov_length(&minor, context_, 1, GSS_C_QOP_DEFAULT, nullptr, parts.data(), parts.size());
    return {parts[0].buffer.length, data, parts[2].buffer.length, parts[3].buffer.length};
}

void Mechanism::wrap(io::Bytes token, const Wrapping& layout) const {
    if (AesTokens* own = own_tokens()) {
        if (!own->wrap(token)) std::ranges::fill(token, std::byte{});
        return;
    }
    const InsideLibrary inside;
    Parts parts = parts_of(layout, token.data());
    OM_uint32 minor = 0;
    int is_encrypted = 0;
    const OM_uint32 major =
        gss_wrap_iov(&minor, context_, 1, GSS_C_QOP_DEFAULT, &is_encrypted, parts.data(), parts.size());
    if (major != GSS_S_COMPLETE || is_encrypted == 0) std::ranges::fill(token, std::byte{});
}

std::optional<io::ConstBytes> Mechanism::unwrap(io::Bytes token) const {
    if (AesTokens* own = own_tokens()) return own->unwrap(token);
    const InsideLibrary inside;
    std::array<gss_iov_buffer_desc, 2> parts{
        {{GSS_IOV_BUFFER_TYPE_STREAM, buffer_of(token)}, {GSS_IOV_BUFFER_TYPE_DATA, {}}}};
    OM_uint32 minor = 0;
    int was_encrypted = 0;
    const OM_uint32 major =
        gss_unwrap_iov(&minor, context_, &was_encrypted, nullptr, parts.data(), parts.size());
    if (major != GSS_S_COMPLETE || was_encrypted == 0) return std::nullopt;
    const gss_buffer_desc& data = parts.back().buffer;
    return io::ConstBytes(static_cast<const std::byte*>(data.value), data.length);
}

} // namespace nfsrdma::gss
