// RPC over TCP.
#pragma once

#include "rpc/environment.hpp"
#include "rpc/io/coalescer.hpp"
#include "rpc/record_reader.hpp"
#include "rpc/reserved_port.hpp"
#include "rpc/transport.hpp"

namespace nfsrdma::rpc {

class TcpTransport final : public Transport, io::Stream::Handler, RecordReader::Handler {
public:
    TcpTransport(Environment& environment, const io::Address& peer, ReservedPort reserved_port,
                 io::Duration coalescing = {});

    void connect() override;
    void disconnect(const Error& reason) override;
    void submit(Call& call) override;
    bool replace(Call& call, Call& stand_in) override;
    const io::Address& peer() const override { return peer_; }
    std::string describe() const override;

private:
    void on_stream_connected() override;
    void on_stream_readable() override;
    void on_stream_writable() override { flush(); }
    void on_stream_refused(Error error) override;
    std::optional<RecordReader::Destination> find_payload(io::ConstBytes start) override;
    Result<void> on_record(io::ConstBytes message, size_t placed) override;

    Result<io::Descriptor> open_socket();
    Result<void> on_callback(io::ConstBytes message);
    void flush();
    void queue(Call& call);
    Call* call_answered_by(io::ConstBytes message);

    Environment& environment_;
    io::Address peer_;
    ReservedPort reserved_port_;
    io::Stream stream_;
    RecordReader reader_;
    io::Coalescer coalescer_;
    std::vector<std::byte> scratch_;
    CallQueue unsent_;
    CallsByXid unanswered_;
    io::Work flush_;
};

} // namespace nfsrdma::rpc
