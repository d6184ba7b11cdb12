// The adapters that the shim can play, as their drivers in Linux and rdma-core describe them.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace nfsrdma::adapters {

enum class Windows : uint8_t { working, none, only_advertised, failing_bind, without_invalidation };

struct Profile {
    std::string_view name;
    uint32_t vendor;
    Windows windows;
    int reads_in_flight;
    uint32_t longest_send_queue; // which is less than it advertises
};

// The last two show the worst that a window which can be allocated may still do.
inline constexpr std::array<Profile, 5> profiles{{
    {"mlx5", 0x02c9, Windows::working, 16, 8192},
    {"irdma", 0x8086, Windows::none, 127, 4096},
    {"bnxt_re", 0x14e4, Windows::only_advertised, 126, 4096},
    {"hns", 0x19e5, Windows::failing_bind, 128, 4096},
    {"mana", 0x1414, Windows::without_invalidation, 16, 256},
}};

} // namespace nfsrdma::adapters
