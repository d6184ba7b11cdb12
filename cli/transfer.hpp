// Moves the bytes of one file, with the help of any workers that are idle.
#pragma once

#include <cstring>
#include <set>

#include "cli/progress.hpp"
#include "cli/remote.hpp"
#include "cli/workers.hpp"

namespace nfsrdma::cli {

class Transfer : public std::enable_shared_from_this<Transfer> {
public:
    struct Ends {
        File& from;
        File& to;
        // Whose registered memory to use.
        Remote& remote;
        std::string source_name;
        // If `to` was not emptied: how much it held, and a way to read that if there is one.
        std::optional<uint64_t> old_size;
        File* old_contents = nullptr;
        // For a copy that resumes: the bytes that `to` has already, in whole blocks; what to do between a
        // read and its write; and whom to tell, on any thread, how many bytes from the start have been
        // written.
        uint64_t start = 0;
        std::function<void()> before_write;
        std::function<void(uint64_t)> on_written;
    };

    static constexpr size_t block_size = size_t{1} << 20;

    Transfer(Ends ends, const Attributes& source, Progress& progress)
        : ends_(std::move(ends)),
          size_(S_ISREG(source.mode) ? source.size : 0),
          whole_blocks_(size_ / block_size),
          is_sparse_(source.bytes_used < size_),
          progress_(progress),
          next_block_(ends_.start / block_size) {}

    // Returns the size. No helper touches the files afterwards, even if it throws.
    uint64_t run(Workers& workers) {
        const uint64_t hands = std::min<uint64_t>(workers.most(), whole_blocks_ - next_block_);
        guarded([&] {
            for (uint64_t hand = 1; hand < hands; ++hand)
                workers.post([self = shared_from_this()] { self->take_part(); });
        });
        take_part();
        std::unique_lock lock(mutex_);
        all_have_left_.wait(lock, [this] { return taking_part_ == 0; });
        // A helper may be the last to hold this object, and must not be the one to free the exception.
        if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
        lock.unlock();
        return move_rest();
    }

private:
    void take_part() {
        std::unique_lock lock(mutex_);
        ++taking_part_;
        while (next_block_ < whole_blocks_) {
            const uint64_t block = next_block_++;
            unwritten_.insert(block);
            lock.unlock();
            guarded([&] {
                if (move(block * block_size, block_size) < block_size)
                    throw Failure(EIO, "copy", ends_.source_name, "it shrank meanwhile");
                note_written(block);
            });
            lock.lock();
        }
        if (--taking_part_ == 0) all_have_left_.notify_all();
    }

    void note_written(uint64_t block) {
        std::unique_lock lock(mutex_);
        unwritten_.erase(block);
        const uint64_t whole = unwritten_.empty() ? next_block_ : *unwritten_.begin();
        const bool may_tell = ends_.on_written && !failure_;
        lock.unlock();
        if (may_tell) ends_.on_written(whole * block_size);
    }

    void guarded(const std::function<void()>& work) {
        try {
            work();
        } catch (...) {
            const std::lock_guard lock(mutex_);
            if (!failure_) failure_ = std::current_exception();
            next_block_ = whole_blocks_;
        }
    }

    // In order, up to the first short read: pipes, growing files and those in /proc do not tell their size.
    uint64_t move_rest() {
        uint64_t end = whole_blocks_ * block_size;
        for (size_t wanted = size_ - end + 1;; wanted = block_size) {
            const size_t count = move(end, wanted);
            end += count;
            if (count < wanted) break;
        }
        set_end(end);
        return end;
    }

    // A target that was not emptied may be the source, and have grown since its end was read.
    void set_end(uint64_t end) const {
        if (ends_.old_size ? *ends_.old_size > end : is_sparse_) {
            ends_.to.resize(end);
        } else if (char last = 0; is_sparse_ && end > 0 && ends_.from.read({&last, 1}, end - 1) == 1) {
            ends_.to.write({&last, 1}, end - 1);
        }
    }

    bool target_has_zeros(uint64_t offset, size_t size) const {
        if (offset >= ends_.old_size.value_or(0)) return true;
        if (ends_.old_contents == nullptr) return false;
        const Remote::Memory memory = ends_.remote.borrow(block_size);
        const std::span old(memory.get(), ends_.old_contents->read({memory.get(), size}, offset));
        return old.empty() || is_zeros(old);
    }

    size_t move(uint64_t offset, size_t wanted) {
        check_interruption();
        const Remote::Memory memory = ends_.remote.borrow(block_size);
        const std::span data(memory.get(), ends_.from.read({memory.get(), wanted}, offset));
        if (ends_.before_write) ends_.before_write();
        if (!data.empty() && !(is_sparse_ && is_zeros(data) && target_has_zeros(offset, data.size())))
            ends_.to.write(data, offset);
        progress_.bytes_moved += data.size();
        return data.size();
    }

    static bool is_zeros(std::span<const char> data) {
        return data[0] == 0 && std::memcmp(data.data(), data.data() + 1, data.size() - 1) == 0;
    }

    Ends ends_;
    uint64_t size_;
    uint64_t whole_blocks_;
    bool is_sparse_;
    Progress& progress_;
    std::mutex mutex_;
    std::condition_variable all_have_left_;
    uint64_t next_block_;
    std::set<uint64_t> unwritten_; // of those before it
    size_t taking_part_ = 0;
    std::exception_ptr failure_;
};

} // namespace nfsrdma::cli
