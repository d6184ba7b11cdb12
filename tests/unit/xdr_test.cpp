// The XDR encoder, decoder and size bound, on one type that uses the whole vocabulary.
#include "lib/nfs3/wire.hpp"
#include "rpc/xdr/bound.hpp"
#include "tests/unit/support.hpp"

namespace nfsrdma::test {
namespace {

struct Everything {
    int32_t word = 0;
    int64_t hyper = 0;
    bool flag = false;
    std::array<std::byte, 3> fixed{};
    std::array<uint32_t, 2> pair{};
    std::optional<uint32_t> maybe;
    xdr::Opaque<6> opaque;
    xdr::String<9> text;
    xdr::Array<uint32_t, 3> array;
    xdr::Chain<uint32_t> chain;
    uint32_t narrow = 0;
    uint64_t wide = 0;
    XDR_FIELDS {
        codec(self.word, self.hyper, self.flag, self.fixed, self.pair, self.maybe, self.opaque, self.text,
              self.array, self.chain);
        codec.either(self.flag, self.wide, self.narrow);
    }
};

Everything sample() {
    Everything value{.word = -2,
                     .hyper = -3,
                     .flag = true,
                     .pair = {4, 5},
                     .maybe = 6,
                     .text = {"hello"},
                     .array = {{7, 8}},
                     .chain = {{9, 10}},
                     .wide = 0xb'0000'000c};
    value.fixed.fill(std::byte{0xaa});
    value.opaque.assign(bytes_of("a"));
    return value;
}

Blob sample_bytes() {
    return words({0xfffffffe, 0xffffffff, 0xfffffffd, 1, 0xaaaaaa00, 4, 5, 1, 6,  1, 0x61000000, 5,
                  0x68656c6c, 0x6f000000, 2,          7, 8,          1, 9, 1, 10, 0, 0xb,        0xc});
}

template <class T>
bool decodes(const Blob& bytes, T value = {}, size_t placed = 0) {
    xdr::Decoder decoder(bytes, placed);
    decoder(value);
    return decoder.ok();
}

TEST(XdrEncoder, WritesEveryKindOfFieldAndZeroesItsPads) {
    Blob output(sample_bytes().size(), std::byte{0xff});
    xdr::Encoder encoder(output);
    encoder(sample());
    EXPECT_EQ(output, sample_bytes());
}

TEST(XdrEncoder, CountsButNeverWritesPastAShortOutput) {
    const size_t whole = sample_bytes().size();
    for (size_t room = 0; room < whole; ++room) {
        Blob output(whole, std::byte{0x55});
        xdr::Encoder encoder(io::Bytes(output).first(room));
        encoder(sample());
        EXPECT_EQ(encoder.size(), whole);
        EXPECT_EQ(part(output, room), Blob(whole - room, std::byte{0x55})) << room;
    }
}

TEST(XdrEncoder, GathersAPayloadOrLeavesItOutWithItsPad) {
    Blob data = pattern(7);
    const auto slices = slices_of(data, 3);
    const xdr::Placed placed{io::Payload(slices)};
    EXPECT_EQ(xdr::to_bytes(1U, placed, 2U), words({1}) + counted(data) + words({2}));

    Blob output(12);
    xdr::Encoder encoder(output, xdr::Placing::omitted);
    encoder(1U, placed, 2U);
    EXPECT_EQ(output, words({1, 7, 2}));
    EXPECT_EQ(encoder.payload_position(), 8U);
    EXPECT_EQ(encoder.payload().size(), 7U);
}

TEST(XdrDecoder, ReadsEveryKindOfFieldAndLeavesTheRest) {
    const Blob input = sample_bytes() + words({99});
    xdr::Decoder decoder(input);
    const auto value = decoder.read<Everything>();
    ASSERT_TRUE(decoder.ok());
    EXPECT_EQ(value.hyper, -3);
    EXPECT_EQ(value.text.value, "hello");
    EXPECT_EQ(xdr::to_bytes(value), sample_bytes());
    EXPECT_EQ(part(decoder.rest(), 0), words({99}));
}

TEST(XdrDecoder, RefusesTruncationAtEveryLength) {
    const Blob whole = sample_bytes();
    for (size_t size = 0; size < whole.size(); ++size)
        EXPECT_FALSE(decodes<Everything>(part(whole, 0, size))) << size;
}

TEST(XdrDecoder, AcceptsALengthAtItsLimitAndNoMore) {
    for (const size_t size : {5U, 6U}) {
        const Blob input = counted(pattern(size));
        EXPECT_EQ(decodes<xdr::Opaque<5>>(input), size == 5);
        EXPECT_EQ(decodes<xdr::String<5>>(input), size == 5);
        EXPECT_EQ(decodes<xdr::Ignored<5>>(input), size == 5);
    }
    using Two = xdr::Array<uint32_t, 2>;
    EXPECT_TRUE(decodes<Two>(words({2, 1, 1})));
    EXPECT_FALSE(decodes<Two>(words({3, 1, 1, 1})));
}

TEST(XdrDecoder, AllocatesNothingForALengthThatIsOnlyClaimed) {
    for (const uint32_t claimed : {0x40000000U, 0xfffffffdU, 0xffffffffU}) {
        const Blob input = words({claimed, 1});
        EXPECT_FALSE(decodes<xdr::String<UINT32_MAX>>(input));
        xdr::Decoder decoder(input);
        EXPECT_LE((decoder.read<xdr::Array<uint32_t, UINT32_MAX>>().items.capacity()), 4U);
        EXPECT_FALSE(decoder.ok());
    }
}

TEST(XdrDecoder, GivesOnlyZeroesAfterAFault) {
    const Blob input = words({2, 7, 7, 7}) + counted(bytes_of("text"));
    xdr::Decoder decoder(input);
    EXPECT_FALSE(decoder.read<bool>());
    EXPECT_FALSE(decoder.ok());
    EXPECT_EQ(decoder.read<uint32_t>(), 0U);
    EXPECT_EQ(decoder.read<uint64_t>(), 0U);
    EXPECT_EQ(decoder.read<xdr::String<8>>().value, "");
}

TEST(XdrDecoder, ReplacesWhatAnEarlierAttemptLeft) {
    Everything value = sample();
    const Blob empty = xdr::to_bytes(Everything{});
    xdr::Decoder decoder(empty);
    decoder(value);
    EXPECT_EQ(xdr::to_bytes(value), empty);
}

TEST(XdrDecoder, ReadsALongChainWithoutRecursion) {
    const xdr::Chain<uint32_t> chain{std::vector<uint32_t>(200'000, 7)};
    const Blob input = xdr::to_bytes(chain);
    EXPECT_TRUE(xdr::Decoder(input).read<xdr::Chain<uint32_t>>().items == chain.items);
}

TEST(XdrDecoder, NeverOverrunsAPayloadsDestination) {
    Blob memory(8);
    EXPECT_FALSE(decodes(counted(pattern(6)), xdr::Placed{slice_of(memory).sub(0, 5)}));
    EXPECT_EQ(memory, Blob(8));
    EXPECT_TRUE(decodes(counted(pattern(5)), xdr::Placed{slice_of(memory).sub(0, 5)}));
    EXPECT_EQ(memory, pattern(5) + Blob(3));
}

TEST(XdrDecoder, APlacedLengthMayCountAPadOfAnySizeButNoMoreAndNoLess) {
    Blob memory(16);
    for (size_t placed = 0; placed <= memory.size(); ++placed)
        EXPECT_EQ(decodes(words({5}), xdr::Placed{slice_of(memory)}, placed), placed >= 5 && placed <= 8)
            << placed;
}

TEST(XdrDecoder, LocatesAPayloadFromTheStartOfItsMessage) {
    Blob memory(5000);
    const Blob start = words({0, 4097, 1, 4097});
    nfs3::Read::Success reply{.data = {slice_of(memory)}};
    auto decoder = xdr::Decoder::locating_payload(start);
    decoder(reply);
    const auto location = decoder.payload_location().value_or(xdr::Decoder::PayloadLocation{});
    EXPECT_EQ(location.position, 16U);
    EXPECT_EQ(location.length, 4097U);
}

TEST(XdrDecoder, RefusesNfsRepliesThatCannotBeTrue) {
    Blob memory(8);
    const nfs3::Read::Success read{.data = {slice_of(memory)}};
    EXPECT_TRUE(decodes(words({0, 4, 1}) + counted(pattern(4)), read));
    EXPECT_FALSE(decodes(words({0, 8, 1}) + counted(pattern(4)), read));
    for (uint32_t type = 0; type <= 8; ++type)
        EXPECT_EQ(decodes<nfs3::FileAttributes>(words({type}) + Blob(80)), type >= 1 && type <= 7) << type;
}

TEST(XdrBound, IsTheSizeOfTheLargestValue) {
    Everything largest = sample();
    largest.opaque.assign(pattern(6));
    largest.text.value = "123456789";
    largest.array.items = {1, 2, 3};
    largest.chain.items.clear();
    EXPECT_EQ(xdr::Bound::of<Everything>(), xdr::to_bytes(largest).size());
}

TEST(XdrBound, MatchesSizesWorkedOutFromTheRfcs) {
    constexpr size_t post_op_attr = 4 + 84;
    constexpr size_t wcc_data = 4 + 24 + post_op_attr;
    EXPECT_EQ(xdr::Bound::of<rpc::ReplyHeader>(), 12 + 8 + 400 + 4 + 8U);
    EXPECT_EQ(xdr::Bound::of<nfs3::Reply<nfs3::GetAttr>>(), 4 + 84U);
    EXPECT_EQ(xdr::Bound::of<nfs3::Reply<nfs3::Read>>(), 4 + post_op_attr + 12);
    EXPECT_EQ(xdr::Bound::of<nfs3::Reply<nfs3::Create>>(), 4 + 72 + post_op_attr + wcc_data);
    EXPECT_EQ(xdr::Bound::of<nfs3::Reply<nfs3::ReadLink>>(), 4 + post_op_attr + 4 + 4096);
}

} // namespace
} // namespace nfsrdma::test
