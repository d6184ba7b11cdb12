#include "fuse/command_line.hpp"

#include <getopt.h>

#include <array>
#include <vector>

#include "lib/config/text.hpp"

namespace nfsrdma::fuse {
namespace {

Error misuse(const std::string& what) {
    return {Layer::usage, EINVAL, what + "; usage: mount.nfsrdma-fuse SERVER:/EXPORT DIR [-o OPTIONS]"};
}

// mount.fuse3 runs the program by its short name, and appends these whether or not the user asked.
void drop_implied_privileges(std::string_view program, std::string& options) {
    if (program.ends_with(".nfsrdma-fuse")) return;
    for (const std::string_view implied : {",suid", ",dev"}) {
        if (options.ends_with(implied)) options.resize(options.size() - implied.size());
    }
}

std::optional<int> descriptor_named(std::string_view mountpoint) {
    constexpr std::string_view prefix = "/dev/fd/";
    if (!mountpoint.starts_with(prefix)) return std::nullopt;
    const auto number = text::parse_number(mountpoint.substr(prefix.size()), 0, INT32_MAX);
    return number ? std::optional(static_cast<int>(*number)) : std::nullopt;
}

} // namespace

const char* CommandLine::help() {
    return "Usage: mount.nfsrdma-fuse SERVER:/EXPORT DIR [-sfnv] [-N NAMESPACE] [-o OPTIONS]\n"
           "Mounts an NFS export over RDMA. The source may also be an nfs:// URL.\n"
           "DIR may be /dev/fd/N, for a /dev/fuse that is mounted already. Then -f means -o foreground.\n\n"
           "  -o OPTIONS    options between commas: see nfsrdma-options(5)\n"
           "  -r, -w        the same as -o ro and -o rw\n"
           "  -s            ignore unknown options\n"
           "  -f            do everything but mount (to stay in the foreground, use -o foreground)\n"
           "  -v            say what was negotiated\n"
           "  -N NAMESPACE  mount in this mount namespace: a pid or a file\n"
           "  -n, -t TYPE   accepted from mount(8), with no effect\n"
           "  -h, -V        show this help, or the version\n";
}

Result<CommandLine> CommandLine::parse(std::span<char*> arguments) {
    static constexpr std::array<option, 4> long_options{{{"help", no_argument, nullptr, 'h'},
                                                         {"version", no_argument, nullptr, 'V'},
                                                         {"options", required_argument, nullptr, 'o'},
                                                         {}}};
    constexpr int operand = 1;
    CommandLine line;
    std::vector<std::string> operands;
    const int count = static_cast<int>(arguments.size());
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is only one thread yet
    for (int flag = 0; (flag = getopt_long(count, arguments.data(), "-:o:rwsfvN:nt:hV", long_options.data(),
                                           nullptr)) != -1;) {
        switch (flag) {
        case operand: operands.emplace_back(optarg); break;
        case 'o': line.options.append(line.options.empty() ? "" : ",").append(optarg); break;
        case 'r': line.options += ",ro"; break;
        case 'w': line.options += ",rw"; break;
        case 's': line.sloppy = true; break;
        case 'f': line.fake = true; break;
        case 'v': line.verbose = true; break;
        case 'N': line.mount_namespace = optarg; break;
        case 'n':
        case 't': break;
        case 'h': return CommandLine{.action = Action::show_help};
        case 'V': return CommandLine{.action = Action::show_version};
        case ':': return misuse(std::string("-") + static_cast<char>(optopt) + " needs a value");
        default:
            return misuse("unknown flag " + (optopt != 0 ? std::string{'-', static_cast<char>(optopt)}
                                                         : arguments[static_cast<size_t>(optind) - 1]));
        }
    }
    operands.insert(operands.end(), arguments.begin() + optind, arguments.end());
    if (operands.size() < 2) return misuse("name an export and a folder");
    if (operands.size() > 2) return misuse("unexpected argument '" + operands[2] + "'");
    if (operands[0].starts_with('/') && operands[1].find(":/") != std::string::npos)
        return misuse("the export comes before the folder");
    line.source = operands[0];
    line.mountpoint = operands[1];
    drop_implied_privileges(arguments[0], line.options);
    line.descriptor = descriptor_named(line.mountpoint);
    // Apptainer appends -f, in libfuse's sense.
    if (line.descriptor && std::exchange(line.fake, false)) line.options += ",foreground";
    return line;
}

} // namespace nfsrdma::fuse
