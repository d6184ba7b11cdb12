// Between NFSv3's wire types and the backend interface's.
#pragma once

#include "lib/nfs3/wire.hpp"

namespace nfsrdma::nfs3 {

// Every handle that this backend gives out fits.
Handle to_wire(const FileHandle& handle);
Where to_wire(const FileHandle& directory, const std::string& name);
Result<SetAttributes> to_wire(const AttributeChanges& changes);

FileHandle from_wire(const Handle& handle);
Attributes from_wire(const FileAttributes& attributes);
// The change attribute of a file with this ctime.
uint64_t change_at(const WireTime& changed);

} // namespace nfsrdma::nfs3
