// The memory of a read or a write, which Python can neither move nor free while this holds it.
#pragma once

#include "python/native/gil.hpp"

namespace nfsrdma::python {

// Of a dma-buf.
struct DeviceRange {
    void* address;
    size_t size;
};

class Memory {
public:
    enum class Use : uint8_t { source, destination };

    // From a contiguous buffer, or a DeviceRange. A destination may also be a size, for new bytes.
    Memory(const py::handle& object, Use use);
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;
    ~Memory() { PyBuffer_Release(&view_); }

    void* data() const { return view_.buf; }
    size_t size() const { return static_cast<size_t>(view_.len); }
    // After a read of so many: the new bytes, or else the count.
    py::object filled_with(int64_t count);

private:
    Py_buffer view_{};
    py::object new_bytes_;
};

} // namespace nfsrdma::python
