#include "rpc/rpcbind.hpp"

#include <fmt/core.h>

#include "rpc/blocking_client.hpp"

namespace nfsrdma::rpc {

// Version 2 of rpcbind knows only IPv4. Version 3 answers "HOST.HIGH.LOW", or "" (RFC 1833).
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
        for (unsigned shift = 0; shift < 16; shift += 8) {
            char* dot = strrchr(text, '.');
            if (dot == nullptr) break;
            port |= static_cast<unsigned>(strtoul(dot + 1, nullptr, 10) & 0xff) << shift;
            *dot = '\0';
        }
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
