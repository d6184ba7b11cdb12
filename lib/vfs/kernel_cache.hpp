// Tells the kernel what to forget. By default there is no kernel, and these do nothing.
//
// The kernel may first wait for a request that has yet to be answered, so an operation that holds a
// directory's lock in the kernel must not await names without a limit, nor a read, buffered write or
// truncation pages.
#pragma once

#include <string>

#include "rpc/io/intrusive.hpp"
#include "rpc/io/task.hpp"

namespace nfsrdma::vfs {

class Inode;

class KernelCache : io::NonMovable {
public:
    // What a front end derives from, to keep what the kernel has of one inode.
    struct InodeState : io::NonMovable {
        virtual ~InodeState() = default;
        virtual void note_names_changed() {}
    };

    virtual ~KernelCache() = default;

    virtual void expire_name(const Inode& /*directory*/, const std::string& /*name*/, bool /*exists*/) {}
    virtual io::Task<void> await_expired_names() { co_return {}; }
    virtual void expire_attributes(const Inode& /*inode*/) {}
    // This writes out those that were changed through a mapping.
    virtual void expire_pages(const Inode& /*inode*/) {}
    // The same, but it waits until they are gone.
    virtual io::Task<void> drop_pages(const Inode& /*inode*/) { co_return {}; }
    // The same, and the kernel then has at least this size, which is not 0.
    virtual io::Task<void> extend(const Inode& /*inode*/, uint64_t /*size*/) { co_return {}; }
    // As drop_pages(), until all that was changed through a mapping has been written to the inode. No write
    // may await it.
    virtual io::Task<void> collect_pages(const Inode& inode) { return drop_pages(inode); }
};

} // namespace nfsrdma::vfs
