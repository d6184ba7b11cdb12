// What the server's RPC layer needs of a version of NFS.
#pragma once

#include "tests/simulation/storage.hpp"

namespace nfsrdma::simulation {

template <class... Fields>
void append(Blob& bytes, const Fields&... fields) {
    const Blob more = xdr::to_bytes(fields...);
    bytes.insert(bytes.end(), more.begin(), more.end());
}

struct Invocation {
    uint32_t xid = 0;
    uint32_t procedure = 0;
    std::string source;
    // It takes effect at once, but counts as running until then.
    io::TimePoint ends;
    uint32_t program = 0;
};

struct Answer {
    Blob results;
    // A READ's, which follows the results. Its length is their last word.
    Blob data;
};

class Service : io::NonMovable {
public:
    virtual ~Service() = default;
    // Nothing, for a call that is dropped.
    virtual std::optional<Answer> run(const Invocation& call, xdr::Decoder& arguments) = 0;
    virtual void restart() = 0;
};

} // namespace nfsrdma::simulation
