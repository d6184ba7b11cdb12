// Chance that a seed decides, and the check that ends a run.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace nfsrdma::simulation {

using Blob = std::vector<std::byte>;

// It aborts, because a coroutine would swallow an exception and libFuzzer saves an input only on a signal.
inline void require(bool holds, std::string_view otherwise, std::string_view detail = "") {
    if (holds) return;
    std::fflush(stdout);
    std::fprintf(stderr, "check failed: %.*s%.*s\n", static_cast<int>(otherwise.size()), otherwise.data(),
                 static_cast<int>(detail.size()), detail.data());
    std::abort();
}

// SplitMix64. The standard distributions differ between libraries, so none is used.
class Dice {
public:
    explicit Dice(uint64_t seed = 0) : state_(seed) {}

    uint64_t next() {
        uint64_t mixed = state_ += 0x9e37'79b9'7f4a'7c15;
        mixed = (mixed ^ mixed >> 30) * 0xbf58'476d'1ce4'e5b9;
        mixed = (mixed ^ mixed >> 27) * 0x94d0'49bb'1331'11eb;
        return mixed ^ mixed >> 31;
    }
    size_t below(size_t limit) { return next() % limit; }
    size_t between(size_t least, size_t most) { return least + below(most - least + 1); }
    bool percent(size_t chance) { return below(100) < chance; }

    template <class T>
    T pick(std::initializer_list<T> choices) {
        return choices.begin()[below(choices.size())];
    }

    Blob bytes(size_t size) {
        Blob made(size);
        uint64_t word = 0;
        for (size_t i = 0; i < size; ++i) {
            word = i % 8 == 0 ? next() : word >> 8;
            made[i] = static_cast<std::byte>(word);
        }
        return made;
    }

private:
    uint64_t state_;
};

} // namespace nfsrdma::simulation
