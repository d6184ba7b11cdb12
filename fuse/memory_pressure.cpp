#include "fuse/memory_pressure.hpp"

#include <sys/prctl.h>

#include <array>
#include <string_view>

#include "rpc/io/descriptor.hpp"

namespace nfsrdma::fuse {
namespace {

constexpr const char* score_file = "/proc/self/oom_score_adj";

std::array<char, 16>& inherited_score() {
    static std::array<char, 16> text{"0"};
    return text;
}

bool set_score(std::string_view score) {
    const io::Descriptor file(open(score_file, O_WRONLY | O_CLOEXEC));
    return write(file.get(), score.data(), score.size()) > 0;
}

} // namespace

void protect_from_memory_pressure() {
    // Reclaim on the daemon's behalf then neither enters a file system nor starts I/O, either of which could
    // be waiting for the daemon.
    prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);

    auto& inherited = inherited_score();
    const io::Descriptor file(open(score_file, O_RDONLY | O_CLOEXEC));
    if (read(file.get(), inherited.data(), inherited.size() - 1) <= 0) return;
    // Anyone may take back a rise that was made without the capability.
    if (!set_score("-1000") && inherited.front() != '-') set_score("0");
}

void give_up_protection() {
    prctl(PR_SET_IO_FLUSHER, 0, 0, 0, 0);
    set_score(inherited_score().data());
}

} // namespace nfsrdma::fuse
