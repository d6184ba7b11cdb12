// The two ends of a pipe, which no program that the daemon starts inherits.
#pragma once

#include <fcntl.h>

#include <array>

#include "rpc/io/descriptor.hpp"

namespace nfsrdma::fuse {

struct Pipe {
    static Result<Pipe> open() {
        std::array<int, 2> ends{};
        if (pipe2(ends.data(), O_CLOEXEC) != 0) return Error::from_errno("pipe");
        return Pipe{io::Descriptor(ends[0]), io::Descriptor(ends[1])};
    }

    io::Descriptor reader;
    io::Descriptor writer;
};

} // namespace nfsrdma::fuse
