#include "rpc/io/memory.hpp"

#include <cassert>
#include <cstring>

namespace nfsrdma::io {

Payload Payload::sub(size_t offset, size_t length) const {
    assert(offset + length <= size_);
    if (length == 0) return {};
    Payload part = *this;
    while (offset >= part.first_.size) {
        offset -= part.first_.size;
        part.first_ = *part.rest_++;
    }
    part.first_ = part.first_.sub(offset, part.first_.size - offset);
    part.size_ = length;
    return part;
}

void Payload::copy_to(Bytes destination) const {
    assert(!is_on_device() || destination.empty());
    sub(0, std::min(size_, destination.size())).for_each([&](const Slice& slice) {
        std::memcpy(destination.data(), slice.data, slice.size);
        destination = destination.subspan(slice.size);
    });
}

void Payload::copy_from(ConstBytes source) const {
    assert(!is_on_device() || source.empty());
    sub(0, std::min(size_, source.size())).for_each([&](const Slice& slice) {
        std::memcpy(slice.data, source.data(), slice.size);
        source = source.subspan(slice.size);
    });
}

} // namespace nfsrdma::io
