#include "lib/proto/operation_trace.hpp"

namespace nfsrdma {
namespace {

io::Task<void> run_and_report(trace::Tracer& tracer, const rpc::Call& call, io::Task<void> operation) {
    const uint64_t started = tracer.now();
    const Result<void> outcome = co_await operation;
    const bool has_status = !outcome && outcome.error().layer() == Layer::nfs;
    tracer.emit<trace::Event::nfs_done>(call.origin, outcome ? 0 : outcome.error().code(),
                                        has_status ? outcome.error().status() : 0, call.data_flow(),
                                        call.sink.size() + call.shape.payload.size(), tracer.now() - started,
                                        call.procedure.name);
    co_return outcome;
}

} // namespace

io::Task<void> traced(trace::Tracer& tracer, const rpc::Call& call, io::Task<void> operation) {
    if (!tracer.enabled(trace::Event::nfs_done)) return operation;
    return run_and_report(tracer, call, std::move(operation));
}

} // namespace nfsrdma
