// Preloaded, it makes soft-RoCE look like the adapter that $NFSRDMA_ADAPTER names, and aborts a program that
// overruns a queue. These variables, each after NFSRDMA_ADAPTER_, add to that:
//   DELAY    microseconds that each registration and deregistration of a key takes; by default 100
//   REJECTS  how many connections are rejected as stale before the first is accepted
//   FATAL    if set, a change of the GID table is reported as the failure of the latest queue pair
//   SYSFS    a folder that stands for the device's in sysfs
//   LOG      a file that gets a line for each object
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fmt/core.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <fstream>
#include <map>
#include <mutex>
#include <span>
#include <thread>

#include "tests/adapters/profiles.hpp"

// Its own definition, under the version that programs are linked with.
#define REAL(function, version) reinterpret_cast<decltype(&(function))>(dlvsym(RTLD_NEXT, #function, version))

namespace nfsrdma::adapters {
namespace {

constexpr int completion_vectors = 8;
constexpr int rejected_as_stale = 10;

std::string setting(const std::string& name, const char* otherwise = "") {
    const char* value = std::getenv(("NFSRDMA_ADAPTER" + name).c_str()); // NOLINT(concurrency-mt-unsafe)
    return value != nullptr ? value : otherwise;
}

[[noreturn]] void give_up(const std::string& why) {
    fmt::print(stderr, "the adapter's shim: {}\n", why);
    std::abort();
}

const Profile& profile() {
    static const auto* const chosen = std::ranges::find(profiles, setting(""), &Profile::name);
    if (chosen == profiles.end()) give_up("NFSRDMA_ADAPTER names no profile");
    return *chosen;
}

void log(const std::string& line) {
    static const std::string path = setting("_LOG");
    if (!path.empty()) std::ofstream(path, std::ios::app) << line + "\n";
}

bool is_played(const ibv_context* context) {
    return std::string_view(context->device->name).starts_with("rxe");
}

void take_firmwares_time() {
    static const std::chrono::microseconds delay(std::stol(setting("_DELAY", "100")));
    std::this_thread::sleep_for(delay);
}

struct QueuePair {
    ibv_qp_cap limits{};
    std::deque<uint64_t> sends; // each holds its slot until it, or a later one, has been polled
    uint32_t receives = 0;
};

struct Device {
    std::mutex mutex;
    ibv_context_ops real{};
    std::map<const ibv_cq*, QueuePair> queues; // by their one completion queue
    std::map<const ibv_mr*, bool> is_key;
    ibv_qp* latest = nullptr;
};

// Never destroyed, since other threads may still use it at exit.
Device& device() {
    static auto* const only = new Device;
    return *only;
}

int post_send(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused) {
    {
        const std::lock_guard lock(device().mutex);
        QueuePair& queues = device().queues.at(pair->send_cq);
        for (ibv_send_wr* request = first; request != nullptr; request = request->next) {
            *refused = request;
            if (request->opcode == IBV_WR_LOCAL_INV && profile().windows == Windows::without_invalidation)
                return EINVAL;
            if (request->opcode == IBV_WR_BIND_MW && profile().windows == Windows::failing_bind)
                request->bind_mw.bind_info.length = uint64_t{1} << 40;
            queues.sends.push_back(request->wr_id);
        }
        if (queues.sends.size() > queues.limits.max_send_wr) give_up("a send queue was overrun");
    }
    return device().real.post_send(pair, first, refused);
}

int post_recv(ibv_qp* pair, ibv_recv_wr* first, ibv_recv_wr** refused) {
    {
        const std::lock_guard lock(device().mutex);
        QueuePair& queues = device().queues.at(pair->recv_cq);
        for (const ibv_recv_wr* request = first; request != nullptr; request = request->next)
            ++queues.receives;
        if (queues.receives > queues.limits.max_recv_wr) give_up("a receive queue was overrun");
    }
    return device().real.post_recv(pair, first, refused);
}

int poll_cq(ibv_cq* queue, int most, ibv_wc* completions) {
    const int count = device().real.poll_cq(queue, most, completions);
    if (count <= 0) return count;
    const std::lock_guard lock(device().mutex);
    QueuePair& queues = device().queues.at(queue);
    for (ibv_wc& done : std::span(completions, static_cast<size_t>(count))) {
        const auto send = std::ranges::find(queues.sends, done.wr_id);
        if (send != queues.sends.end()) {
            queues.sends.erase(queues.sends.begin(), send + 1);
        } else if (queues.receives > 0) {
            --queues.receives;
        }
        // rxe reports an invalidation by the wrong bit, and no adapter does.
        if ((done.wc_flags & IBV_WC_IP_CSUM_OK) != 0) done.wc_flags ^= IBV_WC_IP_CSUM_OK | IBV_WC_WITH_INV;
        // An adapter leaves these undefined after a failure.
        if (done.status != IBV_WC_SUCCESS) done.byte_len = done.wc_flags = UINT32_MAX;
    }
    return count;
}

ibv_mw* refuse_window(ibv_pd* /*domain*/, ibv_mw_type /*type*/) {
    errno = EOPNOTSUPP;
    return nullptr;
}

} // namespace
} // namespace nfsrdma::adapters

