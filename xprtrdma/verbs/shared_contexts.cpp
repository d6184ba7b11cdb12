#include "xprtrdma/verbs/shared_contexts.hpp"

#include <rdma/rdma_cma.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <span>

#include "rpc/io/offload.hpp"

namespace nfsrdma::rdma::verbs {
namespace {

// Descriptors and not the context itself, which librdmacm may free on any thread.
struct Held {
    int command_fd;
    int event_fd;
    std::pair<dev_t, ino_t> file;
};

std::pair<dev_t, ino_t> file_behind(int fd) {
    struct stat status{};
    return fstat(fd, &status) == 0 ? std::pair(status.st_dev, status.st_ino) : std::pair<dev_t, ino_t>();
}

// The numbers stay taken, since librdmacm will close them one day.
void close_behind_its_back(const Held& held) {
    const io::Descriptor nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
    if (!nothing || file_behind(held.command_fd) != held.file) return;
    for (const int fd : {held.command_fd, held.event_fd}) dup3(nothing.get(), fd, O_CLOEXEC);
}

class Watcher {
public:
    // Never destroyed, as its thread never ends. A forked child has no such thread, and makes its own.
    static Watcher& of_process() {
        static std::atomic<Watcher*> current = nullptr;
        Watcher* known = current;
        if (known != nullptr && known->process_ == getpid()) return *known;
        auto fresh = std::make_unique<Watcher>();
        return current.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
    }

    void add(const ibv_context& context) {
        const std::lock_guard lock(mutex_);
        if (!is_present(context.device->dev_path)) return;
        held_[context.device->dev_path] = {context.cmd_fd, context.async_fd, file_behind(context.cmd_fd)};
        if (is_running_) return;
        auto thread = io::start_thread("nfsrdma-devices", [this] { watch(); });
        is_running_ = thread.has_value();
        if (thread) thread->detach();
    }

private:
    std::vector<Held> take_removed() {
        const std::lock_guard lock(mutex_);
        std::vector<Held> removed;
        std::erase_if(held_, [&](const auto& entry) {
            if (is_present(entry.first)) return false;
            removed.push_back(entry.second);
            return true;
        });
        return removed;
    }

    // A scan makes librdmacm close what is gone, and open everything else. But it gives up early if it
    // finds no device at all.
    void release(const std::vector<Held>& removed) {
        int count = 0;
        ibv_context** contexts = rdma_get_devices(&count);
        if (contexts == nullptr || count == 0) std::ranges::for_each(removed, close_behind_its_back);
        if (contexts == nullptr) return;
        for (const ibv_context* context : std::span(contexts, static_cast<size_t>(count))) add(*context);
        rdma_free_devices(contexts);
    }

    void watch() {
        for (;;) {
            std::this_thread::sleep_for(presence_interval);
            try {
                if (const std::vector<Held> removed = take_removed(); !removed.empty()) release(removed);
            } catch (const std::bad_alloc&) {
                continue; // which must not end the host program
            }
        }
    }

    const pid_t process_ = getpid();
    std::mutex mutex_;
    std::map<std::string, Held> held_; // by node
    bool is_running_ = false;
};

} // namespace

bool is_present(const std::string& node) {
    return access(node.c_str(), F_OK) == 0 || errno != ENOENT;
}

void release_on_removal(const ibv_context& context) {
    Watcher::of_process().add(context);
}

} // namespace nfsrdma::rdma::verbs
