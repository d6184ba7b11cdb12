// RPC over RDMA: chooses a provider, and makes an endpoint for each connection.
#pragma once

#include "xprtrdma/endpoint.hpp"

namespace nfsrdma::rdma {

struct ProviderChoice {
    std::string name;
    std::function<std::unique_ptr<Provider>()> create;
};

class Transport final : public rpc::Transport, Provider::Listener {
public:
    // The first of `providers` that finds a way to the peer is used, and is kept once it has connected.
    Transport(rpc::Environment& environment, const io::Address& peer, const Settings& settings,
              std::vector<ProviderChoice> providers);
    ~Transport() override { close(); }

    void connect() override;
    void disconnect(const Error& reason) override;
    void submit(rpc::Call& call) override { endpoint_->submit(call); }
    void withdraw(rpc::Call& call) override { endpoint_->withdraw(call); }
    bool replace(rpc::Call& call, rpc::Call& stand_in) override { return endpoint_->replace(call, stand_in); }
    void reserve_probe_credit() override { settings_.reserves_probe_credit = true; }
    bool can_probe() const override { return endpoint_->can_probe(); }
    Result<void> try_dma_buf(const io::Slice& memory) const override;
    const io::Address& peer() const override { return peer_; }
    size_t max_callback() const override { return max_callback_; }
    std::string describe() const override { return description_; }
    // Both, once it has connected.
    bool peer_writes_pads() const { return peer_writes_pads_; }
    const std::string& provider_name() const { return choices_.front().name; }

private:
    enum class State : uint8_t { closed, opening, connecting, established };

    void on_opened() override;
    void on_established(io::ConstBytes private_data) override;
    void on_failed(const Error& error) override;
    uint16_t path_number() const override { return path(); }
    std::optional<uint8_t> traffic_class() const override { return type_of_service; }

    void open_provider();
    void reopen();
    void handle_failure();
    void close();

    rpc::Environment& environment_;
    io::Address peer_;
    Settings settings_;
    std::vector<ProviderChoice> choices_;
    size_t choice_ = 0;
    int stale_attempts_ = 0;
    int taken_ports_ = 0;
    uint16_t source_port_ = 0;
    State state_ = State::closed;
    bool has_lost_device_ = false;
    bool peer_writes_pads_ = false;
    size_t max_callback_ = 0;
    std::string description_;
    std::string passed_over_; // why earlier providers found no way
    std::optional<Error> failure_;
    io::Work handle_failure_;
    // Closed ones linger until the next connection, since they may be closed from inside their own calls.
    std::unique_ptr<Provider> provider_;
    std::unique_ptr<Endpoint> endpoint_;
};

} // namespace nfsrdma::rdma
