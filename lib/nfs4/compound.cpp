#include "lib/nfs4/compound.hpp"

namespace nfsrdma::nfs4 {
namespace {

// The server echoes the tag, so an empty one keeps the reply's bound exact.
using EmptyTag = xdr::Ignored<0>;
constexpr uint32_t illegal_opcode = 10044;

} // namespace

bool Compound::modifies() const {
    return std::ranges::any_of(steps(), &Step::modifies);
}

Result<void> Compound::outcome() const {
    const auto is_done = [](const Step* step) { return !step->modifies || step->succeeded(); };
    if (status_ == Status::ok || (modifies() && std::ranges::all_of(steps(), is_done))) return {};
    return error_of(status_);
}

void Compound::rely_on_request_cache() {
    is_cached_by_server = modifies() && !review;
    if (!is_cached_by_server) return;
    retry =
        measure().payload.empty() ? rpc::Retry::from_same_address : rpc::Retry::preferably_from_same_address;
}

void Compound::encode_arguments(xdr::Encoder& encoder) const {
    encoder(EmptyTag{}, minor_version, static_cast<uint32_t>(count_ + (sequence != nullptr ? 1 : 0)));
    for_each_step([&](const Step& step) {
        encoder(step.opcode);
        step.encode(encoder);
    });
}

void Compound::decode_results(xdr::Decoder& decoder) {
    xdr::Ignored<opaque_limit> tag;
    decoder(status_, tag);
    auto left = decoder.read<uint32_t>();
    bool all_succeeded = true;
    for_each_step([&](Step& step) {
        step.status.reset();
        if (left > 0 && all_succeeded) {
            --left;
            const auto answered = decoder.read<uint32_t>();
            const auto status = decoder.read<Status>();
            decoder.require(answered == step.opcode || (answered == illegal_opcode && status != Status::ok));
            // A missing word decodes as 0, which would mean success.
            if (decoder.ok()) step.status = status;
            step.decode(decoder, server);
        }
        all_succeeded = all_succeeded && step.succeeded();
    });
    decoder.require(left == 0 && all_succeeded == (status_ == Status::ok));
}

size_t Compound::max_results() const {
    size_t size = 3 * xdr::unit; // the status, the tag and the count
    for_each_step([&](const Step& step) { size += 2 * xdr::unit + step.max_result(); });
    return size;
}

} // namespace nfsrdma::nfs4
