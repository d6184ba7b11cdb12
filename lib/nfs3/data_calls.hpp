// READ and WRITE, to the server that was mounted or to a data server.
#pragma once

#include "lib/nfs3/convert.hpp"
#include "lib/nfs3/procedure_call.hpp"

namespace nfsrdma::nfs3 {

struct ReadCall {
    ReadCall(Caller caller, const FileHandle& file, uint64_t offset, io::Payload destination)
        : request(caller) {
        request.arguments = {to_wire(file), offset, static_cast<uint32_t>(destination.size())};
        request.sink = request.result().data.memory = destination;
    }
    ReadReply reply() { return {request.result().count, request.result().at_end}; }

    ProcedureCall<Read> request;
};

struct WriteCall {
    WriteCall(Caller caller, const FileHandle& file, uint64_t offset, io::Payload source, Stability stability)
        : request(caller) {
        request.arguments = {
            {to_wire(file), offset, static_cast<uint32_t>(source.size())}, stability, {source}};
    }
    WriteReply reply() {
        const Write::Arguments& sent = request.arguments;
        const Write::Success& result = request.result();
        WriteReply reply{result.count, result.stability, result.verifier};
        if (result.file.after && may_be_kept(sent.range.offset, sent.range.count, sent.stability))
            reply.after.emplace(from_wire(*result.file.after));
        return reply;
    }

    ProcedureCall<Write> request;
};

} // namespace nfsrdma::nfs3
