// Puts an input in the place of what the simulated server says, or makes a seed of what it would have said.
#pragma once

#include "tests/fuzz/target.hpp"
#include "tests/simulation/stack.hpp"

namespace nfsrdma::fuzz {

using simulation::Stack;

// Once the input is used up the server speaks for itself, so every operation has to come to an end.
class Script {
public:
    explicit Script(Bytes input) : input_(input) {}

    size_t choice() {
        const size_t chosen = input_.byte();
        add(recording, bytes_of({chosen}));
        return chosen;
    }
    void replace(Blob& message) {
        if (++messages_ <= max_replaced && !input_.empty()) message = input_.piece();
        add_piece(recording, message);
    }

    Blob recording;

private:
    // Each lie can cost a longer timeout than the last, so hundreds of them would look like a hang.
    static constexpr size_t max_replaced = 24;

    Input input_;
    size_t messages_ = 0;
};

// The seed that starts with these choices, and goes on as the server does.
inline Blob record(bool (*play)(Script&), std::initializer_list<size_t> choices) {
    const Blob start = bytes_of(choices);
    Script script(start);
    play(script);
    return script.recording;
}

inline simulation::World& fresh_world() {
    static simulation::World world;
    world.begin(1);
    world.is_honest = false;
    world.narrates = narrates;
    return world;
}

// Small queues and messages are quick to set up, and bring chunks into play early.
inline simulation::Setup small_setup(bool is_version_4) {
    simulation::Setup setup;
    setup.is_version_4 = is_version_4;
    setup.options.rdma = {.inline_size = 1024, .credits = 4, .keys = 16};
    setup.options.retry.timeout = std::chrono::seconds(1);
    return setup;
}

inline FileHandle add_file(Stack& stack) {
    const Blob contents(3000, std::byte{'c'});
    return simulation::Storage::handle_of(stack.storage.add("file", {FileType::regular, contents, contents}));
}

} // namespace nfsrdma::fuzz
