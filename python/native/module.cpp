// nfsrdma._native: the C API's asynchronous calls, from which the package makes its blocking and asyncio
// forms.
#include "python/native/bindings.hpp"

namespace nfsrdma::python {
namespace {

void end_all(double seconds) {
    without_gil([seconds] {
        set_thread_deadline(Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                               std::chrono::duration<double>(seconds)));
        nfsrdma_end_all();
    });
}

uint64_t counter(const Connection& self, const std::string& name) {
    uint64_t value = 0;
    self.call([&](nfsrdma_client* client) { return nfsrdma_counter(client, name.c_str(), &value); });
    return value;
}

py::bytes handle_of(const File& file) {
    std::array<char, NFSRDMA_MAX_HANDLE> room{};
    const int64_t size = file.connection->call([&](nfsrdma_client* /*client*/) {
        return nfsrdma_get_handle(file.handle, room.data(), room.size());
    });
    return {room.data(), static_cast<size_t>(size)};
}

void define_connection(ConnectionClass& connections) {
    connections.def(py::init([](const py::object& url, const py::object& options) {
        return std::make_shared<Connection>(encoded(url), encoded(options));
    }));
    connections.def_property_readonly("is_inherited", &Connection::is_inherited);
    connections.def_readonly("was_interrupted", &Connection::was_interrupted);
    connections.def("close", &Connection::close);
    connections.def("fileno", [](const Connection& self) { return self.call(nfsrdma_fd); });
    connections.def("poll", [](const Connection& self) {
        Link& link = self.link();
        without_gil([&] { link.poll(); });
        self.reap();
    });
    connections.def("set_timeout", [](const Connection& self, int milliseconds) {
        self.call([&](nfsrdma_client* client) { return nfsrdma_set_timeout(client, milliseconds); });
    });
    connections.def("describe", [](const Connection& self) { return self.text(nfsrdma_describe); });
    connections.def("setting", [](const Connection& self, const std::string& name) {
        return self.text([&](nfsrdma_client* client, char* room, size_t size) {
            return nfsrdma_setting(client, name.c_str(), room, size);
        });
    });
    connections.def("counter", counter);
    connections.def("register", &Connection::register_memory);
    connections.def("register_dmabuf",
                    [](const Connection& self, const DeviceRange& range, int fd, uint64_t offset) {
                        self.call([&](nfsrdma_client* client) {
                            return nfsrdma_register_dmabuf(client, range.address, range.size, fd, offset);
                        });
                    });
    connections.def("unregister", &Connection::unregister);
}

void define_module(py::module_& module) {
    module.attr("version") = nfsrdma_version();
    module.def("end_all", end_all);
    // memoryview() refuses arrays whose type has no format, such as NumPy's of times.
    module.def("size_of",
               [](const py::object& buffer) { return Memory(buffer, Memory::Use::source).size(); });
    py::class_<DeviceRange>(module, "DeviceRange").def(py::init([](uintptr_t address, size_t size) {
        return DeviceRange{as_pointer(address), size};
    }));
    py::class_<Operation>(module, "Operation")
        .def("start", &Operation::start)
        .def("finish", &Operation::finish)
        .def("wait", &Operation::wait)
        .def("cancel", &Operation::cancel)
        .def("abort", &Operation::abort)
        .def("result", &Operation::result)
        .def("release", &Operation::release)
        .def_property_readonly("may_be_left", [](const Operation& self) { return self.may_be_left; });
    ConnectionClass connections(module, "Connection");
    FileClass files(module, "File");
    files.def_readonly("connection", &File::connection)
        .def("discard", &File::discard)
        .def("get_handle", handle_of);
    define_connection(connections);
    define_calls(connections, files);
    define_transfers(connections, files);
}

} // namespace
} // namespace nfsrdma::python

PYBIND11_MODULE(_native, module) { // NOLINT: what the macro expands to is not ours
    nfsrdma::python::define_module(module);
}
