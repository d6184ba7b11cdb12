// What changed from libnfs.so.13 to libnfs.so.16. It is compiled once for each soname.
#include "compat/libnfs/call.hpp"

using namespace nfsrdma::libnfs;

namespace {

size_t transfer_size(const nfs_context* nfs, const char* name) {
    return std::strtoul(nfs->setting(name).c_str(), nullptr, 10);
}

} // namespace

#if LIBNFS_SONAME < 16

const Dialect nfsrdma::libnfs::dialect{.decodes_urls = LIBNFS_SONAME >= 14, .copies_at_submission = true};

int nfs_pread(nfs_context* nfs, nfsfh* file, uint64_t offset, uint64_t count, void* bytes) {
    return read_at(nfs, {file, offset, count}, bytes);
}

int nfs_pread_async(nfs_context* nfs, nfsfh* file, uint64_t offset, uint64_t count, nfs_cb callback,
                    void* user_data) {
    return start_read_at(nfs, {file, offset, count}, nullptr, callback, user_data);
}

int nfs_pwrite(nfs_context* nfs, nfsfh* file, uint64_t offset, uint64_t count, const void* bytes) {
    return write_at(nfs, {file, offset, count}, bytes);
}

int nfs_pwrite_async(nfs_context* nfs, nfsfh* file, uint64_t offset, uint64_t count, const void* bytes,
                     nfs_cb callback, void* user_data) {
    return start_write_at(nfs, {file, offset, count}, bytes, callback, user_data);
}

int nfs_read(nfs_context* nfs, nfsfh* file, uint64_t count, void* bytes) {
    return start_on(blocking(nfs), read_in_turn, file, bytes, count, at_position);
}

uint64_t nfs_get_readmax(nfs_context* nfs) {
    return transfer_size(nfs, "rsize");
}

uint64_t nfs_get_writemax(nfs_context* nfs) {
    return transfer_size(nfs, "wsize");
}

// Nothing that is read is cached.
void nfs_set_readahead(nfs_context* /*nfs*/, uint32_t /*size*/) {}
void nfs_set_pagecache(nfs_context* /*nfs*/, uint32_t /*pages*/) {}
void nfs_set_pagecache_ttl(nfs_context* /*nfs*/, uint32_t /*seconds*/) {}
void nfs_pagecache_init(nfs_context* /*nfs*/, nfsfh* /*file*/) {}
void nfs_pagecache_invalidate(nfs_context* /*nfs*/, nfsfh* /*file*/) {}

// clang-format off
DEFINE_ASYNCHRONOUS(nfs_read, (nfsfh* file, uint64_t count),
                    start_on, read_in_turn, file, nullptr, count, at_position)
DEFINE_TWINS(nfs_write, (nfsfh* file, uint64_t count, const void* bytes),
             start_on, write_in_turn, file, bytes, count, at_position)
DEFINE_TWINS_GIVING(nfsfh*, nfs_create, (const char* path, int flags, int mode),
                    start_at, create_file, path, flags, mode)
// clang-format on

#else

const Dialect nfsrdma::libnfs::dialect{.decodes_urls = true, .copies_at_submission = false};

int nfs_pread(nfs_context* nfs, nfsfh* file, void* bytes, size_t count, uint64_t offset) {
    return read_at(nfs, {file, offset, count}, bytes);
}

int nfs_pread_async(nfs_context* nfs, nfsfh* file, void* bytes, size_t count, uint64_t offset,
                    nfs_cb callback, void* user_data) {
    return start_read_at(nfs, {file, offset, count}, bytes, callback, user_data);
}

int nfs_pwrite(nfs_context* nfs, nfsfh* file, const void* bytes, size_t count, uint64_t offset) {
    return write_at(nfs, {file, offset, count}, bytes);
}

int nfs_pwrite_async(nfs_context* nfs, nfsfh* file, const void* bytes, size_t count, uint64_t offset,
                     nfs_cb callback, void* user_data) {
    return start_write_at(nfs, {file, offset, count}, bytes, callback, user_data);
}

int nfs_write(nfs_context* nfs, nfsfh* file, const void* bytes, uint64_t count) {
    return start_on(blocking(nfs), write_in_turn, file, bytes, count, at_position);
}

size_t nfs_get_readmax(nfs_context* nfs) {
    return transfer_size(nfs, "rsize");
}

size_t nfs_get_writemax(nfs_context* nfs) {
    return transfer_size(nfs, "wsize");
}

// clang-format off
DEFINE_TWINS(nfs_read, (nfsfh* file, void* bytes, size_t count),
             start_on, read_in_turn, file, bytes, count, at_position)
DEFINE_ASYNCHRONOUS(nfs_write, (nfsfh* file, const void* bytes, size_t count),
                    start_on, write_in_turn, file, bytes, count, at_position)
// clang-format on

#endif
