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
    explicit Decoder(io::ConstBytes input, size_t placed = 0)
        : start_(input.data()), next_(start_), end_(start_ + input.size()), placed_(placed) {}

    // Reads the start of a message and stops where its payload begins.
    static Decoder locating_payload(io::ConstBytes start) {
        Decoder decoder(start);
        decoder.locating_ = true;
        return decoder;
    }
    bool is_locating() const { return locating_; }
    const std::optional<PayloadLocation>& payload_location() const { return location_; }

    // nfs-ganesha's RDMA cuts short the pad of a payload that ends its message.
    void allow_end_in_pad() { may_end_in_pad_ = true; }

    bool ok() const { return ok_; }
    size_t position() const { return static_cast<size_t>(next_ - start_); }
    size_t payload_bytes_copied() const { return copied_; }
    io::ConstBytes rest() const { return {next_, end_}; }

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

    void require(bool holds) {
        if (!holds) [[unlikely]]
            fail();
    }

    template <class T>
    T read() {
        T value{};
        get(value);
        return value;
    }

    // Variable-length opaque data, as a view of the input.
    io::ConstBytes opaque(size_t limit) { return take(length(limit)); }

private:
    size_t left() const { return static_cast<size_t>(end_ - next_); }
    // With nothing left, no later field needs a test of its own.
    void fail() {
        ok_ = false;
        end_ = next_;
    }

    io::ConstBytes take(size_t count) {
        require(padded(count) <= left());
        if (!ok_) return {};
        return {std::exchange(next_, next_ + padded(count)), count};
    }

    [[gnu::always_inline]] size_t length(size_t limit) {
        const auto claimed = take_number<uint32_t>();
        require(claimed <= limit);
        return ok_ ? claimed : 0;
    }

    // Left to itself, g++ calls a function for each word.
    template <class Number>
    [[gnu::always_inline]] Number take_number() {
        if (left() < sizeof(Number)) [[unlikely]] {
            fail();
            return 0;
        }
        return io::load_big<Number>(std::exchange(next_, next_ + sizeof(Number)));
    }

    template <Word T>
    [[gnu::always_inline]] void get(T& value) {
        value = static_cast<T>(take_number<uint32_t>());
    }

    template <Hyper T>
    [[gnu::always_inline]] void get(T& value) {
        value = static_cast<T>(take_number<uint64_t>());
    }

    [[gnu::always_inline]] void get(bool& value) { value = length(1) != 0; }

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
        for (size_t count = length(limit); count > 0 && ok_; --count) get(array.items.emplace_back());
    }

    template <class T>
    void get(Chain<T>& chain) {
        chain.items.clear();
        while (read<bool>()) get(chain.items.emplace_back());
    }

    void get(Placed& data) {
        data.length = static_cast<uint32_t>(length(data.memory.size()));
        if (locating_) {
            if (ok_) location_ = {position(), data.length};
            fail();
        } else if (placed_ == 0 && data.memory.is_on_device()) {
            require(data.length == 0);
        } else if (placed_ == 0) {
            const bool ends_in_pad = may_end_in_pad_ && data.length <= left() && left() < padded(data.length);
            data.memory.copy_from(ends_in_pad ? io::ConstBytes(std::exchange(next_, end_), data.length)
                                              : take(data.length));
            copied_ += data.length;
        } else {
            // Some servers count the pad (RFC 8166, section 3.4.6.2), and nfs-ganesha gets its size wrong.
            require(placed_ >= data.length && placed_ - data.length < unit);
        }
    }

    // Pointers, which no store to a field can change, and so stay in registers.
    const std::byte* start_;
    const std::byte* next_;
    const std::byte* end_;
    size_t placed_;
    size_t copied_ = 0;
    bool ok_ = true;
    bool locating_ = false;
    bool may_end_in_pad_ = false;
    std::optional<PayloadLocation> location_;
};

} // namespace nfsrdma::xdr
