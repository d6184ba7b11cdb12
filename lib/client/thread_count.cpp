#include "lib/client/thread_count.hpp"

#include <sched.h>

#include <fstream>
#include <set>

#include "lib/base/host.hpp"
#include "lib/base/paths.hpp"
#include "lib/config/address_list.hpp"
#include "rpc/io/descriptor.hpp"

namespace nfsrdma {
namespace {

// FUSE copies every byte once, which bounds a thread near this: see docs/performance.md.
constexpr size_t megabits_per_thread = 32'000;
constexpr size_t most_threads = 8;
constexpr size_t most_protecting_threads = 4;
// With less, a thread would spend its time pinning and unpinning.
constexpr size_t lockable_per_thread = size_t{64} << 20;

// 0 if the driver does not say.
size_t megabits_in(const std::string& file) {
    long speed = 0;
    std::ifstream(file) >> speed;
    return static_cast<size_t>(std::max(speed, 0L));
}

// Connecting a datagram socket only looks the route up.
io::Address source_towards(const io::Address& server) {
    const io::Descriptor probe(socket(server.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (connect(probe.get(), server.with_port(1).get(), server.size()) != 0) return {};
    return io::Address::local_end_of(probe.get());
}

std::vector<io::Address> sources_for(const Options& options) {
    if (!options.local_addresses.empty()) return options.local_addresses;
    std::vector<io::Address> addresses = options.remote_addresses;
    if (addresses.empty()) {
        addresses = io::Address::resolve(options.host, options.address_family).value_or(addresses);
        if (!options.uses_every_address && !addresses.empty()) addresses.resize(1);
    }
    std::ranges::transform(addresses, addresses.begin(), source_towards);
    return addresses;
}

size_t megabits_to_server(const Options& options) {
    std::set<std::string> interfaces;
    for (const io::Address& source : sources_for(options)) {
        if (source) interfaces.insert(base::interface_with(source.host()));
    }
    size_t sum = 0;
    for (const std::string& name : interfaces) sum += megabits_in("/sys/class/net/" + name + "/speed");
    return sum;
}

size_t threads_allowed(const Options& options) {
    size_t most = std::min(most_threads, max_connections / options.connections.value_or(1));
    if (cpu_set_t cores{}; sched_getaffinity(0, sizeof cores, &cores) == 0)
        most = std::min(most, static_cast<size_t>(CPU_COUNT(&cores)));
    if (options.protocol == Protocol::rdma)
        most = std::min(most, base::lockable_bytes().value_or(SIZE_MAX) / lockable_per_thread);
    // Each thread must still have a path to every address.
    const size_t paths =
        std::max({options.remote_addresses.size(), options.local_addresses.size(), size_t{1}});
    return options.connections ? most : std::min(most, max_connections / paths);
}

} // namespace

size_t threads_for_protection(const Options& options) {
    using enum rpc::AuthFlavor;
    const rpc::AuthFlavor preferred = options.flavors.empty() ? sys : options.flavors.front();
    if (options.tls.mode == tls::Mode::none && preferred != krb5i && preferred != krb5p) return 1;
    return std::clamp<size_t>(threads_allowed(options), 1, most_protecting_threads);
}

size_t threads_for_link(const Options& options) {
    const size_t allowed = threads_allowed(options);
    // Most hosts need not wait for a name server to know the answer.
    size_t of_all_links = 0;
    for (const std::string& file : base::matching("/sys/class/net/*/speed"))
        of_all_links += megabits_in(file);
    if (allowed <= 1 || of_all_links <= megabits_per_thread) return 1;
    const size_t wanted = (megabits_to_server(options) + megabits_per_thread - 1) / megabits_per_thread;
    return std::clamp<size_t>(wanted, 1, allowed);
}

} // namespace nfsrdma
