// Unpredictable numbers, for XIDs, steering tags and verifiers.
#pragma once

#include <sys/random.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <optional>
#include <system_error>

namespace nfsrdma::io {

// Draws from the kernel in batches. Each user has its own, so a forked child shares no draw.
class Random {
public:
    // Makes every later number follow from `value`, so that a simulation can be replayed.
    void seed(uint64_t value) { seeded_ = value; }

    uint32_t next() {
        if (seeded_) {
            *seeded_ = *seeded_ * 6364136223846793005U + 1442695040888963407U;
            return static_cast<uint32_t>(*seeded_ >> 32);
        }
        if (used_ == words_.size()) {
            // At most 256 bytes are never cut short. A signal can only interrupt the wait at boot.
            while (getrandom(words_.data(), sizeof words_, 0) < 0) {
                if (errno != EINTR) throw std::system_error(errno, std::generic_category(), "getrandom");
            }
            used_ = 0;
        }
        return words_[used_++];
    }

    uint64_t next64() { return uint64_t{next()} << 32 | next(); }

private:
    std::array<uint32_t, 64> words_{};
    size_t used_ = words_.size();
    std::optional<uint64_t> seeded_;
};

} // namespace nfsrdma::io
