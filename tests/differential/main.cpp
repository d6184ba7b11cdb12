// Makes the same random system calls on two NFS mounts, and reports where they differ. It runs as root on the
// server, and exits with 1 after a difference, or 2 if it cannot go on.
#include <getopt.h>
#include <sys/xattr.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <filesystem>

#include "tests/differential/episode.hpp"
#include "tests/differential/report.hpp"
#include "tests/differential/shrink.hpp"

namespace nfsrdma::differential {
namespace {

constexpr const char* usage = R"(usage: differential [OPTION]... OUR_MOUNT ITS_FOLDER KERNELS_MOUNT ITS_FOLDER
Each folder is the one that its mount shows, by its path on the server.
  --calls N          go on until this many calls are compared (10000)
  --seconds N        or until this time has passed
  --seed N           the first episode's seed (1)
  --replay N         run this seed alone, and print each call; --without must be as it was
  --shrink SECONDS   spend up to this long on each kind of difference, to find the few calls that it needs
  --without A,B      leave out these families:
)";

struct Arguments {
    Plan plan;
    uint64_t calls = 10'000;
    uint64_t seconds = UINT32_MAX;
    uint64_t seed = 1;
    bool replays = false;
    unsigned shrink_seconds = 0;
    std::vector<std::string> folders;
};

std::invalid_argument misuse() {
    std::string text = usage;
    for (const FamilyEntry& family : families)
        text += fmt::format("      {:<19}{}\n", family.name, family.meaning);
    return std::invalid_argument(text);
}

uint64_t number_in(std::string_view text) {
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    if (error != std::errc() || end != text.end())
        throw std::invalid_argument("not a number: " + shown(std::string(text)));
    return number;
}

Families families_in(std::string_view list) {
    Families found;
    while (!list.empty()) {
        const std::string_view name = list.substr(0, list.find(','));
        const auto family = std::ranges::find(families, name, &FamilyEntry::name);
        if (family == families.end())
            throw std::invalid_argument("no such family: " + shown(std::string(name)));
        if (family == families.begin()) throw std::invalid_argument("the other families need the basics");
        found.set(static_cast<size_t>(family - families.begin()));
        list.remove_prefix(std::min(list.size(), name.size() + 1));
    }
    return found;
}

Arguments parse(int count, char** words) {
    constexpr std::array<option, 7> options{{{"calls", required_argument, nullptr, 'c'},
                                             {"seconds", required_argument, nullptr, 't'},
                                             {"seed", required_argument, nullptr, 's'},
                                             {"replay", required_argument, nullptr, 'r'},
                                             {"shrink", required_argument, nullptr, 'k'},
                                             {"without", required_argument, nullptr, 'w'}}};
    Arguments arguments;
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread has started
    for (int letter = 0; (letter = getopt_long(count, words, "", options.data(), nullptr)) != -1;) {
        switch (letter) {
        case 'c': arguments.calls = number_in(optarg); break;
        case 't': arguments.seconds = number_in(optarg); break;
        case 'r': arguments.replays = true; [[fallthrough]];
        case 's': arguments.seed = number_in(optarg); break;
        case 'k': arguments.shrink_seconds = static_cast<unsigned>(number_in(optarg)); break;
        case 'w': arguments.plan.left_out |= families_in(optarg); break;
        default: throw misuse();
        }
    }
    if (count - optind != 4) throw misuse();
    for (int i = optind; i < count; ++i) arguments.folders.push_back(std::filesystem::canonical(words[i]));
    arguments.plan.is_version_4 = getxattr(arguments.folders[2].c_str(), nfs4_acl, nullptr, 0) >= 0;
    return arguments;
}

// A thread that hangs in a call cannot be joined.
[[noreturn]] void give_up(const std::string& reason) {
    fmt::print(stderr, "differential: {}\n", reason);
    _exit(2);
}

int run(const Arguments& arguments, Sides& sides) {
    const auto start = std::chrono::steady_clock::now();
    const auto elapsed = [start] {
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    Report report;
    for (uint64_t seed = arguments.seed;
         report.calls() < arguments.calls && elapsed() < static_cast<double>(arguments.seconds); ++seed) {
        try {
            report.add(seed, Episode(sides, arguments.plan, seed, arguments.replays).play());
        } catch (const std::exception& failure) {
            report.print(elapsed());
            give_up(fmt::format("seed {}: {}", seed, failure.what()));
        }
        if (arguments.replays) break;
    }
    report.print(elapsed());
    for (const auto& [signature, group] : report.faults()) {
        if (arguments.shrink_seconds == 0) break;
        fmt::print("\n{}, from seed {}\n", signature, group.seed);
        shrink(sides, group.record, group.example, arguments.shrink_seconds);
    }
    return report.faults().empty() ? 0 : 1;
}

} // namespace
} // namespace nfsrdma::differential

int main(int count, char** words) {
    using namespace nfsrdma::differential;
    (void)std::setvbuf(stdout, nullptr, _IOLBF, 0);
    std::unique_ptr<Sides> sides;
    try {
        const Arguments arguments = parse(count, words);
        const std::vector<std::string>& folders = arguments.folders;
        sides.reset(new Sides{{folders[0], folders[1]}, {folders[2], folders[3]}});
        return run(arguments, *sides);
    } catch (const std::exception& failure) {
        give_up(failure.what());
    }
}
