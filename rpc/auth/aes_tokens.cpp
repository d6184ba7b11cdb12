#include "rpc/auth/aes_tokens.hpp"

#include <krb5.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

#include <vector>

#include "rpc/io/endian.hpp"
#include "rpc/tls/library.hpp"

namespace nfsrdma::gss {
namespace {

constexpr size_t block = 16; // also the size of a token's header, and of the confounder
constexpr std::array<std::byte, block> zeros{};

constexpr std::byte mic_kind{0x04};
constexpr std::byte wrap_kind{0x05};
constexpr std::byte sent_by_acceptor{0x01};
constexpr std::byte sealed{0x02};
constexpr std::byte filler{0xff};
constexpr size_t flags_at = 2, extra_count_at = 4, rotation_at = 6, sequence_at = 8;

enum class Usage : uint8_t {
    acceptor_seal = 22,
    acceptor_sign = 23,
    initiator_seal = 24,
    initiator_sign = 25
};
enum class Purpose : uint8_t { checksum = 0x99, encryption = 0xaa, integrity = 0x55 };

struct Profile {
    int32_t encryption_type;
    size_t key_size;
    const char* digest;
    size_t mac_size;
    bool is_sha2; // which signs the ciphertext and not the plain text, and derives its keys in another way
};

constexpr std::array profiles{Profile{ENCTYPE_AES128_CTS_HMAC_SHA1_96, 16, "SHA1", 12, false},
                              Profile{ENCTYPE_AES256_CTS_HMAC_SHA1_96, 32, "SHA1", 12, false},
                              Profile{ENCTYPE_AES128_CTS_HMAC_SHA256_128, 16, "SHA256", 16, true},
                              Profile{ENCTYPE_AES256_CTS_HMAC_SHA384_192, 32, "SHA384", 24, true}};

using Mac = tls::Owned<EVP_MAC_CTX, EVP_MAC_CTX_free>;
using Cipher = tls::Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free>;

unsigned char* raw(io::ConstBytes bytes) {
    return reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
}

OSSL_PARAM text_parameter(const char* name, const char* value) {
    return OSSL_PARAM_construct_utf8_string(name, const_cast<char*>(value), 0);
}

OSSL_PARAM bytes_parameter(const char* name, io::ConstBytes value) {
    return OSSL_PARAM_construct_octet_string(name, raw(value), value.size());
}

// A key for one usage and purpose (RFC 3961, section 5.3, and RFC 8009, section 3). It is empty after a
// failure.
class DerivedKey : io::NonMovable {
public:
    DerivedKey(const Profile& profile, io::ConstBytes base, Usage usage, Purpose purpose)
        : profile_(profile) {
        const std::array label{std::byte{}, std::byte{}, std::byte{}, static_cast<std::byte>(usage),
                               static_cast<std::byte>(purpose)};
        const std::array by_cipher{
            bytes_parameter(OSSL_KDF_PARAM_KEY, base), bytes_parameter(OSSL_KDF_PARAM_CONSTANT, label),
            text_parameter(OSSL_KDF_PARAM_CIPHER, profile.key_size == block ? "AES-128-CBC" : "AES-256-CBC"),
            OSSL_PARAM_construct_end()};
        const std::array by_mac{
            bytes_parameter(OSSL_KDF_PARAM_KEY, base), bytes_parameter(OSSL_KDF_PARAM_SALT, label),
            text_parameter(OSSL_KDF_PARAM_MAC, "HMAC"), text_parameter(OSSL_KDF_PARAM_DIGEST, profile.digest),
            OSSL_PARAM_construct_end()};
        const tls::Owned<EVP_KDF, EVP_KDF_free> method(
            EVP_KDF_fetch(nullptr, profile.is_sha2 ? "KBKDF" : "KRB5KDF", nullptr));
        const tls::Owned<EVP_KDF_CTX, EVP_KDF_CTX_free> context(EVP_KDF_CTX_new(method.get()));
        const size_t size =
            profile.is_sha2 && purpose != Purpose::encryption ? profile.mac_size : profile.key_size;
        if (context && EVP_KDF_derive(context.get(), bytes_.data(), size,
                                      profile.is_sha2 ? by_mac.data() : by_cipher.data()) == 1)
            size_ = size;
    }
    ~DerivedKey() { OPENSSL_cleanse(bytes_.data(), bytes_.size()); }

