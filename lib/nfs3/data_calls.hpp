// The calls that both the backend and its carriers make.
#pragma once

#include "lib/nfs3/convert.hpp"
#include "lib/nfs3/request.hpp"
#include "rpc/path_vetter.hpp"

namespace nfsrdma::nfs3 {

struct ReadCall {
    ReadCall(Caller caller, const FileHandle& file, uint64_t offset, io::Payload destination)
        : request(caller) {
        request.arguments = {to_wire(file), offset, static_cast<uint32_t>(destination.size())};
        request.sink = request.result().data.memory = destination;
    }
    ReadReply reply() { return {request.result().count, request.result().at_end}; }

    Request<Read> request;
};

struct WriteCall {
    WriteCall(const OpenFile& file, uint64_t offset, io::Payload source, Stability stability)
        : request(file.caller()) {
        request.arguments = {
            {to_wire(file.handle), offset, static_cast<uint32_t>(source.size())}, stability, {source}};
    }
    WriteReply reply() {
        return {request.result().count, request.result().stability, request.result().verifier};
    }

    Request<Write> request;
};

// Version 3 has no name for a server, so it is known by its answer for the root's handle. `path` may be null.
io::Task<rpc::PathVetter::Verdict> vet_by_root(rpc::Client& client, rpc::Path* path, Caller mounter,
                                               const Entry& root);

} // namespace nfsrdma::nfs3
