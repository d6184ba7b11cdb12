#include "lib/nfs4/wire.hpp"

#include "lib/proto/status.hpp"

namespace nfsrdma::nfs4 {

Error error_of(Status status) {
    const auto number = static_cast<uint32_t>(status);
    const auto as = [number](int code) { return Error(Layer::nfs, code, number); };
    const auto told = [number](int code, const char* message) {
        return Error(Layer::nfs, code, message, number);
    };
    switch (number) {
    case 10005: return as(ERANGE); // TOOSMALL
    case 10010: return as(EAGAIN); // DENIED
    case 10012:                    // LOCKED
    case 10015: return as(EACCES); // SHARE_DENIED
    case 10014: return as(ESTALE); // FHEXPIRED
    case 10016:                    // WRONGSEC
        return told(EPERM, "the export does not allow this security flavour");
    case 10019: // MOVED
        return told(EREMOTE, "the file system has moved to another server, and migration is not followed");
    case 10021: return told(EPROTONOSUPPORT, "the server does not speak this minor version of NFSv4");
    case 10027: return nfs_error(10003); // NOT_SAME, of a directory's verifier
    case 10028:                          // LOCK_RANGE
    case 10032:                          // ATTRNOTSUPP
    case 10043:                          // LOCK_NOTSUPP
    case 10044:                          // OP_ILLEGAL
    case 10090:                          // UNION_NOTSUPP
    case 10091:                          // OFFLOAD_DENIED
    case 10094: return as(EOPNOTSUPP);   // OFFLOAD_NO_REQS
    case 10029: return as(ELOOP);        // SYMLINK
    case 10038: return as(EBADF);        // OPENMODE
    case 10039: return told(EINVAL, "the server does not know that owner or group");
    case 10040:                    // BADCHAR
    case 10041:                    // BADNAME
    case 10042:                    // BAD_RANGE
    case 10083: return as(EINVAL); // WRONG_TYPE
    case 10045: return as(EDEADLK);
    case 10046: return as(EBUSY);   // FILE_OPEN
    case 10095: return as(ENODATA); // NOXATTR
    case 10096: return as(E2BIG);   // XATTR2BIG
    default: return nfs_error(number);
    }
}

Status status_of(const Result<void>& outcome) {
    return !outcome && outcome.error().layer() == Layer::nfs ? static_cast<Status>(outcome.error().status())
                                                             : Status::ok;
}

bool is_revoked(Status status) {
    return status == Status::expired || status == Status::admin_revoked ||
           status == Status::delegation_revoked;
}

bool is_lost_state(Status status) {
    return is_revoked(status) || status == Status::bad_stateid || status == Status::stale_stateid ||
           status == Status::bad_seqid;
}

} // namespace nfsrdma::nfs4
