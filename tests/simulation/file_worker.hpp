// Reads, writes and syncs its own part of a file, and holds the client to the model of it.
#pragma once

#include <sanitizer/asan_interface.h>

#include "tests/simulation/model.hpp"
#include "tests/simulation/worker.hpp"

namespace nfsrdma::simulation {

class FileWorker final : public Worker {
public:
    static constexpr size_t span = size_t{40} << 10;

    // A file that is shared has its full size from the start. Otherwise it starts empty.
    FileWorker(Stack& stack, uint32_t file, size_t base, bool is_shared)
        : Worker(stack),
          number_(file),
          handle_(Storage::handle_of(file)),
          base_(base),
          is_shared_(is_shared),
          model_(span, is_shared ? span : 0) {
        ensure_open();
    }

    // A soft mount may take several attempts to outlast an outage.
    void ensure_open() {
        for (int attempt = 0; attempt < 20 && !file_; ++attempt) {
            auto opened = world_.finish(vfs::open(*inode_, stack_.credential, O_RDWR));
            if (opened) file_ = std::move(*opened);
            require(opened || is_soft(), "a file did not open");
        }
        require(file_ != nullptr, "a file never opened");
    }

    void check_durable() const {
        for (const Blob& stable : stack_.storage.stable_copies(number_))
            model_.check_durable(io::ConstBytes(stable).subspan(std::min(base_, stable.size())));
    }

    void sync(Patience patience = Patience::waits) {
        launch("syncs", patience, file_->sync(), [this](const Result<void>& outcome, bool gave_up) {
            require_success(outcome, gave_up);
            if (outcome) note_synced();
        });
    }

    void read(size_t offset = 0, size_t size = span, Patience patience = Patience::waits) {
        Loan& loan = lend(Blob(size));
        launch("reads", patience, file_->read(base_ + offset, io::Payload(loan.slices)),
               [this, &loan, offset](const Result<size_t>& count, bool gave_up) {
                   require_success(count, gave_up);
                   require(count.value_or(0) <= loan.bytes.size(), "a read gave more than was asked for");
                   if (count)
                       model_.check_read(offset, loan.bytes.size(), io::ConstBytes(loan.bytes).first(*count));
                   take_back(loan);
               });
    }

    void close() {
        const Result<void> closed = world_.finish(file_->close());
        require(closed || is_soft(), "a file did not close");
        for (const Loan& loan : loans_) {
            ASAN_UNPOISON_MEMORY_REGION(loan.bytes.data(), loan.bytes.size());
            require(loan.bytes == Blob(loan.bytes.size(), poison),
                    "memory was written after its operation had ended");
        }
    }

private:
    static constexpr std::byte poison{0xdb};

    // The application's memory, for one operation.
    struct Loan {
        Blob bytes;
        std::vector<io::Slice> slices;
    };

    // Sometimes in more pieces than a chunk may have.
    Loan& lend(Blob bytes) {
        Loan& loan = loans_.emplace_back(Loan{std::move(bytes), {}});
        const size_t size = loan.bytes.size();
        const auto pieces = dice_.pick<size_t>({1, 1, 1, 2, 5, 40});
        for (size_t piece = 0; piece < pieces; ++piece) {
            const size_t start = size * piece / pieces;
            loan.slices.push_back({loan.bytes.data() + start, size * (piece + 1) / pieces - start});
        }
        return loan;
    }

    // Whatever is sent from it later is wrong data, and whatever lands in it shows at the end.
    void take_back(Loan& loan) const {
        require(!stack_.exposes(loan.bytes), "an operation ended while the server could reach its memory");
        std::ranges::fill(loan.bytes, poison);
        ASAN_POISON_MEMORY_REGION(loan.bytes.data(), loan.bytes.size());
    }

