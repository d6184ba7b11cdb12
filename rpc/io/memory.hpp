// Views of payload memory, and the regions that devices register lazily.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>

#include "rpc/io/descriptor.hpp"
#include "rpc/io/intrusive.hpp"

namespace nfsrdma::io {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

// g++ 12 makes a loop over single bytes of std::ranges::copy from a span of constants.
inline void copy_bytes(ConstBytes source, std::byte* destination) {
    std::copy_n(source.data(), source.size(), destination);
}

// What one protection domain holds on a region. Whichever of the two ends first destroys it.
class Registration : public ListHook<>, NonMovable {
public:
    explicit Registration(const void* domain) : domain_(domain) {}
    virtual ~Registration() = default;

    const void* domain() const { return domain_; }

private:
    const void* domain_;
};

// A device's memory, which only an adapter can reach. Its addresses are mere names, so it is never copied,
// inlined or padded, and travels as a payload of one slice.
struct DmaBuf {
    Descriptor descriptor;
    uint64_t offset = 0; // of `address`
    const std::byte* address = nullptr;

    uint64_t offset_of(const std::byte* byte) const { return offset + static_cast<uint64_t>(byte - address); }
};

struct Provenance {
    // Such memory may be of a kind that cannot be pinned.
    bool is_applications = false;
    std::shared_ptr<const DmaBuf> dma_buf;
};

struct Slice;

// Memory that stays mapped for as long as this object lives, so that it is safe to keep pinned.
// Registrations hang from the object and not from an address, which could be mapped anew.
class Region : NonMovable {
public:
    explicit Region(Bytes bytes, Provenance provenance = {})
        : bytes_(bytes), provenance_(std::move(provenance)) {}
    ~Region() { registrations_.clear_and_dispose(std::default_delete<Registration>()); }

    Bytes bytes() const { return bytes_; }
    const Provenance& provenance() const { return provenance_; }
    Slice slice();
    void adopt(Registration& registration) { registrations_.push_back(registration); }
    Registration* registration_in(const void* domain) {
        for (Registration& registration : registrations_) {
            if (registration.domain() == domain) return &registration;
        }
        return nullptr;
    }

private:
    Bytes bytes_;
    Provenance provenance_;
    List<Registration> registrations_;
};

struct Slice {
    std::byte* data = nullptr;
    size_t size = 0;
    Region* region = nullptr; // null for the application's ordinary memory

    Slice sub(size_t offset, size_t length) const { return {data + offset, length, region}; }
    Bytes bytes() const { return {data, size}; }
    const DmaBuf* dma_buf() const { return region != nullptr ? region->provenance().dma_buf.get() : nullptr; }
};

inline Slice Region::slice() {
    return {bytes_.data(), bytes_.size(), this};
}

// A run of bytes in one slice, or across an array of slices that outlives the view.
class Payload {
public:
    Payload() = default;
    Payload(Slice slice) : first_(slice), size_(slice.size) {}
    explicit Payload(std::span<const Slice> slices) : rest_(slices.data()) {
        for (const Slice& slice : slices) size_ += slice.size;
    }

    size_t size() const { return size_; }
    bool empty() const { return size_ == 0; }
    bool is_on_device() const { return size_ > 0 && first_.dma_buf() != nullptr; }

    Payload sub(size_t offset, size_t length) const;
    Payload after(size_t offset) const { return sub(offset, size_ - offset); }

    // Visits each piece in order. None is empty.
    template <class Visit>
    void for_each(Visit&& visit) const {
        Slice slice = first_;
        const Slice* next = rest_;
        for (size_t left = size_; left > 0;) {
            while (slice.size == 0) slice = *next++;
            slice.size = std::min(slice.size, left);
            visit(slice);
            left -= slice.size;
            slice.size = 0;
        }
    }

    // Both copy as much as the shorter side holds.
    void copy_to(Bytes destination) const;
    void copy_from(ConstBytes source) const;

private:
    Slice first_;
    const Slice* rest_ = nullptr;
    size_t size_ = 0;
};

} // namespace nfsrdma::io
