// Encodes wire types.
#pragma once

#include <cassert>
#include <cstring>
#include <new>

#include "rpc/io/endian.hpp"
#include "rpc/xdr/types.hpp"

namespace nfsrdma::xdr {

enum class Placing : uint8_t {
    in_stream,
    omitted, // the length stays; the data and its pad are left to the transport
};

// Goes on counting past the end of its output, so an encoder with no output measures a message.
class Encoder {
public:
    explicit Encoder(io::Bytes output = {}, Placing placing = Placing::in_stream)
        : output_(output), placing_(placing) {}

    size_t size() const { return size_; }
    const io::Payload& payload() const { return payload_; }
    // Just past the payload's length word.
    size_t payload_position() const { return payload_position_; }

    template <class... Fields>
    void operator()(const Fields&... fields) {
        if constexpr (((Word<Fields> || Hyper<Fields> || std::is_same_v<Fields, bool>) && ...)) {
            put_numbers(fields...);
        } else {
            (put(fields), ...);
        }
    }

    template <class... Fields>
    void when(bool present, const Fields&... fields) {
        if (present) (*this)(fields...);
    }

    template <class First, class Second>
    void either(bool is_first, const First& first, const Second& second) {
        is_first ? put(first) : put(second);
    }

    void require(bool /*holds*/) const {}

    // Bytes that are XDR already, or fixed-length opaque data.
    void raw(io::ConstBytes bytes) {
        std::byte* at = claim_padded(bytes.size());
        // Without the last test, g++ supposes a size that wraps round when it is padded.
        if (at != nullptr && !bytes.empty() && bytes.size() <= output_.size())
            std::memcpy(at, bytes.data(), bytes.size());
    }

    // Room for opaque data that is made in place, behind its length. Empty while measuring.
    io::Bytes opaque_room(size_t size) {
        put_length(size);
        std::byte* at = claim_padded(size);
        return at != nullptr ? io::Bytes(at, size) : io::Bytes();
    }
    // Empty while measuring.
    io::ConstBytes encoded_since(size_t start) const {
        return size_ <= output_.size() ? output_.first(size_).subspan(start) : io::Bytes();
    }

private:
    // Unlike a store of bytes, a store of this cannot change the encoder, whose members so stay in registers.
    struct [[gnu::packed]] StoredWord {
        uint32_t big_endian;
    };

    // Left to itself, g++ calls a function for each word.
    [[gnu::always_inline]] std::byte* claim(size_t count) {
        size_ += count;
        return size_ <= output_.size() ? output_.data() + (size_ - count) : nullptr;
    }

    std::byte* claim_padded(size_t count) {
        std::byte* at = claim(padded(count));
        if (at != nullptr && count % unit != 0) std::memset(at + padded(count) - unit, 0, unit);
        return at;
    }

    void put_length(size_t length) { put(static_cast<uint32_t>(length)); }

    // A run of them shares one test of the room.
    template <class... Numbers>
    [[gnu::always_inline]] void put_numbers(Numbers... numbers) {
        if (std::byte* at = claim((size_t{Hyper<Numbers> ? 8 : 4} + ... + 0)))
            ((at = store(at, numbers)), ...);
    }
    template <class Number>
    [[gnu::always_inline]] static std::byte* store(std::byte* at, Number number) {
        if constexpr (Hyper<Number>)
            at = store(at, static_cast<uint32_t>(static_cast<uint64_t>(number) >> 32));
        new (at) StoredWord{boost::endian::native_to_big(static_cast<uint32_t>(number))};
        return at + unit;
    }

    [[gnu::always_inline]] void put(Word auto value) { put_numbers(value); }
    [[gnu::always_inline]] void put(Hyper auto value) { put_numbers(value); }
    [[gnu::always_inline]] void put(std::same_as<bool> auto value) { put_numbers(value); }

    template <class T>
        requires Composite<const T, Encoder>
    void put(const T& value) {
        T::xdr_fields(value, *this);
    }

    template <class T, size_t count>
    void put(const std::array<T, count>& items) {
        if constexpr (std::is_same_v<T, std::byte>) {
            raw(items);
        } else {
            for (const T& item : items) put(item);
        }
    }

    template <class T>
    void put(const std::optional<T>& value) {
        put(value.has_value());
        if (value) put(*value);
    }

    template <size_t limit>
    void put(const Opaque<limit>& value) {
        put_length(value.bytes().size());
        raw(value.bytes());
    }

    template <size_t limit>
    void put(const String<limit>& text) {
        assert(text.value.size() <= limit);
        put_length(text.value.size());
        raw(std::as_bytes(std::span(text.value)));
    }

    template <size_t limit>
    void put(const Ignored<limit>& /*unused*/) {
        put_length(0);
    }

    template <class T, size_t limit>
    void put(const Array<T, limit>& array) {
        assert(array.items.size() <= limit);
        put_length(array.items.size());
        for (const T& item : array.items) put(item);
    }

    template <class T>
    void put(const Chain<T>& chain) {
        for (const T& item : chain.items) (*this)(true, item);
        put(false);
    }

    void put(const Placed& data) {
        assert(payload_.empty());
        put_length(data.memory.size());
        payload_ = data.memory;
        payload_position_ = size_;
        if (placing_ == Placing::omitted) return;
        if (std::byte* at = claim_padded(payload_.size())) payload_.copy_to({at, payload_.size()});
    }

    io::Bytes output_;
    Placing placing_;
    size_t size_ = 0;
    io::Payload payload_;
    size_t payload_position_ = 0;
};

template <class... Fields>
std::vector<std::byte> to_bytes(const Fields&... fields) {
    Encoder measure;
    measure(fields...);
    std::vector<std::byte> bytes(measure.size());
    Encoder encoder(bytes);
    encoder(fields...);
    return bytes;
}

} // namespace nfsrdma::xdr
