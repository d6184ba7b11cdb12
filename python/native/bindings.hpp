// The parts of the module. python/nfsrdma/_native.pyi lists what they define.
#pragma once

#include "python/native/operation.hpp"

namespace nfsrdma::python {

using ConnectionClass = py::class_<Connection, SharedConnection>;
using SharedFile = std::shared_ptr<File>;
using FileClass = py::class_<File, SharedFile>;

void define_calls(ConnectionClass& connections, FileClass& files);
void define_transfers(ConnectionClass& connections, FileClass& files);

} // namespace nfsrdma::python
