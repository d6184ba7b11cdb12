#include "lib/proto/attributes.hpp"

#include <sys/stat.h>
#include <unistd.h>

namespace nfsrdma {
namespace {

// Indexed by FileType.
constexpr std::array<uint32_t, 8> type_bits{0,       S_IFREG, S_IFDIR,  S_IFBLK,
                                            S_IFCHR, S_IFLNK, S_IFSOCK, S_IFIFO};

} // namespace

uint32_t mode_bits_of(FileType type) {
    const auto index = static_cast<size_t>(type);
    return index < type_bits.size() ? type_bits[index] : 0;
}

std::optional<FileType> file_type_of(uint32_t mode) {
    for (uint32_t index = 1; index < type_bits.size(); ++index) {
        if (type_bits[index] == (mode & S_IFMT)) return static_cast<FileType>(index);
    }
    return std::nullopt;
}

bool rights::cover(uint32_t granted, int mode, FileType type) {
    uint32_t needed = 0;
    if ((mode & R_OK) != 0) needed |= read;
    if ((mode & W_OK) != 0) needed |= modify | extend;
    if ((mode & X_OK) != 0) needed |= type == FileType::directory ? lookup : execute;
    return (granted & needed) == needed;
}

} // namespace nfsrdma
