// The COMPOUNDs that both the backend and its carriers send.
#pragma once

#include "lib/nfs4/compound.hpp"
#include "lib/nfs4/file_wire.hpp"

namespace nfsrdma::nfs4 {

// A READ is always last and alone in its COMPOUND, so that the server can place it directly.
struct ReadCall {
    ReadCall(const OpenFile& file, StateId stateid, uint64_t offset, io::Payload destination)
        : put(file.handle),
          fetch(stateid, offset, static_cast<uint32_t>(destination.size())),
          compound("READ", file.caller(), put, fetch) {
        compound.sink = fetch.result.data.memory = destination;
    }
    ReadReply reply() const { return {fetch.result.data.length, fetch.result.at_end}; }

    Op<PutHandle> put;
    Op<Read> fetch;
    Compound compound;
};

struct WriteCall {
    WriteCall(const OpenFile& file, StateId stateid, uint64_t offset, io::Payload source, Stability stability)
        : put(file.handle),
          store(stateid, offset, stability, xdr::Placed{source}),
          compound("WRITE", file.caller(), put, store) {}
    WriteReply reply() const { return {store.result.count, store.result.stability, store.result.verifier}; }

    Op<PutHandle> put;
    Op<Write> store;
    Compound compound;
};

} // namespace nfsrdma::nfs4
