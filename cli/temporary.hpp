// A name of our own, which is removed unless it is renamed: after a failure, and after a signal too.
#pragma once

#include <fmt/core.h>
#include <sys/random.h>

#include "cli/output.hpp"
#include "cli/remote.hpp"

namespace nfsrdma::cli {

constexpr uint32_t private_mode = S_IRUSR | S_IWUSR;

class Temporary {
public:
    static constexpr const char* common_prefix = ".nfsrdma-";

    // The caller makes the file. A create that has failed or was cancelled may still have made one.
    explicit Temporary(const Place& folder, const std::string& prefix = common_prefix)
        : place_(folder.child(random_name(prefix))),
          last_resort_(OnSignal::When::at_last, [this] { remove(); }) {}
    ~Temporary() { remove(); }

    const Place& place() const { return place_; }

    void rename_to(const std::string& path) {
        check_interruption();
        place_.tree->rename(place_.path, path);
        is_gone_ = true;
    }

    // False if the name is taken.
    bool rename_unless_taken(const std::string& path) {
        check_interruption();
        if (!place_.tree->rename_unless_taken(place_.path, path)) return false;
        is_gone_ = true;
        return true;
    }

    // Messages should name the file that the user asked for.
    Failure reworded(const Failure& failure, const Place& final_place) const {
        return reworded(failure, place_, final_place);
    }
    static Failure reworded(const Failure& failure, const Place& place, const Place& final_place) {
        std::string message = failure.what();
        const std::string name = place.describe();
        if (const size_t start = message.find(name); start != std::string::npos)
            message.replace(start, name.size(), final_place.describe());
        return {failure.code, message};
    }

    static uint64_t random_number() {
        uint64_t number = 0;
        if (getrandom(&number, sizeof number, 0) < 0) throw Failure(errno, "read", "getrandom");
        return number;
    }
    static std::string random_name(const std::string& prefix = common_prefix) {
        return fmt::format("{}{:016x}.tmp", prefix, random_number());
    }

private:
    // A name that cannot even be looked up was never made.
    bool may_exist() const {
        try {
            return place_.find().has_value();
        } catch (const Failure& failure) {
            if (failure.code != ENOTDIR && failure.code != ENAMETOOLONG && failure.code != EACCES) throw;
            return false;
        }
    }

    // A signal cancels whatever is in progress, once, and that may be this.
    void remove() {
        const Deadline deadline(patience_for_tidying);
        for (int round = 0; !is_gone_; ++round) {
            try {
                if (may_exist()) place_.tree->unlink(place_.path);
                is_gone_ = true;
            } catch (const Failure& failure) {
                if (failure.code == ECANCELED && round == 0) continue;
                if (is_gone_.exchange(true) || failure.code == ENOENT) return;
                const std::string line = fmt::format("a temporary file may be left: {}", failure.what());
                is_interrupted() ? tell(line) : complain(line);
            }
        }
    }

    Place place_;
    std::atomic<bool> is_gone_ = false;
    OnSignal last_resort_;
};

} // namespace nfsrdma::cli