using namespace nfsrdma::adapters;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)

ibv_context* ibv_open_device(ibv_device* opened) {
    ibv_context* context = REAL(ibv_open_device, "IBVERBS_1.1")(opened);
    if (context == nullptr || !is_played(context)) return context;
    const std::lock_guard lock(device().mutex);
    if (device().real.post_send == nullptr) device().real = context->ops;
    context->ops.post_send = post_send;
    context->ops.post_recv = post_recv;
    context->ops.poll_cq = poll_cq;
    if (profile().windows == Windows::none || profile().windows == Windows::only_advertised)
        context->ops.alloc_mw = refuse_window;
    context->num_comp_vectors = completion_vectors;
    return context;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
    const int code = REAL(ibv_query_device, "IBVERBS_1.1")(context, attributes);
    if (code != 0 || !is_played(context)) return code;
    attributes->vendor_id = profile().vendor;
    attributes->max_qp_rd_atom = profile().reads_in_flight;
    attributes->max_qp_wr = static_cast<int>(4 * profile().longest_send_queue);
    if (profile().windows == Windows::none)
        attributes->device_cap_flags &=
            ~unsigned{IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B};
    return 0;
}

ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* user, ibv_comp_channel* channel, int vector) {
    log(fmt::format("vector {}", vector));
    if (vector >= context->num_comp_vectors) give_up("there is no such completion vector");
    return REAL(ibv_create_cq, "IBVERBS_1.1")(context, entries, user, channel, 0);
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* attributes) {
    log(fmt::format("pair {}", static_cast<void*>(domain)));
    const ibv_qp_cap asked = attributes->cap;
    if (is_played(domain->context) && asked.max_send_wr > profile().longest_send_queue) {
        errno = EINVAL;
        return nullptr;
    }
    ibv_qp* pair = REAL(ibv_create_qp, "IBVERBS_1.1")(domain, attributes);
    const std::lock_guard lock(device().mutex);
    if (pair != nullptr) device().queues[pair->send_cq] = {asked};
    device().latest = pair;
    if (const std::string folder = setting("_SYSFS"); !folder.empty()) {
        char* path = domain->context->device->ibdev_path;
        path[folder.copy(path, IBV_SYSFS_PATH_MAX - 1)] = '\0';
    }
    return pair;
}

