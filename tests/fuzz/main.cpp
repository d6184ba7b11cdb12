// Drives the targets.
//
// In an ordinary build, `fuzz [TARGET [FILE]]` tries the same mutations of the seeds each time, or one file.
// With libFuzzer, `fuzz --target=TARGET CORPUS [FLAG]...` puts the seeds in that folder and searches from
// there.
#include <fstream>
#include <iterator>

#include "tests/fuzz/target.hpp"

namespace nfsrdma::fuzz {
namespace {

const Target& target_named(std::string_view name) {
    const auto found = std::ranges::find(targets(), name, &Target::name);
    if (found != targets().end()) return *found;
    std::fputs("name one of these targets:", stderr);
    for (const Target& target : targets()) std::fprintf(stderr, " %s", std::string(target.name).c_str());
    std::fputs("\n", stderr);
    std::quick_exit(2);
}

// A seed that is refused would leave the code behind the refusal untried.
std::vector<Blob> checked_seeds(const Target& target) {
    std::vector<Blob> seeds = target.seeds();
    for (size_t index = 0; index < seeds.size(); ++index) {
        require(seeds[index].size() <= max_input && target.run(seeds[index]),
                "a seed was refused: ", std::string(target.name) + " " + std::to_string(index));
    }
    return seeds;
}

} // namespace
} // namespace nfsrdma::fuzz

using namespace nfsrdma::fuzz;

#ifdef NFSRDMA_LIBFUZZER

namespace {
const Target* chosen = nullptr;
} // namespace

// libFuzzer leaves alone the flags that start with two dashes.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
    constexpr std::string_view flag = "--target=";
    const std::string_view first = *argc > 2 ? (*argv)[1] : "";
    chosen = &target_named(first.starts_with(flag) ? first.substr(flag.size()) : "");
    // To replay a file, it is named in the folder's place, and then these writes fail harmlessly.
    size_t count = 0;
    for (const Blob& seed : checked_seeds(*chosen))
        std::ofstream((*argv)[2] + ("/seed-" + std::to_string(count++)), std::ios::binary) << text_of(seed);
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    chosen->run(std::as_bytes(std::span(data, std::min(size, max_input))));
    return 0;
}

#else

namespace {

using nfsrdma::simulation::Dice;

// Most changes keep the length, since one that does not spoils all the framing behind it.
void mutate(Blob& input, const Blob& donor, Dice& dice) {
    if (input.empty()) return;
    const size_t at = dice.below(input.size());
    const auto place = input.begin() + static_cast<ptrdiff_t>(at);
    const auto span = static_cast<ptrdiff_t>(std::min(dice.between(1, 8), input.size() - at));
    const Bytes gift = Input(Bytes(donor).subspan(dice.below(donor.size()))).take(static_cast<size_t>(span));
    switch (dice.below(10)) {
    case 0: input.erase(place, place + span); break;
    case 1: input.insert(place, gift.begin(), gift.end()); break;
    case 2: input.resize(at); break;
    case 3: std::ranges::copy(gift, place); break;
    case 4: std::fill_n(place, span, dice.pick({std::byte{0}, std::byte{0xff}})); break;
    case 5:
    case 6: *place = static_cast<std::byte>(std::to_integer<int>(*place) + dice.pick({-4, -1, 1, 4})); break;
    default: *place ^= static_cast<std::byte>(1U << dice.below(8)); break;
    }
    input.resize(std::min(input.size(), max_input));
}

void try_mutants(const Target& target) {
    std::printf("%s: ", std::string(target.name).c_str());
    const std::vector<Blob> seeds = checked_seeds(target);
    Dice dice(1);
    size_t accepted = 0;
    for (size_t count = 0; count < target.mutants; ++count) {
        Blob input = seeds[count % seeds.size()];
        for (size_t left = dice.between(1, 3); left > 0; --left)
            mutate(input, seeds[dice.below(seeds.size())], dice);
        accepted += target.run(input) ? 1U : 0U;
    }
    std::printf("%zu seeds, %zu mutants, %zu of them accepted\n", seeds.size(), target.mutants, accepted);
    require(accepted > 0 && accepted < target.mutants, "the mutants all went one way");
}

} // namespace

int main(int argc, char** argv) try {
    if (argc > 2) {
        std::ifstream file(argv[2], std::ios::binary);
        require(file.is_open(), "cannot open ", argv[2]);
        const std::string input{std::istreambuf_iterator<char>(file), {}};
        narrates = true;
        std::puts(target_named(argv[1]).run(Input(view_of(input)).take(max_input)) ? "accepted" : "refused");
        return 0;
    }
    for (const Target& target : argc > 1 ? std::span(&target_named(argv[1]), 1) : targets())
        try_mutants(target);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "fuzz: %s\n", error.what());
    return 1;
}

#endif
