// run: starts a program that was written against libnfs, with our libnfs in its place.
#include <dlfcn.h>
#include <fmt/format.h>
#include <nfsrdma/nfsrdma.hpp>
#include <unistd.h>

#include <climits>
#include <cstring>

#include "cli/commands.hpp"
#include "cli/options.hpp"
#include "cli/program.hpp"

namespace nfsrdma::cli {
namespace {

// Making a client sends nothing.
void check_options(const std::string& options, const char* origin) {
    if (const Result<Client> client = Client::create("nfs://localhost/", options); !client)
        throw UsageError(origin + client.error().message);
}

// Once installed, the private folder lies beside libnfsrdma. The second name is for the build tree.
std::string find_redirector() {
    Dl_info library{};
    std::array<char, PATH_MAX> resolved{};
    if (dladdr(nfsrdma_version(), &library) == 0 || realpath(library.dli_fname, resolved.data()) == nullptr)
        throw Refusal(Exit::failure, "cannot tell where libnfsrdma was loaded from");
    const std::string folder(resolved.data(), std::strrchr(resolved.data(), '/'));
    if (folder.find(':') != std::string::npos)
        throw Refusal(Exit::failure, fmt::format("LD_AUDIT cannot name {:?}, which has a colon", folder));
    for (const char* name : {"/nfsrdma/redirect.so", "/../compat/libnfs/redirect.so"}) {
        if (realpath((folder + name).c_str(), resolved.data()) != nullptr) return resolved.data();
    }
    throw Refusal(Exit::failure,
                  fmt::format("the libnfs drop-in is not installed in {:?}", folder + "/nfsrdma"));
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs
bool set_environment(const std::string& options, const std::string& redirector) {
    const char* inherited = std::getenv("LD_AUDIT");
    std::string auditors = inherited != nullptr ? inherited : "";
    if (auditors.find(redirector) == std::string::npos)
        auditors += (auditors.empty() ? "" : ":") + redirector;
    return setenv(options_variable, options.c_str(), 1) == 0 && setenv("LD_AUDIT", auditors.c_str(), 1) == 0;
}
// NOLINTEND(concurrency-mt-unsafe)

} // namespace

void run_program(const Invocation& invocation) {
    const std::string options = join_options(inherited_options(), invocation.options);
    check_options(inherited_options(), "NFSRDMA_OPTIONS: ");
    check_options(options, "");
    const std::string redirector = find_redirector();
    const std::string& name = invocation.operands.front();
    const std::string program = find_program(name);
    check_redirectable(program);

    std::vector<char*> arguments;
    arguments.reserve(invocation.operands.size() + 1);
    for (const std::string& argument : invocation.operands)
        arguments.push_back(const_cast<char*>(argument.c_str()));
    arguments.push_back(nullptr);
    if (set_environment(options, redirector)) execvp(program.c_str(), arguments.data());
    throw cannot_execute(name, errno);
}

} // namespace nfsrdma::cli
