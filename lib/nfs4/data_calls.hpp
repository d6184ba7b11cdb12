// READ, WRITE and COMMIT, to the server that was mounted or to a data server.
#pragma once

#include "lib/nfs4/compound.hpp"
#include "lib/nfs4/file_wire.hpp"

namespace nfsrdma::nfs4 {

// A READ or WRITE also has the largest credential and handle in its message.
inline size_t room_for_data(uint32_t largest_message) {
    constexpr uint32_t overhead = 1024;
    return largest_message - std::min(largest_message, overhead);
}

// A READ is always last and alone in its COMPOUND, so that the server can place it directly.
struct ReadCall {
    ReadCall(Caller caller, const FileHandle& file, StateId stateid, uint64_t offset, io::Payload destination)
        : put(file),
          fetch(stateid, offset, static_cast<uint32_t>(destination.size())),
          compound("READ", caller, put, fetch) {
        compound.sink = fetch.result.data.memory = destination;
    }
    ReadReply reply() const { return {fetch.result.data.length, fetch.result.at_end}; }

    Op<PutFh> put;
    Op<Read> fetch;
    Compound compound;
};

struct WriteCall {
    WriteCall(Caller caller, const FileHandle& file, StateId stateid, uint64_t offset, io::Payload source,
              Stability stability)
        : put(file),
          store(stateid, offset, stability, xdr::Placed{source}),
          compound("WRITE", caller, put, store) {}
    WriteReply reply() const { return {store.result.count, store.result.stability, store.result.verifier}; }

    Op<PutFh> put;
    Op<Write> store;
    Compound compound;
};

struct CommitCall {
    CommitCall(Caller caller, const FileHandle& file)
        : put(file), compound("COMMIT", caller, put, stabilise) {}

    Op<PutFh> put;
    Op<Commit> stabilise;
    Compound compound;
};

} // namespace nfsrdma::nfs4
