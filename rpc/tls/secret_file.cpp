#include "rpc/tls/secret_file.hpp"

#include <sys/stat.h>

#include "rpc/io/descriptor.hpp"

namespace nfsrdma::tls {
namespace {

constexpr off_t largest_file = off_t{64} << 20;

} // namespace

Result<SecretFile> SecretFile::read(const std::string& name) {
    const io::Descriptor source(open(name.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
    struct stat status{};
    if (!source || fstat(source.get(), &status) != 0) return Error(Layer::system, errno);
    if (!S_ISREG(status.st_mode)) return Error(Layer::system, EINVAL, "it is not a regular file");
    if (status.st_size > largest_file) return Error(Layer::system, EFBIG);

    const size_t room = static_cast<size_t>(status.st_size) + 1;
    TRY_ASSIGN(io::Secret memory, io::Secret::allocate(room));
    SecretFile file(name, std::move(memory));
    while (file.size_ < room) {
        const ssize_t count =
            ::read(source.get(), file.memory_.bytes().data() + file.size_, room - file.size_);
        if (count < 0) return Error(Layer::system, errno);
        if (count == 0) break;
        file.size_ += static_cast<size_t>(count);
    }
    return file;
}

} // namespace nfsrdma::tls
