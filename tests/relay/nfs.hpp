// The little of NFS that the relay reads and rewrites (RFC 1813; RFC 8881, section 18).
#pragma once

#include "tests/relay/script.hpp"
#include "tests/relay/socket.hpp"

namespace nfsrdma::relay {

struct Procedure {
    uint32_t version = 0;
    // In version 4, the operation that the COMPOUND is for.
    uint32_t number = 0;
    // READDIRPLUS goes by READDIR, so that one rule serves every version.
    std::string_view name = "OTHER";
    uint32_t minor_version = 0;

    static Procedure of(io::ConstBytes call);
    // Linux's server keeps the replies to these.
    bool is_cached() const;
};

// Just past the length word of a successful READ's data.
std::optional<size_t> find_read_data(const Procedure& procedure, io::ConstBytes reply);

// Changes the verifier of a successful WRITE or COMMIT, and leaves any other reply alone.
void salt_verifier(const Procedure& procedure, io::Bytes reply, uint32_t salt);

// A reply to a READDIR that is broken as one of the faults says. Empty if none applies.
Message forge_listing(const Procedure& procedure, io::ConstBytes reply, const Faults& faults,
                      uint64_t& last_cookie);

} // namespace nfsrdma::relay
