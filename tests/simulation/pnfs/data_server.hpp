// A data server of pNFS, and the client's way to such servers.
#pragma once

#include "lib/pnfs/dialer.hpp"
#include "tests/simulation/host.hpp"
#include "tests/simulation/nfs3_service.hpp"
#include "tests/simulation/nfs4_service.hpp"

namespace nfsrdma::simulation {

// A handle also has its file's generation. The metadata server fences a layout by raising that.
class DataStorage final : public Storage {
public:
    using Storage::Storage;

    FileHandle present_handle(uint32_t file) {
        FileHandle handle;
        handle.assign(xdr::to_bytes(file, generations[file]));
        return handle;
    }
    uint32_t number_of(io::ConstBytes handle) const override {
        const auto [file, generation] = xdr::Decoder(handle).read<std::array<uint32_t, 2>>();
        if (generations.contains(file) && generations.at(file) == generation) return file;
        world_.note("calls that were fenced off");
        return 0;
    }
    Verifier verifier() const override { return shared_verifier ? shared_verifier() : Storage::verifier(); }

    // For the metadata server, whose changes are stable.
    void put(uint32_t file, uint64_t offset, io::ConstBytes data) {
        store(nodes.at(file).cached, offset, data);
        store(nodes.at(file).stable, offset, data);
    }

    std::map<uint32_t, uint32_t> generations;
    std::function<Verifier()> shared_verifier;
};

struct DataServer : io::NonMovable {
    DataServer(World& world, uint32_t number, Version version, const Device& device,
               const ServerSettings& settings)
        : address(address_of(10 + number, 20049)),
          fabric{world},
          storage(world),
          service(make_service(world, version)),
          responder(fabric, storage, *service, settings) {
        fabric.routes.push_back({device});
    }

    const io::Address address;
    Fabric fabric;
    DataStorage storage;
    const std::unique_ptr<Service> service;
    Responder responder;

private:
    std::unique_ptr<Service> make_service(World& world, Version version) {
        if (version == Version::v3) return std::make_unique<Nfs3Service>(world, storage);
        auto made = std::make_unique<Nfs4Service>(world, storage, 4, false);
        made->role = {address.host(), nfs4::as_data_server};
        return made;
    }
};

class Dialer final : public pnfs::Dialer {
public:
    Dialer(std::deque<DataServer>& servers, const Options& options, size_t most)
        : servers_(servers), options_(options), most_(most) {}

    io::Task<std::unique_ptr<pnfs::Connection>> dial(pnfs::Endpoint endpoint, Version /*version*/) override {
        const auto server = std::ranges::find(servers_, endpoint.address, &DataServer::address);
        if (server == servers_.end()) co_return Error(Layer::transport, EHOSTUNREACH);
        auto connection = std::make_unique<Connection>(*server, options_, open_);
        require(open_ <= most_, "there are too many connections to data servers");
        CO_TRY(co_await connection->client().connect());
        co_return std::unique_ptr<pnfs::Connection>(std::move(connection));
    }
    size_t most_connections() const override { return most_; }

private:
    class Connection final : public pnfs::Connection {
    public:
        Connection(DataServer& server, const Options& options, size_t& open)
            : open_(++open),
              client_(server.fabric.world.environment, transports_to(server, options),
                      pnfs::for_data_server(options.retry)) {}
        ~Connection() override { --open_; }

        rpc::Client& client() override { return client_; }
        io::Task<void> close() override {
            client_.close(Error(Layer::rpc, ESHUTDOWN));
            co_return {};
        }

    private:
        static std::vector<std::unique_ptr<rpc::Transport>> transports_to(DataServer& server,
                                                                          const Options& options) {
            std::vector<std::unique_ptr<rpc::Transport>> transports;
            transports.push_back(make_transport(server.fabric, 0, server.address, options.rdma));
            return transports;
        }

        size_t& open_;
        rpc::Client client_;
    };

    std::deque<DataServer>& servers_;
    const Options& options_;
    const size_t most_;
    size_t open_ = 0;
};

} // namespace nfsrdma::simulation
