#include "fuse/forgotten_handles.hpp"

#include <cstring>

namespace nfsrdma::fuse {
namespace {

constexpr size_t server_at = sizeof(uint64_t);
constexpr size_t length_at = server_at + sizeof(ReferredServer);
constexpr size_t handle_at = length_at + 1;
constexpr size_t handles_per_record = 64;

} // namespace

void ForgottenHandles::add(uint64_t node, const FileHandle& handle) {
    std::vector<std::byte>& log = logs_.front();
    const io::ConstBytes bytes = handle.bytes();
    if (log.size() + handle_at + bytes.size() > bytes_kept) {
        log.swap(logs_.back());
        log.clear();
        records_.back() = std::exchange(records_.front(), {});
    }
    // In one piece, it is resident only as far as it is used, and pins none of the inodes' memory.
    log.reserve(bytes_kept);
    const auto id = std::as_bytes(std::span(&node, 1));
    log.insert(log.end(), id.begin(), id.end());
    log.push_back(static_cast<std::byte>(handle.server));
    log.push_back(static_cast<std::byte>(bytes.size()));
    log.insert(log.end(), bytes.begin(), bytes.end());
    if (ledger_ == nullptr) return;
    unrecorded_.items.items.push_back({node, {handle}});
    if (unrecorded_.items.items.size() == handles_per_record) complete_ledger();
}

void ForgottenHandles::complete_ledger() {
    if (unrecorded_.items.items.empty()) return;
    records_.front().emplace_back().store(*ledger_, unrecorded_);
    unrecorded_.items.items.clear();
}

Result<void> ForgottenHandles::inherit(const Takeover& takeover) {
    TRY_ASSIGN(const auto batches, takeover.heritage.all<stored::ForgottenNodes>());
    for (const stored::ForgottenNodes& batch : batches) {
        for (const auto& [node, handle] : batch.items.items) {
            if (!takeover.has_lost(handle)) add(node, handle.value);
        }
    }
    return {};
}

std::optional<FileHandle> ForgottenHandles::find(uint64_t node) const {
    std::optional<FileHandle> latest;
    for (io::ConstBytes rest : logs_) {
        while (!rest.empty()) {
            const io::ConstBytes handle = rest.subspan(handle_at, static_cast<size_t>(rest[length_at]));
            if (std::memcmp(rest.data(), &node, sizeof node) == 0) {
                latest.emplace().assign(handle);
                latest->server = static_cast<ReferredServer>(rest[server_at]);
            }
            rest = rest.subspan(handle_at + handle.size());
        }
        if (latest) break;
    }
    return latest;
}

} // namespace nfsrdma::fuse
