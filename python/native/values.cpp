#include "python/native/values.hpp"

#include <sys/sysmacros.h>

#include <system_error>

namespace nfsrdma::python {
namespace {

constexpr uint64_t block_size = 4096;
constexpr uint64_t preferred_transfer = uint64_t{1} << 20;

py::object owned(PyObject* made) {
    if (made == nullptr) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(made);
}

} // namespace

std::string encoded(const py::handle& name) {
    PyObject* bytes = nullptr;
    if (PyUnicode_FSConverter(name.ptr(), static_cast<void*>(&bytes)) == 0) throw py::error_already_set();
    return py::reinterpret_steal<py::bytes>(bytes);
}

py::str decoded(std::string_view name) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is given the size
    return owned(PyUnicode_DecodeFSDefaultAndSize(name.data(), std::ssize(name)));
}

py::object stat_result_of(const nfsrdma_attributes& attributes) {
    py::dict more;
    const auto add_time = [&](const char* name, const char* exact_name, const nfsrdma_time& time) {
        more[name] = static_cast<double>(time.seconds) + time.nanoseconds * 1e-9;
        more[exact_name] = py::int_(time.seconds) * py::int_(std::nano::den) + py::int_(time.nanoseconds);
    };
    add_time("st_atime", "st_atime_ns", attributes.atime);
    add_time("st_mtime", "st_mtime_ns", attributes.mtime);
    add_time("st_ctime", "st_ctime_ns", attributes.ctime);
    more["st_blocks"] = (attributes.bytes_used + 511) / 512;
    more["st_blksize"] = preferred_transfer;
    more["st_rdev"] = makedev(attributes.rdev_major, attributes.rdev_minor);
    return py::module_::import("os").attr("stat_result")(
        py::make_tuple(attributes.mode, attributes.fileid, attributes.fsid, attributes.nlink, attributes.uid,
                       attributes.gid, attributes.size, attributes.atime.seconds, attributes.mtime.seconds,
                       attributes.ctime.seconds),
        more);
}

py::object statvfs_result_of(const nfsrdma_space& space) {
    return py::module_::import("os").attr("statvfs_result")(
        py::make_tuple(preferred_transfer, block_size, space.total_bytes / block_size,
                       space.free_bytes / block_size, space.available_bytes / block_size, space.total_files,
                       space.free_files, space.available_files, 0, space.name_max));
}

// Python puts the name after the message by itself.
py::object os_error_of(const Outcome& outcome, const py::handle& subject) {
    const auto code = static_cast<int>(-outcome.value);
    std::string message = outcome.message.empty() ? std::generic_category().message(code) : outcome.message;
    const py::handle os_error = PyExc_OSError;
    if (subject.is_none()) return os_error(code, decoded(message));
    if (const std::string prefix = encoded(subject) + ": "; message.starts_with(prefix))
        message.erase(0, prefix.size());
    return os_error(code, decoded(message), owned(PyOS_FSPath(subject.ptr())));
}

int64_t check(const Outcome& outcome, const py::handle& subject) {
    if (outcome.value >= 0) return outcome.value;
    const py::object error = os_error_of(outcome, subject);
    PyErr_SetObject(py::type::handle_of(error).ptr(), error.ptr());
    throw py::error_already_set();
}

} // namespace nfsrdma::python
