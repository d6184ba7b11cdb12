#include "cli/program.hpp"

#include <fmt/format.h>
#include <link.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>

namespace nfsrdma::cli {
namespace {

int why_not_executable(const std::string& path) {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) return errno;
    if (S_ISDIR(status.st_mode)) return EISDIR;
    return S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0 ? 0 : EACCES;
}

bool gains_privileges(const std::string& path) {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) return false;
    return ((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) ||
           ((status.st_mode & S_ISGID) != 0 && status.st_gid != getgid()) ||
           (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0);
}

template <class T>
bool read_at(std::ifstream& file, uint64_t offset, T& value) {
    file.clear();
    file.seekg(static_cast<std::streamoff>(offset));
    return file.read(reinterpret_cast<char*>(&value), sizeof value).good();
}

// Why the loader of this ELF file would not heed LD_AUDIT, or null.
const char* loader_obstacle(std::ifstream& file, const ElfW(Ehdr) & header) {
    if (header.e_ident[EI_CLASS] != (sizeof(void*) == 8 ? ELFCLASS64 : ELFCLASS32))
        return "is built for another word size";
    for (uint64_t index = 0; index < header.e_phnum; ++index) {
        ElfW(Phdr) segment{};
        if (!read_at(file, header.e_phoff + index * sizeof segment, segment)) break;
        if (segment.p_type != PT_INTERP) continue;
        std::string loader;
        std::getline(file.seekg(static_cast<std::streamoff>(segment.p_offset)), loader, '\0');
        return loader.find("musl") != std::string::npos ? "is not linked with glibc" : nullptr;
    }
    return "is linked statically";
}

} // namespace

Refusal cannot_execute(const std::string& program, int error) {
    return {error == ENOENT ? Exit::not_found : Exit::cannot_run,
            fmt::format("cannot run {:?}: {}", program, std::generic_category().message(error))};
}

std::string find_program(const std::string& name) {
    if (name.find('/') != std::string::npos) {
        if (const int error = why_not_executable(name)) throw cannot_execute(name, error);
        return name;
    }
    const char* variable = std::getenv("PATH"); // NOLINT(concurrency-mt-unsafe): only setenv races
    const std::string folders = variable != nullptr ? variable : "/usr/local/bin:/usr/bin:/bin";
    int error = ENOENT;
    for (size_t start = 0; start <= folders.size();) {
        const size_t end = std::min(folders.find(':', start), folders.size());
        std::string path = (end == start ? "." : folders.substr(start, end - start)) + "/" + name;
        const int obstacle = why_not_executable(path);
        if (obstacle == 0) return path;
        if (obstacle == EACCES && access(path.c_str(), F_OK) == 0) error = EACCES;
        start = end + 1;
    }
    throw cannot_execute(name, error);
}

// Follows a script to its interpreter, as far as Linux does. What is not understood is left to exec.
void check_redirectable(std::string path) {
    constexpr int most_interpreters = 4;
    for (int depth = 0; depth <= most_interpreters; ++depth) {
        std::ifstream file(path, std::ios::binary);
        std::array<char, 256> start{};
        file.read(start.data(), start.size() - 1);
        if (start[0] == '#' && start[1] == '!') {
            const char* name = &start[2] + std::strspn(&start[2], " \t");
            path.assign(name, std::strcspn(name, " \t\n"));
            continue;
        }
        const char* obstacle = gains_privileges(path) ? "is setuid, setgid or has capabilities" : nullptr;
        ElfW(Ehdr) header{};
        if (obstacle == nullptr && read_at(file, 0, header) && std::memcmp(&header, ELFMAG, SELFMAG) == 0)
            obstacle = loader_obstacle(file, header);
        if (obstacle == nullptr) break;
        throw Refusal(Exit::cannot_run,
                      fmt::format("{:?} {}, so its libnfs cannot be replaced", path, obstacle));
    }
}

} // namespace nfsrdma::cli
