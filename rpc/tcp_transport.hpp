// RPC over TCP, with or without TLS.
#pragma once

#include "rpc/environment.hpp"
#include "rpc/io/coalescer.hpp"
#include "rpc/record_reader.hpp"
#include "rpc/reserved_port.hpp"
#include "rpc/tls/upgrade.hpp"
#include "rpc/transport.hpp"

namespace nfsrdma::rpc {

class TcpTransport final : public Transport, io::Stream::Handler, RecordReader::Handler {
public:
    // With `tls`, no call or callback ever travels in plain text.
    TcpTransport(Environment& environment, const io::Address& peer, ReservedPort reserved_port,
                 io::Duration coalescing = {}, std::shared_ptr<tls::Context> tls = nullptr);

    void connect() override;
    void disconnect(const Error& reason) override;
    void submit(Call& call) override;
    bool replace(Call& call, Call& stand_in) override;
    const io::Address& peer() const override { return peer_; }
    std::string describe() const override;

private:
    void on_stream_connected() override;
    void on_stream_readable() override;
    void on_stream_writable() override;
    void on_stream_refused(Error error) override;
    std::optional<RecordReader::Destination> find_payload(io::ConstBytes start) override;
    Result<void> on_record(io::ConstBytes message, size_t placed) override;

    void hold_source_port();
    Result<io::Descriptor> open_on_new_port();
    Result<void> dial(Result<io::Descriptor> socket);
    void open();
    void advance_upgrade();
    void announce_connection();
    Error connect_failure(const Error& cause) const;
    Error refusal(const Error& cause) const;
    Result<void> on_callback(io::ConstBytes message);
    void flush();
    void queue(Call& call);
    Call* call_answered_by(io::ConstBytes message);

    Environment& environment_;
    io::Address peer_;
    ReservedPort reserved_port_;
    std::shared_ptr<tls::Context> tls_;
    io::Work open_; // waits for the credentials
    io::Stream stream_;
    io::Descriptor port_holder_;          // between connections
    std::optional<tls::Upgrade> upgrade_; // while it is under way
    std::string security_;
    RecordReader reader_;
    io::Coalescer coalescer_;
    std::vector<std::byte> scratch_;
    CallQueue unsent_;
    CallsByXid unanswered_;
    io::Work flush_;
};

} // namespace nfsrdma::rpc
