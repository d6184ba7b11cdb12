#include "rpc/rpcbind.hpp"

#include <fmt/core.h>

#include "rpc/blocking_client.hpp"

namespace nfsrdma::rpc {
namespace {

// 0 for the empty answer. A server that is reached at a mapped address, ::ffff:A.B.C.D, answers in IPv4.
uint16_t port_in(const char* universal_address) {
    std::string netid = std::strchr(universal_address, ':') != nullptr ? "tcp6" : "tcp";
    std::string none;
    const netconfig transport{netid.data(), NC_TPI_COTS_ORD, 0, none.data(), none.data()};
    netbuf* address = uaddr2taddr(&transport, universal_address);
    if (address == nullptr) return 0;
    const uint16_t port = io::Address(static_cast<sockaddr*>(address->buf)).port();
    std::free(address->buf);
    std::free(address);
    return port;
}

} // namespace

// Version 2 of rpcbind knows only IPv4. Version 3 answers with a universal address (RFC 1833).
Result<uint16_t> ask_rpcbind(SideServer server, uint32_t program, uint32_t version,
                             std::chrono::seconds patience) {
    constexpr uint16_t rpcbind_port = 111;
    const bool ipv6 = server.address.family() == AF_INET6;
    server.address = server.address.with_port(rpcbind_port);
    server.reserved_port = ReservedPort::no;
    TRY_ASSIGN(const BlockingClient rpcbind, BlockingClient::open(server, RPCBPROG, ipv6 ? 3 : 2, patience));
    unsigned port = 0;
    if (ipv6) {
        std::string netid = server.udp ? "udp6" : "tcp6";
        std::string empty;
        rpcb query{program, version, netid.data(), empty.data(), empty.data()};
        std::array<char, 128> answer{};
        char* text = answer.data();
        TRY(rpcbind.call(
            RPCBPROC_GETADDR, [&](XDR* stream) { return xdr_rpcb(stream, &query) != 0; },
            [&](XDR* stream) { return xdr_string(stream, &text, answer.size() - 1) != 0; }));
        port = port_in(text);
    } else {
        pmap query{program, version, server.udp ? IPPROTO_UDP : IPPROTO_TCP, 0};
        TRY(rpcbind.call(
            PMAPPROC_GETPORT, [&](XDR* stream) { return xdr_pmap(stream, &query) != 0; },
            [&](XDR* stream) { return xdr_u_int(stream, &port) != 0; }));
    }
    if (port == 0 || port > UINT16_MAX)
        return Error(Layer::mount, EPROTONOSUPPORT,
                     fmt::format("it knows no version {} of program {}", version, program));
    return static_cast<uint16_t>(port);
}

} // namespace nfsrdma::rpc
