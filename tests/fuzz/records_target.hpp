// The replies that come only over TCP: NLM's, and any reply's record marking (RFC 5531, section 11).
#pragma once

#include "lib/nfs3/nlm_wire.hpp"
#include "lib/nfs3/procedure_call.hpp"
#include "rpc/record_reader.hpp"
#include "tests/fuzz/loopback.hpp"

namespace nfsrdma::fuzz::records {

inline Caller anyone() {
    static const rpc::Credential credential(rpc::AuthFlavor::none, {});
    return {&credential};
}

// Takes each record for the reply to a READ, as the TCP transport does.
class Reads final : public rpc::RecordReader::Handler {
public:
    static constexpr size_t sink_size = 1500;

    // Each READ's data, or nothing if its reply was refused.
    std::vector<std::optional<Blob>> outcomes;

    Reads() { call_.sink = call_.result().data.memory = io::Slice{sink_.data(), sink_.size()}; }

    std::optional<rpc::RecordReader::Destination> find_payload(io::ConstBytes start) override {
        auto decoder = xdr::Decoder::locating_payload(start);
        (void)call_.decode(decoder);
        const auto& location = decoder.payload_location();
        if (!location) return std::nullopt;
        require(location->length <= sink_size && location->position <= start.size(),
                "a payload lies out of bounds");
        return rpc::RecordReader::Destination{location->position, call_.sink.sub(0, location->length)};
    }

    Result<void> on_record(io::ConstBytes message, size_t placed) override {
        xdr::Decoder decoder(message, placed);
        call_.result().count = 0;
        const bool is_sound = call_.decode(decoder).has_value();
        outcomes.emplace_back();
        if (is_sound) outcomes.back().emplace(sink_.begin(), sink_.begin() + call_.result().count);
        return {};
    }

private:
    Blob sink_ = Blob(sink_size);
    nfs3::ProcedureCall<nfs3::Read> call_{anyone()};
};

// The reference: whole records, with nothing placed.
inline void reassemble(Bytes stream, Reads& reads) {
    Blob record;
    for (Input input(stream); !input.empty();) {
        const Bytes mark = input.take(4);
        if (mark.size() < 4) return;
        const auto word = io::load_big<uint32_t>(mark.data());
        const Bytes fragment = input.take(word & ~rpc::last_fragment_bit);
        if (fragment.size() < (word & ~rpc::last_fragment_bit)) return;
        add(record, fragment);
        if ((word & rpc::last_fragment_bit) != 0) (void)reads.on_record(std::exchange(record, {}), 0);
    }
}

inline bool run_marking(Input input) {
    const size_t stride = input.byte();
    const Bytes stream = input.rest();
    Reads expected;
    reassemble(stream, expected);
    Reads seen;
    rpc::RecordReader reader(seen);
    const Result<void> fed = loopback().feed(stream, stride_from(stride, stream.size()),
                                             [&reader] { return reader.read_from(loopback().stream); });
    // A refusal ends the connection, and with it the records that follow.
    if (!fed && expected.outcomes.size() > seen.outcomes.size()) {
        require(!expected.outcomes[seen.outcomes.size()], "a sound record was refused");
        expected.outcomes.resize(seen.outcomes.size());
    }
    require(seen.outcomes == expected.outcomes, "records were reassembled wrongly");
    return fed && !seen.outcomes.empty() && seen.outcomes.back();
}

inline Blob marking_seed() {
    Blob data(1201, std::byte{'d'});
    const nfs3::Read::Success results{
        nfs3::FileAttributes{}, 1201, true, {io::Slice{data.data(), data.size()}}};
    const Blob reply = xdr::to_bytes(rpc::ReplyHeader{}, 0U, results);
    constexpr uint32_t split = 1100;
    Blob seed = bytes_of({200});
    add(seed, xdr::to_bytes(split));
    add(seed, Bytes(reply).first(split));
    add(seed, xdr::to_bytes(static_cast<uint32_t>(reply.size() - split) | rpc::last_fragment_bit));
    add(seed, Bytes(reply).subspan(split));
    return seed;
}

inline bool run_nlm(Input input) {
    using nfs3::nlm::Action;
    constexpr std::array actions{Action::test, Action::lock, Action::unlock, Action::ping};
    const nfs3::nlm::Question question{actions.at(input.byte() % actions.size())};
    nfs3::nlm::LockCall call(question, anyone());
    const Bytes reply = input.rest();
    xdr::Decoder decoder(reply);
    if (!call.decode(decoder)) return false;
    require(decoder.position() <= call.max_reply(), "a reply is longer than its bound");
    xdr::Decoder shorter(reply.first(decoder.position() - 1));
    require(!call.decode(shorter), "a reply that was cut short passed");
    return true;
}

inline Blob nlm_seed() {
    Blob seed = bytes_of({0});
    add(seed, xdr::to_bytes(rpc::ReplyHeader{}, nfs3::Name{"cookie"}, nfs3::nlm::Status::denied, true, 7U,
                            nfs3::Name{"owner"}, uint64_t{1}, uint64_t{2}));
    return seed;
}

} // namespace nfsrdma::fuzz::records