    Mac mac() const {
        const tls::Owned<EVP_MAC, EVP_MAC_free> method(EVP_MAC_fetch(nullptr, "HMAC", nullptr));
        Mac made(method && size_ > 0 ? EVP_MAC_CTX_new(method.get()) : nullptr);
        const std::array parameters{text_parameter(OSSL_MAC_PARAM_DIGEST, profile_.digest),
                                    OSSL_PARAM_construct_end()};
        return made && EVP_MAC_init(made.get(), bytes_.data(), size_, parameters.data()) == 1
                   ? std::move(made)
                   : nullptr;
    }

    Cipher cipher(bool encrypts) const {
        const tls::Owned<EVP_CIPHER, EVP_CIPHER_free> method(
            EVP_CIPHER_fetch(nullptr, size_ == block ? "AES-128-CBC-CTS" : "AES-256-CBC-CTS", nullptr));
        Cipher made(method && size_ > 0 ? EVP_CIPHER_CTX_new() : nullptr);
        const std::array parameters{text_parameter(OSSL_CIPHER_PARAM_CTS_MODE, "CS3"),
                                    OSSL_PARAM_construct_end()};
        return made && EVP_CipherInit_ex2(made.get(), method.get(), bytes_.data(), raw(zeros),
                                          encrypts ? 1 : 0, parameters.data()) == 1
                   ? std::move(made)
                   : nullptr;
    }

private:
    const Profile& profile_;
    std::array<unsigned char, 32> bytes_{};
    size_t size_ = 0;
};

// Of two parts in a row, cut to the size of `result`.
bool sign(const Mac& mac, io::ConstBytes first, io::ConstBytes second, io::Bytes result) {
    std::array<std::byte, EVP_MAX_MD_SIZE> whole{};
    size_t size = 0;
    const bool is_made = EVP_MAC_init(mac.get(), nullptr, 0, nullptr) == 1 &&
                         EVP_MAC_update(mac.get(), raw(first), first.size()) == 1 &&
                         EVP_MAC_update(mac.get(), raw(second), second.size()) == 1 &&
                         EVP_MAC_final(mac.get(), raw(whole), &size, whole.size()) == 1;
    std::copy_n(whole.begin(), result.size(), result.begin());
    return is_made;
}

bool is_signed(const Mac& mac, io::ConstBytes first, io::ConstBytes second, io::ConstBytes claimed) {
    std::array<std::byte, EVP_MAX_MD_SIZE> expected{};
    return sign(mac, first, second, expected) &&
           CRYPTO_memcmp(expected.data(), claimed.data(), claimed.size()) == 0;
}

bool transform(const Cipher& cipher, io::Bytes text) {
    int size = 0;
    return EVP_CipherInit_ex2(cipher.get(), nullptr, nullptr, raw(zeros), -1, nullptr) == 1 &&
           EVP_CipherUpdate(cipher.get(), raw(text), &size, raw(text), static_cast<int>(text.size())) == 1 &&
           static_cast<size_t>(size) == text.size();
}

} // namespace

struct AesTokens::Keys {
    const Profile& profile;
    Mac our_checksum, their_checksum, our_integrity, their_integrity;
    Cipher encryption, decryption;
};

AesTokens::AesTokens() = default;

AesTokens::~AesTokens() {
    tls::free_unless_shut_down(keys_);
}

bool AesTokens::are_available() {
    return !tls::has_shut_down();
}

std::unique_ptr<AesTokens> AesTokens::create(int32_t encryption_type, io::ConstBytes key,
                                             io::ConstBytes sample) {
    const auto* profile = std::ranges::find(profiles, encryption_type, &Profile::encryption_type);
    if (profile == profiles.end() || key.size() != profile->key_size ||
        sample.size() != block + profile->mac_size)
        return nullptr;
    std::unique_ptr<AesTokens> tokens(new AesTokens);
    {
        const auto lock = tls::lock_library();
        if (!lock) return nullptr;
        const tls::ErrorScope errors;
        const auto derived = [&](Usage usage, Purpose purpose) {
            return DerivedKey(*profile, key, usage, purpose);
        };
        using enum Usage;
        using enum Purpose;
        tokens->keys_ = std::make_unique<Keys>(
            Keys{*profile, derived(initiator_sign, checksum).mac(), derived(acceptor_sign, checksum).mac(),
                 derived(initiator_seal, integrity).mac(), derived(acceptor_seal, integrity).mac(),
                 derived(initiator_seal, encryption).cipher(true),
                 derived(acceptor_seal, encryption).cipher(false)});
    }
    const Keys& keys = *tokens->keys_;
    if (!keys.our_checksum || !keys.their_checksum || !keys.our_integrity || !keys.their_integrity ||
        !keys.encryption || !keys.decryption)
        return nullptr;
    tokens->flags_ = sample[flags_at];
    tokens->sequence_ = io::load_big<uint64_t>(&sample[sequence_at]);
    std::vector<std::byte> ours(sample.size());
    return tokens->get_mic({}, ours) && std::ranges::equal(ours, sample) ? std::move(tokens) : nullptr;
}

void AesTokens::write_header(std::byte* header, std::byte kind) {
    const bool wraps = kind == wrap_kind;
    header[0] = kind;
    header[1] = mic_kind;
    header[flags_at] = wraps ? flags_ | sealed : flags_;
    header[flags_at + 1] = filler;
    std::fill(header + extra_count_at, header + sequence_at, wraps ? std::byte{} : filler);
    io::store_big(header + sequence_at, sequence_++);
}

// The checksum covers the rest of the header.
bool AesTokens::is_from_acceptor(io::ConstBytes token, std::byte kind) const {
    const std::byte flags = flags_ | sent_by_acceptor | (kind == wrap_kind ? sealed : std::byte{});
    constexpr std::byte defined_flags{0x07};
    return token[0] == kind && token[1] == mic_kind && (token[flags_at] & defined_flags) == flags &&
           token[flags_at + 1] == filler;
}

bool AesTokens::get_mic(io::ConstBytes message, io::Bytes mic) {
    write_header(mic.data(), mic_kind);
    return sign(keys_->our_checksum, message, mic.first(block), mic.subspan(block));
}

bool AesTokens::verify_mic(io::ConstBytes message, io::ConstBytes mic) {
    return mic.size() == block + keys_->profile.mac_size && is_from_acceptor(mic, mic_kind) &&
           is_signed(keys_->their_checksum, message, mic.first(block), mic.subspan(block));
}

// The header, then encrypted a confounder, the data and the header again, and then the checksum.
bool AesTokens::wrap(io::Bytes token) {
    const io::Bytes mac = token.last(keys_->profile.mac_size);
    const io::Bytes text = token.subspan(block, token.size() - block - mac.size());
    write_header(token.data(), wrap_kind);
    io::copy_bytes(token.first(block), text.last(block).data());
    if (getentropy(text.data(), block) != 0) return false;
    if (keys_->profile.is_sha2)
        return transform(keys_->encryption, text) && sign(keys_->our_integrity, zeros, text, mac);
    return sign(keys_->our_integrity, {}, text, mac) && transform(keys_->encryption, text);
}

std::optional<io::ConstBytes> AesTokens::unwrap(io::Bytes token) {
    const size_t mac_size = keys_->profile.mac_size;
    if (token.size() < 3 * block + mac_size || !is_from_acceptor(token, wrap_kind)) return std::nullopt;
    const io::Bytes body = token.subspan(block);
    std::ranges::rotate(body, body.begin() + static_cast<ptrdiff_t>(
                                                 io::load_big<uint16_t>(&token[rotation_at]) % body.size()));
    io::store_big(&token[rotation_at], uint16_t{0});

    const io::Bytes text = body.first(body.size() - mac_size);
    const io::Bytes mac = body.last(mac_size);
    const bool is_genuine =
        keys_->profile.is_sha2
            ? is_signed(keys_->their_integrity, zeros, text, mac) && transform(keys_->decryption, text)
            : transform(keys_->decryption, text) && is_signed(keys_->their_integrity, {}, text, mac);
    const size_t around = 2 * block + io::load_big<uint16_t>(&token[extra_count_at]);
    if (!is_genuine || around > text.size() || !std::ranges::equal(text.last(block), token.first(block)))
        return std::nullopt;
    return text.subspan(block, text.size() - around);
}

} // namespace nfsrdma::gss
