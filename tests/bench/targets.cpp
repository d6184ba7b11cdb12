#include "tests/bench/targets.hpp"

#include <fcntl.h>
#include <libaio.h>
#include <nfsc/libnfs.h>
#include <nfsrdma/nfsrdma.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <system_error>
#include <vector>

namespace nfsrdma::bench {
namespace {

constexpr size_t page_size = 4096;
constexpr int patience_seconds = 60;

void check_answered(size_t count) {
    if (count == 0) throw std::runtime_error("no answer for a minute");
}

size_t check_system(long result, const char* action) {
    if (result < 0)
        throw std::system_error(result == -1 ? errno : static_cast<int>(-result), std::generic_category(),
                                action);
    return static_cast<size_t>(result);
}

// A target whose transfers each have a part of one block.
class BlockTarget : public Target {
protected:
    struct Slot {
        BlockTarget* target = nullptr;
        Transfer transfer;
    };

    BlockTarget() : ordinary_(static_cast<char*>(std::aligned_alloc(page_size, memory_size))) {
        if (!ordinary_) throw std::bad_alloc();
        use(ordinary_.get());
    }

    void use(void* memory) { memory_ = static_cast<char*>(std::memset(memory, filler, memory_size)); }
    char* buffer_for(const Transfer& transfer) const { return memory_ + transfer.slot * transfer.size; }
    Slot* slot_for(const Transfer& transfer) { return &(slots_.at(transfer.slot) = {this, transfer}); }

    // For callbacks, which must not throw.
    static void finish(void* slot, int64_t result, const char* message) {
        const auto& [target, transfer] = *static_cast<Slot*>(slot);
        if (std::cmp_not_equal(result, transfer.size))
            target->failure_ = result < 0 ? message : "a short transfer";
        target->note_ended(transfer.slot);
    }
    void check_callbacks() const {
        if (!failure_.empty()) throw std::runtime_error(failure_);
    }

private:
    struct Free {
        void operator()(char* memory) const { std::free(memory); }
    };

    std::unique_ptr<char, Free> ordinary_;
    char* memory_ = nullptr;
    std::array<Slot, max_depth> slots_;
    std::string failure_;
};

class LibraryTarget final : public BlockTarget {
public:
    LibraryTarget(const std::string& url, const std::string& name, Memory memory, size_t idle_opens) {
        check_library(nfsrdma_connect(url.c_str(), nullptr, &client_));
        for (size_t idle = 0; idle < idle_opens; ++idle)
            check_library(
                nfsrdma_open(client_, (name + std::to_string(idle)).c_str(), O_RDWR | O_CREAT, 0644, &file_));
        check_library(nfsrdma_open(client_, name.c_str(), O_RDWR | O_CREAT, 0644, &file_));
        if (memory == Memory::ordinary) return;
        void* registered = nullptr;
        check_library(nfsrdma_alloc(client_, memory_size, &registered));
        use(registered);
    }
    ~LibraryTarget() override { nfsrdma_disconnect(client_); }

    void submit(std::span<const Transfer> transfers) override {
        check_library(nfsrdma_begin_batch(client_));
        for (const Transfer& each : transfers) {
            check_library(each.is_write ? nfsrdma_pwrite_async(file_, buffer_for(each), each.size,
                                                               each.offset, on_done, slot_for(each))
                                        : nfsrdma_pread_async(file_, buffer_for(each), each.size, each.offset,
                                                              on_done, slot_for(each)));
        }
        check_library(nfsrdma_end_batch(client_));
    }
    void sync() override { check_library(nfsrdma_fsync(file_)); }

private:
    static void on_done(int64_t result, void* slot) {
        finish(slot, result, result < 0 ? nfsrdma_error() : "");
    }

    void wait() override {
        check_library(nfsrdma_service(client_, -1));
        check_callbacks();
    }

    nfsrdma_client* client_ = nullptr;
    nfsrdma_file* file_ = nullptr;
};

class LibnfsTarget final : public BlockTarget {
public:
    LibnfsTarget(const std::string& url, const std::string& name) : context_(nfs_init_context()) {
        if (context_ == nullptr) throw std::bad_alloc();
        const std::unique_ptr<nfs_url, void (*)(nfs_url*)> parts(nfs_parse_url_dir(context_, url.c_str()),
                                                                 nfs_destroy_url);
        check(parts ? nfs_mount(context_, parts->server, parts->path) : -1);
        if (nfs_open(context_, ("/" + name).c_str(), O_RDWR, &file_) < 0)
            check(nfs_creat(context_, ("/" + name).c_str(), 0644, &file_));
    }
    ~LibnfsTarget() override {
        nfs_close(context_, file_);
        nfs_destroy_context(context_);
    }

