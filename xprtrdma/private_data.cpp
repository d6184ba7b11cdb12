#include "xprtrdma/private_data.hpp"

#include "rpc/io/endian.hpp"

namespace nfsrdma::rdma {
namespace {

constexpr uint32_t format_identifier = 0xf6ab0e18;
constexpr std::byte format_version{1};
constexpr std::byte remote_invalidation_flag{1};

std::byte encode_size(size_t size) {
    return static_cast<std::byte>(size / PrivateData::size_unit - 1);
}

size_t decode_size(std::byte code) {
    return (std::to_integer<size_t>(code) + 1) * PrivateData::size_unit;
}

} // namespace

std::array<std::byte, 8> PrivateData::encode() const {
    std::array<std::byte, 8> bytes{};
    io::store_big(bytes.data(), format_identifier);
    bytes[4] = format_version;
    bytes[5] = accepts_remote_invalidation ? remote_invalidation_flag : std::byte{0};
    bytes[6] = encode_size(send_size);
    bytes[7] = encode_size(receive_size);
    return bytes;
}

// Other layers may put their own data first, so the identifier can be at any offset (section 5.2).
PrivateData PrivateData::find_in(io::ConstBytes bytes) {
    for (; bytes.size() >= 8; bytes = bytes.subspan(1)) {
        if (io::load_big<uint32_t>(bytes.data()) != format_identifier || bytes[4] != format_version) continue;
        return {(bytes[5] & remote_invalidation_flag) != std::byte{0}, decode_size(bytes[6]),
                decode_size(bytes[7])};
    }
    return {.was_sent = false};
}

} // namespace nfsrdma::rdma
