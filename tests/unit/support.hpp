// What the unit tests share: byte strings, checks on results, and a loop on simulated time.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "rpc/environment.hpp"
#include "rpc/io/address.hpp"
#include "rpc/io/sync.hpp"

namespace nfsrdma::test {

using namespace std::chrono_literals;

using Blob = std::vector<std::byte>;

// Bytes with no short period, so that data at a wrong offset never compares equal.
Blob pattern(size_t size, uint32_t seed = 1);
Blob words(std::initializer_list<uint32_t> values);
Blob hyper(uint64_t value);
Blob bytes_of(std::string_view text);
Blob part(io::ConstBytes bytes, size_t offset, size_t size = SIZE_MAX);
// With its length before it and its pad after it.
Blob counted(const Blob& data);
Blob operator+(Blob left, const Blob& right);
uint32_t word_at(io::ConstBytes bytes, size_t offset);

class WordReader {
public:
    explicit WordReader(const Blob& bytes) : bytes_(bytes) {}

    uint32_t word() { return word_at(bytes_, std::exchange(at_, at_ + 4)); }
    void skip(size_t count) { at_ += 4 * count; }
    // The last word of a longer field. The tests keep the others zero.
    uint32_t last_of(size_t count) {
        skip(count - 1);
        return word();
    }
    Blob opaque() {
        const size_t size = word();
        return part(bytes_, std::exchange(at_, at_ + (size + 3) / 4 * 4), size);
    }
    Blob rest() const { return part(bytes_, at_); }

private:
    const Blob& bytes_;
    size_t at_ = 0;
};

inline io::Slice slice_of(Blob& bytes) {
    return {bytes.data(), bytes.size()};
}
// `count` slices that cover the bytes. The last takes the remainder.
std::vector<io::Slice> slices_of(Blob& bytes, size_t count);

io::Address loopback();

testing::AssertionResult is_error(const Error& error, int code, std::string_view text = "");

template <class T>
testing::AssertionResult succeeded(const Result<T>& result) {
    if (result) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "it failed: " << result.error().message();
}

template <class T>
testing::AssertionResult failed(const Result<T>& result, int code, std::string_view text = "") {
    if (result) return testing::AssertionFailure() << "it succeeded";
    return is_error(result.error(), code, text);
}

// Throws on an error, which fails the test.
template <class T>
T value_of(Result<T> result) {
    if (!result) throw std::runtime_error(result.error().message());
    return std::move(*result);
}

// What stands in a Result until its task ends.
Error unfinished();

template <class T>
bool is_pending(const Result<T>& result) {
    return !result && result.error().code() == unfinished().code();
}

class ManualClock final : public io::Clock {
public:
    io::TimePoint now() const override { return time; }
    io::TimePoint time{1h};
};

class LoopTest : public testing::Test {
protected:
    LoopTest();

    // Runs everything that needs neither time nor a socket.
    void settle();
    // Time passes in `steps` jumps, with the loop settling after each.
    void advance(io::Duration time, int steps = 1);
    // Waits for sockets too, while the clock stands still. False if the condition never came true.
    bool run_until(const std::function<bool()>& condition);

    template <class T>
    std::shared_ptr<Result<T>> launch(io::Task<T> task) {
        auto outcome = std::make_shared<Result<T>>(unfinished());
        io::start(std::move(task), [outcome](Result<T> result) { *outcome = std::move(result); });
        return outcome;
    }

    template <class T>
    Result<T> finish(io::Task<T> task) {
        const auto outcome = launch(std::move(task));
        run_until([&] { return !is_pending(*outcome); });
        return std::move(*outcome);
    }

    std::shared_ptr<ManualClock> clock = std::make_shared<ManualClock>();
    std::unique_ptr<io::Loop> loop = value_of(io::Loop::create(clock));
    rpc::Environment environment{*loop};
    std::vector<std::string> warnings;
};

} // namespace nfsrdma::test
