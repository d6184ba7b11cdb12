// What selftest does to files. Every byte that is read is compared with what was written.
#pragma once

#include <random>

#include "cli/remote.hpp"

namespace nfsrdma::cli {

// Each throws a Failure, or gives a line that says what it has shown.
class Trials {
public:
    // `folder` is empty, and the caller removes what is in it afterwards.
    Trials(const Remote& remote, std::string folder);

    std::string sizes();
    std::string names();
    std::string locks();
    // Threads write and read for that long, while a lock is held. `disturb` is called now and then.
    std::string load(std::chrono::milliseconds duration, const std::function<void()>& disturb);

private:
    // Where the bytes of a transfer lie, which decides how they are registered.
    enum class Memory : uint8_t { ordinary, registered, scattered };

    nfsrdma::File create(const std::string& name) const;
    std::vector<size_t> boundary_sizes() const;
    void round_trip(const nfsrdma::File& file, Bytes room, Memory memory, size_t size,
                    std::mt19937_64& dice) const;
    void expect_conflict(const nfsrdma::File& rival, Lock lock) const;
    template <class T>
    auto check(Result<T> result, const char* action) const {
        return remote_.check(std::move(result), action, folder_);
    }

    const Remote& remote_;
    const Client& client_;
    std::string folder_;
    std::vector<std::byte> noise_;
};

} // namespace nfsrdma::cli
