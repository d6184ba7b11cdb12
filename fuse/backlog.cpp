#include "fuse/backlog.hpp"

namespace nfsrdma::fuse {

void Backlog::add(io::ConstBytes request, stored::Record unanswered) {
    items_.push_back({{request.begin(), request.end()}, std::move(unanswered)});
}

std::vector<Backlog::Item> Backlog::take_all() {
    pieces_.clear();
    return std::exchange(items_, {});
}

std::vector<Backlog::Item> Backlog::take_all_but_locks() {
    std::vector<Item> taken;
    for (Item& item : take_all()) {
        const uint32_t opcode = header_of(item.request).opcode;
        (is_lock_request(opcode) || opcode == FUSE_INTERRUPT ? items_ : taken).push_back(std::move(item));
    }
    return taken;
}

void Backlog::record_in(rpc::Ledger& ledger) {
    for (const Item& item : items_) {
        std::string_view rest(reinterpret_cast<const char*>(item.request.data()), item.request.size());
        for (; !rest.empty(); rest.remove_prefix(std::min(rest.size(), stored::Parked::most)))
            pieces_.emplace_back().store(ledger,
                                         stored::Parked{{std::string(rest.substr(0, stored::Parked::most))}});
    }
}

Result<std::vector<std::vector<std::byte>>> Backlog::left_in(const rpc::Heritage& heritage) {
    TRY_ASSIGN(const auto pieces, heritage.all<stored::Parked>());
    std::vector<std::vector<std::byte>> requests;
    const auto is_whole = [&requests] {
        return requests.empty() || header_of(requests.back()).len == requests.back().size();
    };
    for (const stored::Parked& piece : pieces) {
        const io::ConstBytes bytes = std::as_bytes(std::span(piece.bytes.value));
        if (is_whole()) requests.emplace_back();
        requests.back().insert(requests.back().end(), bytes.begin(), bytes.end());
        if (requests.back().size() < sizeof(fuse_in_header)) return rpc::Heritage::damaged();
    }
    if (!is_whole()) return rpc::Heritage::damaged();
    return requests;
}

} // namespace nfsrdma::fuse
