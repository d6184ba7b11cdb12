// The losses of one file's buffered data, and who has yet to hear of them. It works as Linux's errseq_t does.
#pragma once

#include <algorithm>

#include "lib/proto/stored.hpp"

namespace nfsrdma::vfs {

class ErrorSequence {
public:
    // How many of the losses one open file need not hear of.
    struct Cursor {
        uint64_t at_sync = 0;
        uint64_t at_close = 0;
        uint64_t inherited = 0;
    };

    ErrorSequence() = default;
    explicit ErrorSequence(const stored::Losses& kept)
        : count_(kept.count),
          seen_(kept.seen),
          told_to_heir_(kept.told_to_heir),
          last_(Layer::nfs, kept.last_error) {}
    stored::Losses as_stored(const FileHandle& file, bool holds_data) const {
        return {{file}, holds_data, count_, seen_, told_to_heir_, last_.code()};
    }

    void record(const Error& error) {
        ++count_;
        last_ = error;
    }

    // For a new open, which inherits a loss that no sync has reported.
    Cursor sample() const {
        if (!has_unseen()) return {count_, count_};
        return {count_ - 1, told_to_heir_ == count_ ? count_ : count_ - 1, count_};
    }

    // Only one heir hears of a loss at its close, or a file that nobody syncs could never again be closed
    // successfully.
    Result<void> report_at_close(const Cursor& cursor) {
        told_to_heir_ = std::max(told_to_heir_, cursor.inherited);
        return since(cursor.at_close);
    }

    Result<void> since(uint64_t position) const { return position == count_ ? Result<void>() : last_; }

    // Later opens will not hear of the losses so far.
    Cursor mark_seen() {
        seen_ = count_;
        return {count_, count_};
    }

    bool has_unseen() const { return seen_ != count_; }
    uint64_t count() const { return count_; }
    const Error& last() const { return last_; }

private:
    uint64_t count_ = 0;
    uint64_t seen_ = 0;
    uint64_t told_to_heir_ = 0;
    Error last_{Layer::nfs, EIO};
};

} // namespace nfsrdma::vfs
