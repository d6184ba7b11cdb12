// What one writer's part of a file must hold. Offsets count from the start of that part.
#pragma once

#include "rpc/io/memory.hpp"
#include "tests/simulation/dice.hpp"

namespace nfsrdma::simulation {

class Model {
public:
    Model(size_t span, size_t size) : bytes_(span), is_durable_(span, 1), size_(size), doubted_size_(size) {}

    // Before a change starts, and once the client has promised that it is stable.
    void set_durable(size_t offset, size_t size, bool is_durable) {
        std::fill_n(is_durable_.data() + offset, size, is_durable ? 1 : 0);
    }

    void write(size_t offset, const Blob& data) {
        std::ranges::copy(data, bytes_.data() + offset);
        size_ = std::max(size_, offset + data.size());
    }
    // A write that was given up may land at any later time, whole or in part.
    void doubt(size_t offset, Blob data) {
        doubted_size_ = std::max(doubted_size_, offset + data.size());
        doubts_.emplace_back(offset, std::move(data));
    }
    void truncate(size_t size) {
        std::fill_n(bytes_.data() + size, bytes_.size() - size, std::byte{0});
        size_ = size;
    }

    size_t least_size() const { return size_; }
    size_t most_size() const { return std::max(size_, doubted_size_); }

    void check_read(size_t offset, size_t asked, io::ConstBytes data) const {
        const auto count_at = [&](size_t size) { return std::min(asked, size - std::min(size, offset)); };
        require(data.size() >= count_at(least_size()) && data.size() <= count_at(most_size()),
                "a read gave the wrong length");
        for (size_t i = 0; i < data.size(); ++i) {
            if (!allows(offset + i, data[i])) require(false, "a read gave a wrong byte");
        }
    }

    void check_durable(io::ConstBytes stable) const {
        for (size_t i = 0; i < bytes_.size(); ++i) {
            if (is_durable_[i] != 0 && !allows(i, i < stable.size() ? stable[i] : std::byte{0}))
                require(false, "acknowledged data is not on stable storage");
        }
    }

private:
    bool allows(size_t offset, std::byte seen) const {
        return seen == bytes_[offset] || std::ranges::any_of(doubts_, [&](const auto& doubt) {
                   const auto& [start, data] = doubt;
                   return offset >= start && offset - start < data.size() && data[offset - start] == seen;
               });
    }

    Blob bytes_;
    std::vector<uint8_t> is_durable_;
    size_t size_;
    size_t doubted_size_;
    std::vector<std::pair<size_t, Blob>> doubts_;
};

} // namespace nfsrdma::simulation
