// A dma-buf's bytes are never inlined, padded or copied, whatever the sizes and the server.
#include <gtest/gtest.h>

#include "xprtrdma/plan.hpp"

namespace nfsrdma::rdma {
namespace {

class DeviceMemory : public testing::Test {
protected:
    io::Payload first(size_t size) { return region_.slice().sub(0, size); }

    std::array<std::byte, 8> bytes_{};
    io::Region region_{bytes_, {true, std::make_shared<const io::DmaBuf>()}};
    const PlanLimits limits_{.send_threshold = 1024,
                             .receive_threshold = 1024,
                             .max_segments = 8,
                             .bounce_below = 4096,
                             .pads_sinks = true,
                             .copies_applications_memory = true};
};

TEST_F(DeviceMemory, EvenOneByteIsAChunkOfItsOwn) {
    const Plan read = plan_chunks({.size = 100}, 100, first(1), limits_);
    EXPECT_EQ(read.reply_form, ReplyForm::write_chunk);
    EXPECT_TRUE(read.is_direct());
    const Plan write = plan_chunks({.size = 100, .payload = first(1)}, 100, {}, limits_);
    EXPECT_EQ(write.call_form, CallForm::read_chunk);
    EXPECT_TRUE(write.is_direct());
}

TEST_F(DeviceMemory, ALongMessageShowsThatItWouldBeCopied) {
    EXPECT_FALSE(plan_chunks({.size = 100}, 2000, first(4), limits_).is_direct());
    EXPECT_FALSE(plan_chunks({.size = 2000, .payload = first(4)}, 100, {}, limits_).is_direct());
}

TEST_F(DeviceMemory, DataThatComesInlineIsRefused) {
    const std::array<uint8_t, 8> reply{0, 0, 0, 4, 1, 2, 3, 4};
    xdr::Decoder decoder(std::as_bytes(std::span(reply)));
    xdr::Placed data{first(8)};
    decoder(data);
    EXPECT_FALSE(decoder.ok());
    EXPECT_EQ(bytes_, (std::array<std::byte, 8>{}));
}

} // namespace
} // namespace nfsrdma::rdma
