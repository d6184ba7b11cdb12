#include "lib/cli/run.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>
#include <nfsrdma/nfsrdma.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <tl/expected.hpp>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstring>
#include <fstream>

#include "lib/cli/options.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs while the environment is read and changed.
namespace nfsrdma::cli {
namespace {

struct Refusal {
    int status;
    std::string why;
};
template <class T>
using Checked = tl::expected<T, Refusal>;

constexpr int broken_installation = 1;
constexpr int bad_usage = 2;
constexpr int cannot_run = 126;
constexpr int not_found = 127;

tl::unexpected<Refusal> refuse(int status, std::string why) {
    return tl::unexpected(Refusal{status, std::move(why)});
}

tl::unexpected<Refusal> cannot_execute(const std::string& program, int error) {
    return refuse(error == ENOENT ? not_found : cannot_run,
                  fmt::format("cannot run {:?}: {}", program, std::strerror(error)));
}

std::string variable(const char* name, const char* fallback = "") {
    const char* value = std::getenv(name);
    return value != nullptr ? value : fallback;
}

std::string join(const std::string& first, char separator, const std::string& second) {
    return first.empty() || second.empty() ? first + second : first + separator + second;
}

Checked<void> check_options(const std::string& options, const char* origin) {
    nfsrdma_client* client = nullptr;
    // Making a client sends nothing.
    if (nfsrdma_create("nfs://localhost/", options.c_str(), &client) < 0)
        return refuse(bad_usage, fmt::format("{}{}", origin, nfsrdma_error()));
    nfsrdma_disconnect(client);
    return {};
}

// The private folder lies beside libnfsrdma: as nfsrdma/ once installed, and as libnfs/ in the build tree.
Checked<std::string> find_redirector() {
    Dl_info library{};
    std::array<char, PATH_MAX> resolved{};
    if (dladdr(nfsrdma_version(), &library) == 0 || realpath(library.dli_fname, resolved.data()) == nullptr)
        return refuse(broken_installation, "cannot tell where libnfsrdma was loaded from");
    const std::string folder(resolved.data(), std::strrchr(resolved.data(), '/'));
    if (folder.find(':') != std::string::npos)
        return refuse(broken_installation,
                      fmt::format("LD_AUDIT cannot name {:?}, which has a colon", folder));
    for (const char* name : {"/nfsrdma/redirect.so", "/libnfs/redirect.so"}) {
        if (access((folder + name).c_str(), R_OK) == 0) return folder + name;
    }
    return refuse(broken_installation,
                  fmt::format("the libnfs drop-in is not installed in {:?}", folder + "/nfsrdma"));
}

int why_not_executable(const std::string& path) {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) return errno;
    if (S_ISDIR(status.st_mode)) return EISDIR;
    return S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0 ? 0 : EACCES;
}

Checked<std::string> find_program(const std::string& name) {
    if (name.find('/') != std::string::npos) {
        if (const int error = why_not_executable(name)) return cannot_execute(name, error);
        return name;
    }
    const std::string folders = variable("PATH", "/usr/local/bin:/usr/bin:/bin");
    int error = ENOENT;
    for (size_t start = 0; start <= folders.size();) {
        const size_t end = std::min(folders.find(':', start), folders.size());
        std::string path = (end == start ? "." : folders.substr(start, end - start)) + "/" + name;
        const int obstacle = why_not_executable(path);
        if (obstacle == 0) return path;
        if (obstacle == EACCES && access(path.c_str(), F_OK) == 0) error = EACCES;
        start = end + 1;
    }
    return cannot_execute(name, error);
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

// Follows a script to its interpreter, as far as Linux does. What is not understood is left to exec.
Checked<void> check_redirectable(std::string path) {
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
        return refuse(cannot_run, fmt::format("{:?} {}, so its libnfs cannot be replaced", path, obstacle));
    }
    return {};
}

Checked<void> execute(const std::string& options, const std::vector<std::string>& command) {
    if (command.empty())
        return refuse(bad_usage, "name a program, as in: nfsrdma run -- nfs-ls nfs://server/export");
    const std::string inherited = inherited_options();
    const std::string all_options = join_options(inherited, options);
    if (auto checked = check_options(inherited, "NFSRDMA_OPTIONS: "); !checked) return checked;
    if (auto checked = check_options(all_options, ""); !checked) return checked;
    const Checked<std::string> redirector = find_redirector();
    if (!redirector) return tl::unexpected(redirector.error());
    const Checked<std::string> program = find_program(command.front());
    if (!program) return tl::unexpected(program.error());
    if (auto checked = check_redirectable(*program); !checked) return checked;

    std::string auditors = variable("LD_AUDIT");
    if (auditors.find(*redirector) == std::string::npos) auditors = join(auditors, ':', *redirector);
    if (setenv("NFSRDMA_OPTIONS", all_options.c_str(), 1) != 0 ||
        setenv("LD_AUDIT", auditors.c_str(), 1) != 0)
        return cannot_execute(command.front(), errno);
    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
    arguments.push_back(nullptr);
    execvp(program->c_str(), arguments.data());
    return cannot_execute(command.front(), errno);
}

} // namespace

int run_program(const std::string& options, const std::vector<std::string>& command) {
    const Refusal refusal = execute(options, command).error();
    fmt::print(stderr, "nfsrdma: {}\n", refusal.why);
    return refusal.status;
}

} // namespace nfsrdma::cli
// NOLINTEND(concurrency-mt-unsafe)
