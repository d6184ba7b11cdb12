#include "python/native/memory.hpp"

namespace nfsrdma::python {

Memory::Memory(const py::handle& object, Use use) {
    if (use == Use::destination && PyLong_Check(object.ptr())) {
        view_.len = PyLong_AsSsize_t(object.ptr());
        if (PyErr_Occurred() != nullptr) throw py::error_already_set();
        if (view_.len < 0) throw py::value_error("the size is negative");
        new_bytes_ = py::reinterpret_steal<py::object>(PyBytes_FromStringAndSize(nullptr, view_.len));
        if (!new_bytes_) throw py::error_already_set();
        view_.buf = PyBytes_AsString(new_bytes_.ptr());
    } else if (py::isinstance<DeviceRange>(object)) {
        const auto& range = object.cast<const DeviceRange&>();
        view_.buf = range.address;
        view_.len = static_cast<Py_ssize_t>(range.size);
    } else if (PyObject_GetBuffer(object.ptr(), &view_, use == Use::source ? PyBUF_SIMPLE : PyBUF_WRITABLE) !=
               0) {
        throw py::error_already_set();
    }
}

py::object Memory::filled_with(int64_t count) {
    if (!new_bytes_) return py::int_(count);
    PyObject* bytes = new_bytes_.release().ptr();
    if (_PyBytes_Resize(&bytes, count) != 0) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(bytes);
}

} // namespace nfsrdma::python
