// Our RPC and NFSv3 codecs against libtirpc's.
//
// Twins pin each encoder to the same values. XDR gives a value only one encoding, so a decoder
// whose result encodes to the same bytes again has found those values too.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <rpc/rpc.h>

#include "lib/nfs3/procedure_call.hpp"
#include "rpc/null_call.hpp"
#include "tests/unit/twins.hpp"

namespace nfsrdma::test {
namespace {

template <class T>
using Codec = bool_t (*)(XDR*, T*);

template <class T>
size_t run_codec(Codec<T> codec, T& value, Blob& bytes, xdr_op operation) {
    XDR stream{};
    xdrmem_create(&stream, reinterpret_cast<char*>(bytes.data()), static_cast<u_int>(bytes.size()),
                  operation);
    RC_ASSERT(codec(&stream, &value) == TRUE);
    return xdr_getpos(&stream);
}

template <class T>
Blob their_encoding(Codec<T> codec, T& value) {
    Blob bytes(16384);
    bytes.resize(run_codec(codec, value, bytes, XDR_ENCODE));
    return bytes;
}

// Decodes all of the bytes, shows the value to `check`, and frees it.
template <class T, class Check>
void their_decoding(Codec<T> codec, Blob bytes, const Check& check) {
    T value{};
    RC_ASSERT(run_codec(codec, value, bytes, XDR_DECODE) == bytes.size());
    check(value);
    run_codec(codec, value, bytes, XDR_FREE);
}

template <class Called, class Theirs>
void check_arguments(uint32_t number, Codec<Theirs> codec) {
    Twins twins;
    typename Called::Arguments ours{};
    Theirs theirs{};
    twins(ours, theirs);
    const Blob bytes = xdr::to_bytes(ours);
    RC_ASSERT(uint32_t{Called::number} == number);
    RC_ASSERT(bytes == their_encoding(codec, theirs));
    their_decoding(codec, bytes,
                   [&](Theirs& decoded) { RC_ASSERT(their_encoding(codec, decoded) == bytes); });
}

template <class Called>
void check_decoding(const Blob& bytes) {
    constexpr bool is_read = std::is_same_v<Called, nfs3::Read>;
    Blob memory(64);
    nfs3::Reply<Called> reply;
    if constexpr (is_read) reply.success.data.memory = slice_of(memory);
    for (size_t size = 0; size < bytes.size(); size += 1 + size / 64) {
        xdr::Decoder truncated(io::ConstBytes(bytes).first(size));
        truncated(reply);
        RC_ASSERT_FALSE(truncated.ok());
    }
    xdr::Decoder decoder(bytes);
    decoder(reply);
    RC_ASSERT(decoder.ok() && decoder.rest().empty());
    if constexpr (is_read) reply.success.data.memory = slice_of(memory).sub(0, reply.success.data.length);
    RC_ASSERT(xdr::to_bytes(reply) == bytes);

    size_t unbounded = 0;
    if constexpr (is_read) unbounded = xdr::padded(reply.success.data.length);
    if constexpr (requires { reply.success.entries; })
        unbounded = xdr::to_bytes(reply.success.entries).size() - 4;
    RC_ASSERT(bytes.size() <= xdr::Bound::of<nfs3::Reply<Called>>() + unbounded);
}

template <class Called, class Theirs, class Arms>
void check_results(Codec<Theirs> codec, Arms Theirs::* arms) {
    for (const uint32_t status : {0U, 1 + Twins::below(10008)}) {
        Twins twins;
        nfs3::Reply<Called> ours{};
        Theirs theirs{};
        ours.status = theirs.status = status;
        if (status == 0) twins(ours.success, (theirs.*arms).resok);
        if constexpr (requires(Arms arm) { arm.resfail; }) {
            if (status != 0) twins(ours.failure, (theirs.*arms).resfail);
        }
        const Blob bytes = their_encoding(codec, theirs);
        RC_ASSERT(xdr::to_bytes(ours) == bytes);
        check_decoding<Called>(bytes);
    }
}

// A macro, because rpcgen derives the names of a type's codec and of its union from the type's.
#define DIFFERENTIAL(label, number, Called, arguments, results)      \
    RC_GTEST_PROP(Nfs3AgainstTirpc, label, ()) {                     \
        RC_ASSERT(std::string(Called::name) == #label);              \
        check_arguments<Called>(number, xdr_##arguments);            \
        check_results<Called>(xdr_##results, &results::results##_u); \
    }

DIFFERENTIAL(GETATTR, 1, nfs3::GetAttr, nfs_fh3, GETATTR3res)
DIFFERENTIAL(SETATTR, 2, nfs3::SetAttr, SETATTR3args, SETATTR3res)
DIFFERENTIAL(LOOKUP, 3, nfs3::Lookup, diropargs3, LOOKUP3res)
DIFFERENTIAL(ACCESS, 4, nfs3::Access, ACCESS3args, ACCESS3res)
DIFFERENTIAL(READLINK, 5, nfs3::ReadLink, nfs_fh3, READLINK3res)
DIFFERENTIAL(READ, 6, nfs3::Read, READ3args, READ3res)
DIFFERENTIAL(WRITE, 7, nfs3::Write, WRITE3args, WRITE3res)
DIFFERENTIAL(CREATE, 8, nfs3::Create, CREATE3args, CREATE3res)
DIFFERENTIAL(MKDIR, 9, nfs3::MakeDirectory, MKDIR3args, CREATE3res)
DIFFERENTIAL(SYMLINK, 10, nfs3::Symlink, SYMLINK3args, CREATE3res)
DIFFERENTIAL(MKNOD, 11, nfs3::MakeNode, MKNOD3args, CREATE3res)
DIFFERENTIAL(REMOVE, 12, nfs3::Remove, diropargs3, REMOVE3res)
DIFFERENTIAL(RMDIR, 13, nfs3::RemoveDirectory, diropargs3, REMOVE3res)
DIFFERENTIAL(RENAME, 14, nfs3::Rename, RENAME3args, RENAME3res)
DIFFERENTIAL(LINK, 15, nfs3::Link, LINK3args, LINK3res)
DIFFERENTIAL(READDIR, 16, nfs3::ReadDir<false>, READDIR3args, READDIR3res)
DIFFERENTIAL(READDIRPLUS, 17, nfs3::ReadDir<true>, READDIRPLUS3args, READDIRPLUS3res)
DIFFERENTIAL(FSSTAT, 18, nfs3::FsStat, nfs_fh3, FSSTAT3res)
DIFFERENTIAL(FSINFO, 19, nfs3::FsInfo, nfs_fh3, FSINFO3res)
DIFFERENTIAL(PATHCONF, 20, nfs3::PathConf, nfs_fh3, PATHCONF3res)
DIFFERENTIAL(COMMIT, 21, nfs3::Commit, READ3args, COMMIT3res)

void check_auth_sys(const opaque_auth& credential, rpc::Identity identity) {
    identity.groups.resize(std::min<size_t>(identity.groups.size(), NGRPS));
    const Blob body = bytes_of({credential.oa_base, credential.oa_length});
    their_decoding(xdr_authunix_parms, body, [&](authunix_parms& decoded) {
        RC_ASSERT(decoded.aup_machname == rpc::machine_name());
        const rpc::Identity seen{
            decoded.aup_uid, decoded.aup_gid, {decoded.aup_gids, decoded.aup_gids + decoded.aup_len}};
        RC_ASSERT(seen == identity);
        RC_ASSERT(their_encoding(xdr_authunix_parms, decoded) == body);
    });
}

RC_GTEST_PROP(RpcAgainstTirpc, CallHeaderAndCredential, (bool is_sys)) {
    rpc::Identity identity{Twins::word(), Twins::word(), std::vector<uint32_t>(Twins::below(24))};
    std::ranges::generate(identity.groups, Twins::word);
    const rpc::Credential credential(is_sys ? rpc::AuthFlavor::sys : rpc::AuthFlavor::none, identity);
    rpc::NullCall call({Twins::word(), Twins::word(), Twins::word(), "NULL"}, {&credential});
    call.origin.xid = Twins::word();
    Blob bytes(call.measure().size);
    xdr::Encoder encoder(bytes);
    call.encode(encoder);

    their_decoding(xdr_callmsg, bytes, [&](rpc_msg& message) {
        const call_body& body = message.rm_call;
        RC_ASSERT(message.rm_xid == call.xid());
        RC_ASSERT(body.cb_prog == call.procedure.program);
        RC_ASSERT(body.cb_vers == call.procedure.version);
        RC_ASSERT(body.cb_proc == call.procedure.number);
        RC_ASSERT(body.cb_cred.oa_flavor == (is_sys ? AUTH_SYS : AUTH_NONE));
        RC_ASSERT(body.cb_verf.oa_flavor == AUTH_NONE && body.cb_verf.oa_length == 0U);
        RC_ASSERT(their_encoding(xdr_callmsg, message) == bytes);
        if (is_sys) check_auth_sys(body.cb_cred, identity);
    });
}

bool_t no_results(XDR* /*stream*/, ...) {
    return TRUE;
}

rpc::ReplyHeader our_decoding(rpc_msg& message) {
    message.rm_xid = Twins::word();
    message.rm_direction = REPLY;
    const Blob bytes = their_encoding(xdr_replymsg, message);
    xdr::Decoder decoder(bytes);
    const auto header = decoder.read<rpc::ReplyHeader>();
    RC_ASSERT(decoder.ok() && decoder.rest().empty());
    RC_ASSERT(header.xid == message.rm_xid);
    RC_ASSERT(bytes.size() <= xdr::Bound::of<rpc::ReplyHeader>());
    return header;
}

int errno_of(const rpc::ReplyHeader& header) {
    const Result<void> outcome = header.outcome({});
    return outcome ? 0 : outcome.error().code();
}

RC_GTEST_PROP(RpcAgainstTirpc, AcceptedReplyHeader, (uint32_t low, uint32_t high)) {
    for (const auto& [status, code] : {std::pair{SUCCESS, 0},
                                       {PROG_UNAVAIL, EPFNOSUPPORT},
                                       {PROG_MISMATCH, EPROTONOSUPPORT},
                                       {PROC_UNAVAIL, EOPNOTSUPP},
                                       {GARBAGE_ARGS, EIO},
                                       {SYSTEM_ERR, EIO}}) {
        std::string verifier(Twins::below(MAX_AUTH_BYTES + 1), 'v');
        rpc_msg message{};
        message.rm_reply.rp_stat = MSG_ACCEPTED;
        accepted_reply& reply = message.acpted_rply;
        reply.ar_verf = {AUTH_SHORT, verifier.data(), static_cast<u_int>(verifier.size())};
        reply.ar_stat = status;
        if (status == SUCCESS) reply.ar_results.proc = no_results;
        if (status == PROG_MISMATCH) reply.ar_vers = {low, high};

        const rpc::ReplyHeader header = our_decoding(message);
        RC_ASSERT(static_cast<accept_stat>(header.accepted.status) == status);
        RC_ASSERT(errno_of(header) == code);
        if (status == PROG_MISMATCH)
            RC_ASSERT(header.accepted.versions.low == low && header.accepted.versions.high == high);
    }
}

RC_GTEST_PROP(RpcAgainstTirpc, RejectedReplyHeader, (uint32_t low, uint32_t high)) {
    rpc_msg message{};
    message.rm_reply.rp_stat = MSG_DENIED;
    rejected_reply& reply = message.rjcted_rply;
    reply.rj_stat = RPC_MISMATCH;
    reply.rj_vers = {low, high};
    rpc::ReplyHeader header = our_decoding(message);
    RC_ASSERT(header.rejected.versions.low == low && header.rejected.versions.high == high);
    RC_ASSERT(errno_of(header) == EPROTONOSUPPORT);

    reply.rj_stat = AUTH_ERROR;
    reply.rj_why = static_cast<auth_stat>(1 + Twins::below(AUTH_FAILED));
    header = our_decoding(message);
    RC_ASSERT(static_cast<auth_stat>(header.rejected.auth_status) == reply.rj_why);
    RC_ASSERT(errno_of(header) == EACCES);
}

} // namespace
} // namespace nfsrdma::test