    // A soft mount may drop buffered data, and a truncation that it gave up may come at any time. A model
    // that allowed for those would allow nearly anything.
    void operate() override {
        const size_t size = dice_.between(1, dice_.pick<size_t>({100, 3000, 12000, span / 2}));
        const size_t offset =
            dice_.percent(40) && last_end_ + size <= span ? last_end_ : dice_.below(span - size);
        const size_t kind = dice_.below(100);
        if (!file_) {
            reopen();
        } else if (kind >= 96) {
            close_for_now();
        } else if (kind >= 90 && !is_soft()) {
            write_from_pool(offset, size);
        } else if (kind < 50) {
            write(offset, size, kind < 15 || is_soft());
        } else if (kind < 65) {
            sync(Patience::may_give_up);
        } else if (kind < 70 && !is_shared_) {
            get_size();
        } else if (kind < 73 && !is_shared_ && !is_soft()) {
            truncate(offset);
        } else {
            read(offset, size, Patience::may_give_up);
        }
    }

    void note_synced() {
        model_.set_durable(0, span, true);
        check_durable();
        require(stack_.storage.nodes.at(number_).stable.size() >= base_ + model_.least_size(),
                "a synced file's size is not on stable storage");
    }

    void close_for_now() {
        launch("closes", Patience::waits, file_->close(), [this](const Result<void>& outcome, bool gave_up) {
            require_success(outcome, gave_up);
            if (outcome) note_synced();
            file_.reset();
        });
    }

    void reopen() {
        launch("opens", Patience::may_give_up, vfs::open(*inode_, stack_.credential, O_RDWR),
               [this](Result<std::unique_ptr<vfs::OpenFile>>& opened, bool gave_up) {
                   require_success(opened, gave_up);
                   if (opened) file_ = std::move(*opened);
               });
    }

    // Pool memory, as the mount uses: a device needs no copy of it, and the write-back may keep it.
    void write_from_pool(size_t offset, size_t size) {
        const auto data = std::make_shared<Blob>(dice_.bytes(size));
        io::Buffer buffer = std::move(world_.environment.buffers.acquire(size).value());
        const io::Slice source = buffer.first(size);
        std::ranges::copy(*data, source.data);
        model_.set_durable(offset, size, false);
        launch("writes handed over", Patience::may_give_up,
               file_->write(base_ + offset, source, std::move(buffer)),
               [this, data, offset](const Result<void>& outcome, bool gave_up) {
                   require_success(outcome, gave_up);
                   outcome ? model_.write(offset, *data) : model_.doubt(offset, *data);
               });
    }

    void write(size_t offset, size_t size, bool is_through) {
        Loan& loan = lend(dice_.bytes(size));
        last_end_ = offset + size;
        model_.set_durable(offset, size, false);
        const io::Payload source(loan.slices);
        launch(
            is_through ? "writes through" : "writes buffered", Patience::may_give_up,
            is_through ? file_->write_through(base_ + offset, source) : file_->write(base_ + offset, source),
            [this, &loan, offset, is_through](const Result<void>& outcome, bool gave_up) {
                require_success(outcome, gave_up);
                outcome ? model_.write(offset, loan.bytes) : model_.doubt(offset, loan.bytes);
                if (outcome && is_through) {
                    model_.set_durable(offset, loan.bytes.size(), true);
                    check_durable();
                }
                take_back(loan);
            });
    }

    void get_size() {
        launch("requests for a size", Patience::may_give_up, vfs::get_attributes(*inode_, stack_.caller()),
               [this](const Result<Attributes>& found, bool gave_up) {
                   require_success(found, gave_up);
                   require(
                       !found || (found->size >= model_.least_size() && found->size <= model_.most_size()),
                       "a file has the wrong size");
               });
    }

    void truncate(size_t size) {
        truncation_.size = size;
        model_.set_durable(size, span - size, false);
        launch("truncations", Patience::waits,
               vfs::set_attributes(*inode_, stack_.caller(), truncation_, &file_->context()),
               [this, size](const Result<void>& outcome, bool gave_up) {
                   require_success(outcome, gave_up);
                   model_.truncate(size);
               });
    }

    uint32_t number_;
    FileHandle handle_;
    size_t base_;
    bool is_shared_;
    Model model_;
    const vfs::InodeRef inode_ = stack_.files->inode_for({handle_, {}});
    std::unique_ptr<vfs::OpenFile> file_;
    std::deque<Loan> loans_;
    size_t last_end_ = 0;
    AttributeChanges truncation_;
};

} // namespace nfsrdma::simulation