    void submit(std::span<const Transfer> transfers) override {
        for (const Transfer& each : transfers) {
            check(each.is_write
                      ? nfs_pwrite_async(context_, file_, each.offset, each.size, buffer_for(each), on_done,
                                         slot_for(each))
                      : nfs_pread_async(context_, file_, each.offset, each.size, on_done, slot_for(each)));
        }
    }
    void sync() override { check(nfs_fsync(context_, file_)); }

private:
    static void on_done(int result, nfs_context* context, void* /*data*/, void* slot) {
        finish(slot, result, result < 0 ? nfs_get_error(context) : "");
    }

    void wait() override {
        while (!has_ended()) {
            pollfd wanted{nfs_get_fd(context_), static_cast<short>(nfs_which_events(context_)), 0};
            check_answered(check_system(poll(&wanted, 1, patience_seconds * 1000), "poll"));
            check(nfs_service(context_, wanted.revents));
        }
        check_callbacks();
    }
    void check(int result) const {
        if (result < 0) throw std::runtime_error(nfs_get_error(context_));
    }

    nfs_context* context_;
    nfsfh* file_ = nullptr;
};

class MountTarget : public BlockTarget {
public:
    MountTarget(const std::string& path, int flags)
        : fd_(static_cast<int>(
              check_system(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | flags, 0644), path.c_str()))) {}
    ~MountTarget() override { close(fd_); }

    void sync() override { check_system(fsync(fd_), "fsync"); }

protected:
    int fd() const { return fd_; }

private:
    int fd_;
};

class DirectTarget final : public MountTarget {
public:
    explicit DirectTarget(const std::string& path) : MountTarget(path, O_DIRECT) {
        check_system(io_setup(max_depth, &context_), "io_setup");
    }
    ~DirectTarget() override { io_destroy(context_); }

    void submit(std::span<const Transfer> transfers) override {
        size_t count = 0;
        for (const Transfer& each : transfers) {
            iocb* request = batch_.at(count++) = &requests_.at(each.slot);
            (each.is_write ? io_prep_pwrite : io_prep_pread)(request, fd(), buffer_for(each), each.size,
                                                             static_cast<long long>(each.offset));
            request->data = slot_for(each);
        }
        if (check_system(io_submit(context_, static_cast<long>(count), batch_.data()), "io_submit") != count)
            throw std::runtime_error("a short io_submit");
    }

private:
    void wait() override {
        timespec patience{patience_seconds, 0};
        const size_t count =
            check_system(io_getevents(context_, 1, max_depth, events_.data(), &patience), "io_getevents");
        check_answered(count);
        for (const io_event& event : std::span(events_).first(count))
            finish(event.data, static_cast<int64_t>(check_system(static_cast<long>(event.res), "AIO")), "");
        check_callbacks();
    }

    io_context_t context_ = nullptr;
    std::array<iocb, max_depth> requests_{};
    std::array<iocb*, max_depth> batch_{};
    std::array<io_event, max_depth> events_{};
};

class BufferedTarget final : public MountTarget {
public:
    using MountTarget::MountTarget;

    void submit(std::span<const Transfer> transfers) override {
        for (const Transfer& each : transfers) {
            const auto offset = static_cast<off_t>(each.offset);
            const ssize_t count = each.is_write ? pwrite(fd(), buffer_for(each), each.size, offset)
                                                : pread(fd(), buffer_for(each), each.size, offset);
            finish(slot_for(each), static_cast<int64_t>(check_system(count, "I/O")), "");
        }
        check_callbacks();
    }

private:
    void wait() override {}
};

class StatTarget final : public MountTarget {
public:
    using MountTarget::MountTarget;

    void submit(std::span<const Transfer> transfers) override {
        for (const Transfer& each : transfers) {
            struct stat status{};
            check_system(fstat(fd(), &status), "fstat");
            note_ended(each.slot);
        }
    }

private:
    void wait() override {}
};

} // namespace

void check_library(int64_t result) {
    if (result < 0) throw std::runtime_error(nfsrdma_error());
}

std::unique_ptr<Target> open_with_library(const std::string& url, const std::string& name, Memory memory,
                                          size_t idle_opens) {
    return std::make_unique<LibraryTarget>(url, name, memory, idle_opens);
}

std::unique_ptr<Target> open_direct(const std::string& path) {
    return std::make_unique<DirectTarget>(path);
}

std::unique_ptr<Target> open_buffered(const std::string& path) {
    return std::make_unique<BufferedTarget>(path, 0);
}

std::unique_ptr<Target> open_to_append(const std::string& path) {
    return std::make_unique<BufferedTarget>(path, O_APPEND | O_TRUNC);
}

std::unique_ptr<Target> open_to_examine(const std::string& path) {
    return std::make_unique<StatTarget>(path, 0);
}

std::unique_ptr<Target> open_with_libnfs(const std::string& url, const std::string& name) {
    return std::make_unique<LibnfsTarget>(url, name);
}

} // namespace nfsrdma::bench
