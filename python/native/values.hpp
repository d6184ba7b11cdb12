// Names, attributes and errors, between Python and C.
#pragma once

#include "python/native/gil.hpp"

namespace nfsrdma::python {

// From a str, bytes or os.PathLike, as the os module takes them.
std::string encoded(const py::handle& name);
py::str decoded(std::string_view name);

py::object stat_result_of(const nfsrdma_attributes& attributes);
py::object statvfs_result_of(const nfsrdma_space& space);

// Of the subclass that the errno has. `subject` is a name, or None.
py::object os_error_of(const Outcome& outcome, const py::handle& subject);
// Gives the value, or raises that.
int64_t check(const Outcome& outcome, const py::handle& subject = Py_None);

} // namespace nfsrdma::python
