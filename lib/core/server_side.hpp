// What the server does to open files by itself, kept in order with the writes that are buffered.
#pragma once

#include "lib/core/file_system.hpp"

namespace nfsrdma {

// Short only at the end of `from`. The copy is stable when it ends.
io::Task<uint64_t> copy_range(FileSystem& files, File& from, File& to, CopyRange range);
// A length of 0 goes to the end of `from`.
io::Task<void> clone_range(FileSystem& files, File& from, File& to, CopyRange range);
// As lseek(2)'s SEEK_DATA and SEEK_HOLE.
io::Task<uint64_t> seek(FileSystem& files, File& file, uint64_t offset, Content content);
// Reserves space, extending the file if need be, or punches a hole.
io::Task<void> set_space(FileSystem& files, File& file, uint64_t offset, uint64_t length, Content content);

} // namespace nfsrdma