int ibv_modify_qp(ibv_qp* pair, ibv_qp_attr* attributes, int fields) {
    if ((fields & IBV_QP_AV) != 0) log(fmt::format("class {}", attributes->ah_attr.grh.traffic_class));
    if ((fields & IBV_QP_MAX_DEST_RD_ATOMIC) != 0 &&
        attributes->max_dest_rd_atomic > profile().reads_in_flight)
        give_up("more RDMA Reads were promised than the adapter serves");
    return REAL(ibv_modify_qp, "IBVERBS_1.1")(pair, attributes, fields);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* memory, size_t length, uint64_t iova, unsigned access) {
    const bool is_key = (access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)) != 0;
    log(fmt::format("{} {} {}", is_key ? "key" : "memory", length,
                    (access & IBV_ACCESS_RELAXED_ORDERING) != 0 ? "relaxed" : "strict"));
    if (is_key) take_firmwares_time();
    // An adapter refuses read-only memory as rxe does, but without a line in the kernel's log.
    char* page =
        static_cast<char*>(memory) - reinterpret_cast<uintptr_t>(memory) % static_cast<size_t>(getpagesize());
    if ((access & IBV_ACCESS_LOCAL_WRITE) != 0 && madvise(page, 1, MADV_POPULATE_WRITE) != 0 &&
        errno == EINVAL) {
        errno = EFAULT;
        return nullptr;
    }
    ibv_mr* region = REAL(ibv_reg_mr_iova2, "IBVERBS_1.8")(domain, memory, length, iova, access);
    const int code = errno;
    const std::lock_guard lock(device().mutex);
    device().is_key[region] = is_key;
    errno = code;
    return region;
}

// Any file stands for the dma-buf, and a mapping that the program never sees for the adapter's way to it.
ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, uint64_t offset, size_t length, uint64_t iova, int fd, int access) {
    const uint64_t in_page = offset % static_cast<uint64_t>(getpagesize());
    struct stat file{};
    if (fstat(fd, &file) != 0) return nullptr;
    if ((access & IBV_ACCESS_MW_BIND) != 0 || (iova - offset) % static_cast<uint64_t>(getpagesize()) != 0 ||
        offset + length > static_cast<uint64_t>(file.st_size)) {
        errno = EINVAL;
        return nullptr;
    }
    auto* pages = static_cast<char*>(mmap(nullptr, in_page + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
                                          static_cast<off_t>(offset - in_page)));
    if (pages == MAP_FAILED) return nullptr;
    ibv_mr* region = ibv_reg_mr_iova2(domain, pages + in_page, length, iova, static_cast<unsigned>(access));
    // They stay pinned.
    munmap(pages, in_page + length);
    return region;
}

int ibv_dereg_mr(ibv_mr* region) {
    std::unique_lock lock(device().mutex);
    const auto known = device().is_key.extract(region);
    lock.unlock();
    if (known && known.mapped()) {
        log("unkey");
        take_firmwares_time();
    }
    return REAL(ibv_dereg_mr, "IBVERBS_1.1")(region);
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
    const int outcome = REAL(ibv_get_async_event, "IBVERBS_1.1")(context, event);
    if (outcome != 0 || event->event_type != IBV_EVENT_GID_CHANGE || setting("_FATAL").empty())
        return outcome;
    const std::lock_guard lock(device().mutex);
    event->event_type = IBV_EVENT_QP_FATAL;
    event->element.qp = device().latest;
    return 0;
}

// The kernel never reported the one that is made up, and so waits for no acknowledgement of it.
void ibv_ack_async_event(ibv_async_event* event) {
    if (setting("_FATAL").empty()) REAL(ibv_ack_async_event, "IBVERBS_1.1")(event);
}

// Private data needs no padding here: RoCE's connection manager is InfiniBand's, and gives 196 bytes.
int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
    static std::atomic<int> rejects = std::stoi(setting("_REJECTS", "0"));
    const int outcome = REAL(rdma_get_cm_event, "RDMACM_1.0")(channel, event);
    if (outcome != 0 || (*event)->event != RDMA_CM_EVENT_CONNECT_RESPONSE) return outcome;
    log(fmt::format("accepted {} {}", (*event)->param.conn.private_data_len,
                    ntohs(rdma_get_src_port((*event)->id))));
    if (rejects-- > 0) {
        (*event)->event = RDMA_CM_EVENT_REJECTED;
        (*event)->status = rejected_as_stale;
    }
    return 0;
}

#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
