#include "tests/relay/nfs.hpp"

#include "rpc/xdr/decoder.hpp"
#include "rpc/xdr/encoder.hpp"

namespace nfsrdma::relay {
namespace {

constexpr uint32_t nfs_program = 100003;
constexpr uint32_t readdirplus = 17;
constexpr size_t any_length = UINT32_MAX;

constexpr std::array<std::string_view, 22> names3{
    "NULL",    "GETATTR", "SETATTR", "LOOKUP", "ACCESS",   "READLINK", "READ",   "WRITE",
    "CREATE",  "MKDIR",   "SYMLINK", "MKNOD",  "REMOVE",   "RMDIR",    "RENAME", "LINK",
    "READDIR", "READDIR", "FSSTAT",  "FSINFO", "PATHCONF", "COMMIT"};

// The operations that lead up to the one that a COMPOUND is for.
enum Leading : uint32_t {
    op_access = 3,
    op_getattr = 9,
    op_getfh = 10,
    op_lookup = 15,
    op_nverify = 17,
    op_putfh = 22,
    op_putrootfh = 24,
    op_restorefh = 31,
    op_savefh = 32,
    op_verify = 37,
    op_sequence = 53,
};

std::string_view name4(uint32_t operation) {
    switch (operation) {
    case op_access: return "ACCESS";
    case 4: return "CLOSE";
    case 5: return "COMMIT";
    case 6: return "CREATE";
    case op_getattr: return "GETATTR";
    case 11: return "LINK";
    case 12: return "LOCK";
    case 13: return "LOCKT";
    case 14: return "LOCKU";
    case op_lookup: return "LOOKUP";
    case 18: return "OPEN";
    case 25: return "READ";
    case 26: return "READDIR";
    case 27: return "READLINK";
    case 28: return "REMOVE";
    case 29: return "RENAME";
    case 34: return "SETATTR";
    case 38: return "WRITE";
    case 41: return "BIND_CONN_TO_SESSION";
    case 42: return "EXCHANGE_ID";
    case 43: return "CREATE_SESSION";
    case op_sequence: return "SEQUENCE";
    default: return "OTHER";
    }
}

void skip_words(xdr::Decoder& decoder, size_t count) {
    for (; count > 0 && decoder.ok(); --count) decoder.read<uint32_t>();
}

void skip_attributes4(xdr::Decoder& decoder) {
    skip_words(decoder, decoder.read<uint32_t>());
    decoder.opaque(any_length);
}

// False if the operation is not a leading one.
bool skip_arguments(xdr::Decoder& decoder, uint32_t operation) {
    switch (operation) {
    case op_sequence: skip_words(decoder, 8); return true;
    case op_access: skip_words(decoder, 1); return true;
    case op_getattr: skip_words(decoder, decoder.read<uint32_t>()); return true;
    case op_putfh:
    case op_lookup: decoder.opaque(any_length); return true;
    case op_verify:
    case op_nverify: skip_attributes4(decoder); return true;
    case op_getfh:
    case op_putrootfh:
    case op_restorefh:
    case op_savefh: return true;
    default: return false;
    }
}

void skip_results(xdr::Decoder& decoder, uint32_t operation) {
    if (operation == op_sequence) skip_words(decoder, 9);
    if (operation == op_access) skip_words(decoder, 2);
    if (operation == op_getattr) skip_attributes4(decoder);
    if (operation == op_getfh) decoder.opaque(any_length);
}

void skip_reply_header(xdr::Decoder& decoder) {
    skip_words(decoder, 2);
    decoder.require(decoder.read<uint32_t>() == 0);
    skip_words(decoder, 1);
    decoder.opaque(any_length);
    decoder.require(decoder.read<uint32_t>() == 0);
}

// Leaves the decoder at the procedure's own status, or failed.
xdr::Decoder at_status(const Procedure& procedure, io::ConstBytes reply) {
    xdr::Decoder decoder(reply);
    skip_reply_header(decoder);
    if (procedure.version == 3) return decoder;
    skip_words(decoder, 1);
    decoder.opaque(any_length);
    skip_words(decoder, 1);
    while (decoder.ok()) {
        const auto operation = decoder.read<uint32_t>();
        if (operation == procedure.number) break;
        decoder.require(decoder.read<uint32_t>() == 0);
        skip_results(decoder, operation);
    }
    return decoder;
}

xdr::Decoder at_results(const Procedure& procedure, io::ConstBytes reply) {
    xdr::Decoder decoder = at_status(procedure, reply);
    decoder.require(decoder.read<uint32_t>() == 0);
    return decoder;
}

void skip_optional(xdr::Decoder& decoder, size_t words) {
    if (decoder.read<bool>()) skip_words(decoder, words);
}

constexpr size_t fattr3_words = 21;
constexpr size_t wcc_attr_words = 6;

void encode_entry(xdr::Encoder& encoder, const Procedure& procedure, std::string_view name, uint64_t cookie) {
    encoder(true, cookie, static_cast<uint32_t>(name.size()));
    encoder.raw(std::as_bytes(std::span(name)));
    // In version 3 the first number was the file's id. No entry has attributes or a handle.
    encoder.when(procedure.version == 3, cookie);
    encoder.when(procedure.version == 4 || procedure.number == readdirplus, 0U, 0U);
}

} // namespace

Procedure Procedure::of(io::ConstBytes call) {
    xdr::Decoder decoder(call);
    Procedure procedure;
    skip_words(decoder, 3);
    decoder.require(decoder.read<uint32_t>() == nfs_program);
    decoder(procedure.version, procedure.number);
    if (!decoder.ok()) return {};
    if (procedure.version == 3 || procedure.number == 0) {
        if (procedure.number < names3.size()) procedure.name = names3.at(procedure.number);
        return procedure;
    }
    for (int credential_then_verifier = 0; credential_then_verifier < 2; ++credential_then_verifier) {
        skip_words(decoder, 1);
        decoder.opaque(any_length);
    }
    decoder.opaque(any_length);
    decoder(procedure.minor_version);
    for (auto left = decoder.read<uint32_t>(); left > 0 && decoder.ok(); --left) {
        const auto operation = decoder.read<uint32_t>();
        const bool leads = skip_arguments(decoder, operation);
        // What follows a LOOKUP or an ACCESS only describes its result.
        if (!leads || (procedure.number != op_lookup && procedure.number != op_access))
            procedure.number = operation;
        if (!leads) break;
    }
    procedure.name = name4(procedure.number);
    return procedure;
}

bool Procedure::is_cached() const {
    // CREATE, LINK, REMOVE, RENAME, SETATTR and WRITE, where there is no session.
    if (version == 4 && minor_version == 0)
        return std::ranges::count(std::array{6U, 11U, 28U, 29U, 34U, 38U}, number) > 0;
    // SETATTR, and WRITE to LINK.
    return version == 3 && (number == 2 || (number >= 7 && number <= 15));
}

std::optional<size_t> find_read_data(const Procedure& procedure, io::ConstBytes reply) {
    if (procedure.name != "READ") return std::nullopt;
    xdr::Decoder decoder = at_results(procedure, reply);
    if (procedure.version == 3) skip_optional(decoder, fattr3_words);
    skip_words(decoder, procedure.version == 3 ? 2 : 1);
    const size_t position = decoder.position() + xdr::unit;
    decoder.opaque(any_length);
    return decoder.ok() ? std::optional(position) : std::nullopt;
}

void salt_verifier(const Procedure& procedure, io::Bytes reply, uint32_t salt) {
    if (salt == 0 || (procedure.name != "WRITE" && procedure.name != "COMMIT")) return;
    xdr::Decoder decoder = at_results(procedure, reply);
    if (procedure.version == 3) {
        skip_optional(decoder, wcc_attr_words);
        skip_optional(decoder, fattr3_words);
    }
    if (procedure.name == "WRITE") skip_words(decoder, 2);
    const size_t position = decoder.position();
    const auto verifier = decoder.read<uint64_t>();
    if (decoder.ok()) io::store_big(&reply[position], verifier ^ salt);
}

Message forge_listing(const Procedure& procedure, io::ConstBytes reply, const Faults& faults,
                      uint64_t& last_cookie) {
    const bool is_stuck = faults.contains(Fault::stuck_cookie);
    const bool has_slash = faults.contains(Fault::slash_in_name);
    const bool is_unterminated = faults.contains(Fault::unterminated_page);
    if (procedure.name != "READDIR") return {};
    if (!is_stuck && !has_slash && !is_unterminated && !faults.contains(Fault::endless_directory)) return {};
    const xdr::Decoder kept = at_status(procedure, reply);
    if (!kept.ok()) return {};

    // The server may have refused a forged cookie, so the first status is overwritten as well.
    constexpr size_t page_room = 16384;
    constexpr size_t page_entries = 256;
    Message forged(kept.position() + page_room);
    xdr::Encoder encoder(forged);
    encoder.raw(reply.first(kept.position()));
    encoder(0U);
    xdr::Decoder first_status(reply);
    skip_reply_header(first_status);
    io::store_big(&forged[first_status.position()], 0U);

    encoder.when(procedure.version == 3, false);
    encoder(uint64_t{0});
    if (is_stuck || has_slash) {
        encode_entry(encoder, procedure, has_slash ? "../outside" : "again", 7);
    } else {
        for (size_t entry = 0; entry < page_entries; ++entry) {
            ++last_cookie;
            encode_entry(encoder, procedure, std::to_string(last_cookie), last_cookie);
        }
    }
    is_unterminated ? encoder(true) : encoder(false, has_slash);
    forged.resize(encoder.size());
    return forged;
}

} // namespace nfsrdma::relay
