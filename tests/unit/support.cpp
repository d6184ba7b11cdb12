#include "tests/unit/support.hpp"

#include <poll.h>

#include <cstdlib>
#include <random>

namespace nfsrdma::test {

Blob pattern(size_t size, uint32_t seed) {
    std::minstd_rand random(seed);
    Blob bytes(size);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random() >> 8);
    return bytes;
}

Blob words(std::initializer_list<uint32_t> values) {
    Blob bytes;
    for (const uint32_t value : values) {
        for (const int shift : {24, 16, 8, 0}) bytes.push_back(static_cast<std::byte>(value >> shift));
    }
    return bytes;
}

Blob hyper(uint64_t value) {
    return words({static_cast<uint32_t>(value >> 32), static_cast<uint32_t>(value)});
}

Blob bytes_of(std::string_view text) {
    return part(std::as_bytes(std::span(text)), 0);
}

Blob part(io::ConstBytes bytes, size_t offset, size_t size) {
    bytes = bytes.subspan(std::min(offset, bytes.size()));
    bytes = bytes.first(std::min(size, bytes.size()));
    return {bytes.data(), bytes.data() + bytes.size()};
}

Blob counted(const Blob& data) {
    return words({static_cast<uint32_t>(data.size())}) + data + Blob((4 - data.size() % 4) % 4);
}

Blob operator+(Blob left, const Blob& right) {
    left.insert(left.end(), right.begin(), right.end());
    return left;
}

uint32_t word_at(io::ConstBytes bytes, size_t offset) {
    if (offset + 4 > bytes.size()) throw std::out_of_range("the message is too short");
    uint32_t value = 0;
    for (const std::byte byte : bytes.subspan(offset, 4))
        value = value << 8 | std::to_integer<uint32_t>(byte);
    return value;
}

std::vector<io::Slice> slices_of(Blob& bytes, size_t count) {
    const size_t size = bytes.size() / count;
    std::vector<io::Slice> slices(count);
    for (size_t i = 0; i < count; ++i) slices[i] = slice_of(bytes).sub(i * size, size);
    slices.back().size += bytes.size() % count;
    return slices;
}

io::Address loopback() {
    return io::Address::parse("127.0.0.1").value();
}

testing::AssertionResult is_error(const Error& error, int code, std::string_view text) {
    if (error.code() == code && error.message().find(text) != std::string::npos)
        return testing::AssertionSuccess();
    return testing::AssertionFailure() << "wanted errno " << code << " with '" << text << "', got "
                                       << error.code() << ": " << error.message();
}

Error unfinished() {
    return {Layer::usage, EINPROGRESS, "it has not finished"};
}

LoopTest::LoopTest() {
    environment.warn = [this](const std::string& text) { warnings.push_back(text); };
}

void LoopTest::settle() {
    constexpr int turns = 16;
    for (int turn = 0; turn < turns; ++turn) loop->turn_without_waiting();
}

void LoopTest::advance(io::Duration time, int steps) {
    for (int step = 0; step < steps; ++step) {
        clock->time += time / steps;
        settle();
    }
}

bool LoopTest::run_until(const std::function<bool()>& condition) {
    constexpr int turns_before_sleeping = 1000;
    constexpr int max_turns = turns_before_sleeping + 10'000;
    for (int turn = 0; turn < max_turns; ++turn) {
        if (condition()) return true;
        loop->turn_without_waiting();
        pollfd events{loop->descriptor(), POLLIN, 0};
        if (turn >= turns_before_sleeping) poll(&events, 1, 1);
    }
    return false;
}

} // namespace nfsrdma::test

int main(int argc, char** argv) {
    // Properties see the same cases on every run, unless RC_PARAMS asks for others.
    setenv("RC_PARAMS", "seed=1813", 0); // NOLINT(concurrency-mt-unsafe): there is no other thread yet
    testing::InitGoogleTest(&argc, argv);
    return RUN_ALL_TESTS();
}
