// Decodes wire types from a peer that is not trusted.
#pragma once

#include "rpc/io/endian.hpp"
#include "rpc/xdr/types.hpp"

namespace nfsrdma::xdr {

// After the first fault every field decodes as zero or empty, so callers check ok() once, at the
// end. It allocates in proportion to the bytes that it has seen, never to a length that they claim.
class Decoder {
public:
    struct PayloadLocation {
        size_t position;
        size_t length;
    };

    // `placed` bytes of payload have reached their destination already, outside the message.
    explicit Decoder(io::ConstBytes input, size_t placed = 0) : input_(input), placed_(placed) {}

    // Reads the start of a message and stops where its payload begins.
    static Decoder locating_payload(io::ConstBytes start) {
        Decoder decoder(start);
        decoder.locating_ = true;
        return decoder;
    }
    const std::optional<PayloadLocation>& payload_location() const { return location_; }

    bool ok() const { return ok_; }
    size_t position() const { return position_; }
    size_t payload_bytes_copied() const { return copied_; }
    io::ConstBytes rest() const { return input_.subspan(position_); }

    template <class... Fields>
    void operator()(Fields&... fields) {
        (get(fields), ...);
    }

    template <class... Fields>
    void when(bool present, Fields&... fields) {
        if (present) (get(fields), ...);
    }

    template <class First, class Second>
    void either(bool is_first, First& first, Second& second) {
        is_first ? get(first) : get(second);
    }

    void require(bool holds) { ok_ = ok_ && holds; }

    template <class T>
    T read() {
        T value{};
        get(value);
        return value;
    }

    // Variable-length opaque data, as a view of the input.
    io::ConstBytes opaque(size_t limit) { return take(length(limit)); }

private:
    io::ConstBytes take(size_t count) {
        require(padded(count) <= input_.size() - position_);
        if (!ok_) return {};
        position_ += padded(count);
        return input_.subspan(position_ - padded(count), count);
    }

    size_t length(size_t limit) {
        const auto claimed = read<uint32_t>();
        require(claimed <= limit);
        return ok_ ? claimed : 0;
    }

    // Left to itself, g++ calls a function for each word.
    template <class Number>
    [[gnu::always_inline]] Number take_number() {
        if (!ok_ || input_.size() - position_ < sizeof(Number)) [[unlikely]] {
            ok_ = false;
            return 0;
        }
        position_ += sizeof(Number);
        return io::load_big<Number>(input_.data() + position_ - sizeof(Number));
    }

    template <Word T>
    [[gnu::always_inline]] void get(T& value) {
        value = static_cast<T>(take_number<uint32_t>());
    }

    template <Hyper T>
    [[gnu::always_inline]] void get(T& value) {
        value = static_cast<T>(take_number<uint64_t>());
    }

    void get(bool& value) { value = length(1) != 0; }

    template <Composite<Decoder> T>
    void get(T& value) {
        T::xdr_fields(value, *this);
    }

    template <class T, size_t count>
    void get(std::array<T, count>& items) {
        if constexpr (std::is_same_v<T, std::byte>) {
            io::copy_bytes(take(count), items.data());
        } else {
            for (T& item : items) get(item);
        }
    }

    template <class T>
    void get(std::optional<T>& value) {
        value.reset();
        if (read<bool>()) get(value.emplace());
    }

    template <size_t limit>
    void get(Opaque<limit>& value) {
        value.assign(opaque(limit));
    }

    template <size_t limit>
    void get(String<limit>& text) {
        const io::ConstBytes bytes = opaque(limit);
        text.value = std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    }

    template <size_t limit>
    void get(Ignored<limit>& /*unused*/) {
        opaque(limit);
    }

    template <class T, size_t limit>
    void get(Array<T, limit>& array) {
        array.items.clear();
        for (size_t left = length(limit); left > 0 && ok_; --left) get(array.items.emplace_back());
    }

    template <class T>
    void get(Chain<T>& chain) {
        chain.items.clear();
        while (read<bool>()) get(chain.items.emplace_back());
    }

    void get(Placed& data) {
        data.length = static_cast<uint32_t>(length(data.memory.size()));
        if (locating_) {
            if (ok_) location_ = {position_, data.length};
            ok_ = false;
        } else if (placed_ == 0) {
            data.memory.copy_from(take(data.length));
            copied_ += data.length;
        } else {
            // Some servers count the pad (RFC 8166, section 3.4.6.2).
            require(placed_ == data.length || placed_ == padded(data.length));
        }
    }

    io::ConstBytes input_;
    size_t position_ = 0;
    size_t placed_;
    size_t copied_ = 0;
    bool ok_ = true;
    bool locating_ = false;
    std::optional<PayloadLocation> location_;
};

} // namespace nfsrdma::xdr
