// A metadata server's files: it keeps their sizes, and its data servers keep their stripes and mirrors.
#pragma once

#include "tests/simulation/pnfs/data_server.hpp"

namespace nfsrdma::simulation {

struct Striping {
    nfs4::LayoutType type = nfs4::LayoutType::flexible_files;
    Version version = Version::v3; // the data servers'
    uint32_t servers = 2, stripes = 2, mirrors = 1, first_stripe = 0;
    uint32_t unit = 1024;
    uint64_t segment = 0; // the length of each in whole pages, unless one has the whole file
    uint32_t flags = 0;   // of a flexible files layout
    bool is_dense = false, commits_at_metadata_server = false;
    size_t most_connections = 8;
};

class StripedStorage final : public Storage {
public:
    struct DataFile {
        uint32_t server = 0, number = 0;
    };
    using Mirror = std::vector<DataFile>;

    StripedStorage(World& world, const Striping& striping, const Device& device,
                   const ServerSettings& settings)
        : Storage(world), striping_(striping) {
        for (uint32_t number = 0; number < striping.servers; ++number) {
            DataServer& added = servers.emplace_back(world, number, striping.version, device, settings);
            if (striping.commits_at_metadata_server)
                added.storage.shared_verifier = [this] { return verifier(); };
        }
    }

    // They are made when they are first needed.
    std::vector<Mirror>& mirrors_of(uint32_t file) {
        std::vector<Mirror>& mirrors = mirrors_[file];
        if (!mirrors.empty()) return mirrors;
        mirrors.resize(striping_.mirrors);
        for (uint32_t place = 0; place < striping_.mirrors * striping_.stripes; ++place) {
            const uint32_t server = place % striping_.servers;
            DataStorage& storage = servers[server].storage;
            mirrors[place / striping_.stripes].push_back({server, storage.add("", {})});
        }
        scatter(file, 0, nodes.at(file).stable);
        return mirrors;
    }
    DataStorage& storage_of(const DataFile& data) { return servers[data.server].storage; }

    void fence(uint32_t file) {
        for_each_data_file(file,
                           [](DataStorage& storage, uint32_t number) { ++storage.generations[number]; });
    }
    void extend(uint32_t file, uint64_t size) {
        mirrors_of(file);
        for (Blob* blob : {&nodes.at(file).cached, &nodes.at(file).stable})
            blob->resize(std::max<size_t>(blob->size(), size));
    }

    Verifier verifier() const override {
        uint64_t boots = boot;
        for (const DataServer& server : servers)
            boots += striping_.commits_at_metadata_server ? server.storage.boot : 0;
        return std::bit_cast<Verifier>(boots);
    }

    bool read(uint32_t file, uint64_t offset, size_t count, Blob& data) override {
        world_.note("READs through the metadata server");
        flush(file);
        nodes.at(file).cached = gather(mirrors_of(file).front(), nodes.at(file).cached.size(), &Node::cached);
        return Storage::read(file, offset, count, data);
    }
    // What is unstable stays in its memory until it must be flushed.
    WriteReply write(uint32_t file, uint64_t offset, io::ConstBytes data, Stability stability) override {
        world_.note("WRITEs through the metadata server");
        mirrors_of(file);
        const WriteReply reply = Storage::write(file, offset, data, stability);
        unflushed_[file].emplace_back(offset,
                                      Blob(data.begin(), data.begin() + static_cast<ptrdiff_t>(reply.count)));
        if (stability != Stability::unstable) flush(file);
        return reply;
    }
    Verifier commit(uint32_t file) override {
        flush(file);
        if (striping_.commits_at_metadata_server)
            for_each_data_file(file, [](DataStorage& storage, uint32_t number) { storage.commit(number); });
        return verifier();
    }
    void truncate(uint32_t file, uint64_t size) override {
        flush(file);
        std::vector<uint64_t> ends(striping_.stripes);
        for_each_piece(0, size,
                       [&ends](const Piece& piece) { ends[piece.stripe] = piece.place + piece.length; });
        for (const Mirror& mirror : mirrors_of(file)) {
            for (size_t stripe = 0; stripe < mirror.size(); ++stripe) {
                Node& node = storage_of(mirror[stripe]).nodes.at(mirror[stripe].number);
                for (Blob* blob : {&node.cached, &node.stable})
                    blob->resize(std::min(blob->size(), ends[stripe]));
            }
        }
        Storage::truncate(file, size);
    }
    std::vector<Blob> stable_copies(uint32_t file) override {
        std::vector<Blob> copies;
        for (const Mirror& mirror : mirrors_of(file))
            copies.push_back(gather(mirror, nodes.at(file).stable.size(), &Node::stable));
        return copies;
    }
    void restart() override {
        unflushed_.clear();
        Storage::restart();
        on_restart();
    }

    std::deque<DataServer> servers;
    std::function<void()> on_restart;

private:
    struct Piece {
        size_t stripe;
        uint64_t place, offset, length; // its place is in the data file
    };

    void for_each_piece(uint64_t offset, uint64_t end, const std::function<void(const Piece&)>& visit) const {
        while (offset < end) {
            const uint64_t number = offset / striping_.unit;
            const uint64_t within = offset % striping_.unit;
            const uint64_t length = std::min(striping_.unit - within, end - offset);
            visit({(number + striping_.first_stripe) % striping_.stripes,
                   striping_.is_dense ? number / striping_.stripes * striping_.unit + within : offset, offset,
                   length});
            offset += length;
        }
    }
    void for_each_data_file(uint32_t file, const std::function<void(DataStorage&, uint32_t)>& visit) {
        for (const Mirror& mirror : mirrors_of(file)) {
            for (const DataFile& data : mirror) visit(storage_of(data), data.number);
        }
    }

    void scatter(uint32_t file, uint64_t offset, io::ConstBytes data) {
        for_each_piece(offset, offset + data.size(), [&](const Piece& piece) {
            for (const Mirror& mirror : mirrors_.at(file))
                storage_of(mirror[piece.stripe])
                    .put(mirror[piece.stripe].number, piece.place,
                         data.subspan(piece.offset - offset, piece.length));
        });
    }
    Blob gather(const Mirror& mirror, size_t size, Blob Node::* which) {
        Blob whole(size);
        for_each_piece(0, size, [&](const Piece& piece) {
            const io::ConstBytes all =
                storage_of(mirror[piece.stripe]).nodes.at(mirror[piece.stripe].number).*which;
            const io::ConstBytes rest = all.subspan(std::min(piece.place, all.size()));
            std::ranges::copy(rest.first(std::min(piece.length, rest.size())), whole.data() + piece.offset);
        });
        return whole;
    }
    void flush(uint32_t file) {
        mirrors_of(file);
        for (const auto& [offset, data] : std::exchange(unflushed_[file], {})) {
            scatter(file, offset, data);
            extend(file, offset + data.size());
        }
    }

    const Striping striping_;
    std::map<uint32_t, std::vector<Mirror>> mirrors_;
    std::map<uint32_t, std::vector<std::pair<uint64_t, Blob>>> unflushed_;
};

} // namespace nfsrdma::simulation
