// cat: prints files, reading ahead.
#include <fcntl.h>

#include "cli/commands.hpp"
#include "cli/pipeline.hpp"
#include "cli/servers.hpp"

namespace nfsrdma::cli {
namespace {

constexpr size_t block_size = size_t{1} << 20;
constexpr size_t most_in_flight = 8;

// The size only says how far to read ahead. The file ends at the first short read.
void print_contents(const Found& found) {
    if (found.is_folder()) throw Failure(EISDIR, "read", found.place().describe());
    const RemoteFile file(*found.remote, found.path, O_RDONLY | O_NOFOLLOW, 0);
    const size_t depth = std::min<uint64_t>(most_in_flight, found.attributes->size / block_size + 1);
    Pipeline pipeline(*found.remote, file, depth, block_size);
    for (size_t block = 0; block < depth; ++block) pipeline.read(pipeline.slots[block], block * block_size);
    for (uint64_t block = 0;; ++block) {
        Pipeline::Slot& slot = pipeline.slots[block % depth];
        while (slot.is_busy) pipeline.wait();
        const auto count = static_cast<size_t>(slot.count);
        print({slot.memory.get(), count});
        if (count < block_size) return flush_output();
        pipeline.read(slot, (block + depth) * block_size);
    }
}

} // namespace

void show_contents(const Invocation& invocation) {
    Servers servers(invocation.options);
    for (const std::string& operand : invocation.operands)
        attempt([&] { print_contents(servers.require(servers.parse(operand), Follow::yes)); });
}

} // namespace nfsrdma::cli
