// The server's one directory and its files, of which a restart keeps only what is stable.
#pragma once

#include <bit>
#include <set>

#include "lib/proto/backend.hpp"
#include "tests/simulation/world.hpp"

namespace nfsrdma::simulation {

// Both versions number these alike.
namespace status {
inline constexpr uint32_t ok = 0, no_entry = 2, exists = 17, stale = 70, not_supported = 10004,
                          try_later = 10008;
} // namespace status

struct Node {
    FileType type = FileType::regular;
    Blob cached, stable;
    std::string link_target;
};

class Storage : io::NonMovable {
public:
    static constexpr uint32_t root = 1;
    static constexpr uint32_t max_transfer = 1 << 20;
    // A listing is one page, of as many entries as the smallest request has room for.
    static constexpr size_t max_listed = 16;

    explicit Storage(World& world) : world_(world) { nodes[root].type = FileType::directory; }
    virtual ~Storage() = default;

    template <class Handle = FileHandle>
    static Handle handle_of(uint32_t number) {
        Handle handle;
        handle.assign(xdr::to_bytes(number));
        return handle;
    }
    // 0 for a stale handle.
    virtual uint32_t number_of(io::ConstBytes handle) const {
        const auto number = xdr::Decoder(handle).read<uint32_t>();
        return nodes.contains(number) ? number : 0;
    }
    virtual Verifier verifier() const { return std::bit_cast<Verifier>(uint64_t{boot}); }

    // The workload never asks for the same change twice.
    void apply_once(const std::string& change) {
        world_.require_if_honest(applied_.insert(change).second, "applied twice: ", change);
    }
    // Neither a duplicate cache nor a session promises anything beyond its own end.
    void forget_replies() {
        applied_.clear();
        ++amnesias;
    }

    uint32_t add(const std::string& name, Node node) {
        nodes[names[name] = ++last_number_] = std::move(node);
        return last_number_;
    }
    uint32_t make(const std::string& name, FileType type, const std::string& link_target) {
        apply_once("make " + name);
        if (names.contains(name)) return status::exists;
        add(name, {type, {}, {}, link_target});
        return status::ok;
    }
    uint32_t remove(const std::string& name) {
        apply_once("remove " + name);
        return names.erase(name) > 0 ? status::ok : status::no_entry;
    }
    uint32_t rename(const std::string& from, const std::string& to) {
        apply_once("rename " + from);
        const auto moved = names.extract(from);
        if (moved) names[to] = moved.mapped();
        return moved ? status::ok : status::no_entry;
    }

    // Gives whether the data reaches the end of the file.
    virtual bool read(uint32_t file, uint64_t offset, size_t count, Blob& data) {
        const io::ConstBytes all = nodes.at(file).cached;
        const io::ConstBytes rest = all.subspan(std::min<uint64_t>(offset, all.size()));
        const io::ConstBytes taken = rest.first(perhaps_fewer(std::min(count, rest.size())));
        data.assign(taken.begin(), taken.end());
        return taken.size() == rest.size();
    }
    virtual WriteReply write(uint32_t file, uint64_t offset, io::ConstBytes data, Stability stability) {
        require(offset + data.size() <= max_transfer, "a WRITE lies beyond anything that was written");
        data = data.first(perhaps_fewer(data.size()));
        Node& node = nodes.at(file);
        store(node.cached, offset, data);
        if (stability != Stability::unstable) store(node.stable, offset, data);
        world_.note("WRITEs", offset, data.size());
        return {data.size(), stability, verifier()};
    }
    virtual Verifier commit(uint32_t file) {
        world_.note("COMMITs", file);
        nodes.at(file).stable = nodes.at(file).cached;
        return verifier();
    }
    virtual void truncate(uint32_t file, uint64_t size) {
        nodes.at(file).cached.resize(size);
        nodes.at(file).stable.resize(size);
    }

    // Each of them must hold all that the client has called stable.
    virtual std::vector<Blob> stable_copies(uint32_t file) { return {nodes.at(file).stable}; }

    virtual void restart() {
        ++boot;
        forget_replies();
        for (auto& [number, node] : nodes) {
            if (node.cached != node.stable) world_.note("files that lost uncommitted data", number);
            node.cached = node.stable;
        }
    }

    uint32_t boot = 1;
    uint32_t amnesias = 0;
    std::map<uint32_t, Node> nodes;
    std::map<std::string, uint32_t> names;

protected:
    static void store(Blob& file, uint64_t offset, io::ConstBytes data) {
        file.resize(std::max<size_t>(file.size(), offset + data.size()));
        std::ranges::copy(data, file.data() + offset);
    }
    size_t perhaps_fewer(size_t count) {
        if (count < 2 || !world_.dice.percent(world_.weather.partial)) return count;
        world_.note("short READs and WRITEs");
        return world_.dice.between(1, count - 1);
    }

    World& world_;

private:
    uint32_t last_number_ = root;
    std::set<std::string> applied_;
};

} // namespace nfsrdma::simulation
