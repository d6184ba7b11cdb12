// The vocabulary in which wire types are declared (RFC 4506).
//
// A type lists its fields once, and the encoder, the decoder and the size bound all walk that list:
//
//     struct Reply {
//         Status status;
//         Body body;
//         XDR_FIELDS { codec(self.status); codec.when(self.status == Status::ok, self.body); }
//     };
//
// Besides the types below, a field may be a 32- or 64-bit integer, a bool, an enumeration, a
// std::array (fixed length) or a std::optional.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "rpc/io/memory.hpp"

#define XDR_FIELDS static void xdr_fields([[maybe_unused]] auto& self, [[maybe_unused]] auto& codec)

namespace nfsrdma::xdr {

inline constexpr size_t unit = 4;

constexpr size_t padded(size_t size) {
    return (size + unit - 1) / unit * unit;
}

template <class T>
concept Word = std::is_enum_v<T> || std::is_same_v<T, uint32_t> || std::is_same_v<T, int32_t>;

template <class T>
concept Hyper = std::is_same_v<T, uint64_t> || std::is_same_v<T, int64_t>;

template <class T, class Codec>
concept Composite = requires(T& value, Codec& codec) { std::remove_const_t<T>::xdr_fields(value, codec); };

struct Void {
    XDR_FIELDS {}
};

// Variable-length opaque data held in place, for handles and other short values on hot paths.
template <size_t limit>
class Opaque {
public:
    io::ConstBytes bytes() const { return {data_.data(), size_}; }

    // False if it does not fit.
    bool assign(io::ConstBytes bytes) {
        if (bytes.size() > limit) return false;
        io::copy_bytes(bytes, data_.data());
        size_ = static_cast<uint32_t>(bytes.size());
        return true;
    }

    bool operator==(const Opaque& other) const { return std::ranges::equal(bytes(), other.bytes()); }

private:
    uint32_t size_ = 0;
    std::array<std::byte, limit> data_{};
};

// A string, or long opaque data. The limit binds the decoder; whoever fills one in checks it first.
template <size_t limit>
struct String {
    std::string value;
    bool operator==(const String&) const = default;
};

// Opaque data that is checked and thrown away, and is sent empty.
template <size_t limit>
struct Ignored {};

template <class T, size_t limit>
struct Array {
    std::vector<T> items;
};

// A chain of optional items (section 4.19). It is decoded in a loop, and only the message's length
// limits it, so its items count for nothing in a size bound.
template <class T>
struct Chain {
    std::vector<T> items;
};

// The opaque data that a transport may move outside the message (RFC 8166, section 3.4.2).
// To encode, `memory` is the data. To decode, it is where the data goes, and `length` is the result.
struct Placed {
    io::Payload memory;
    uint32_t length = 0;
};

} // namespace nfsrdma::xdr
