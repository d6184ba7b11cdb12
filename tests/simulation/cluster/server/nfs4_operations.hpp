// The operations that follow SEQUENCE in one COMPOUND.
#pragma once

#include "tests/simulation/cluster/server/nfs4_state.hpp"
#include "tests/simulation/service.hpp"

namespace nfsrdma::simulation::cluster {

class Nfs4Operations {
public:
    Nfs4Operations(Disk& disk, Nfs4State& state, const Origin& origin, bool has_backchannel, xdr::Decoder& in,
                   Blob& out)
        : disk_(disk),
          state_(state),
          origin_(origin),
          has_backchannel_(has_backchannel),
          in_(in),
          out_(out) {}

    // Reads the arguments, and appends whatever follows the status.
    Code run(uint32_t opcode);

private:
    template <class... Fields>
    Code give(Code code, const Fields&... fields);
    std::string read_name();
    static nfs4::ChangeInfo change_since(const DiskFile& directory, uint64_t before);
    Code break_delegations(const DiskFile& directory, const std::string& name);

    Code run_on_state(uint32_t opcode);
    Code open();
    Code check_open(const nfs4::Open& asked);
    Code read();
    Code write();
    Code set_attributes();
    Code compare(bool must_be_same);
    Code make_directory();
    Code link();
    Code remove();
    Code rename();
    Code list();

    Disk& disk_;
    Nfs4State& state_;
    const Origin& origin_;
    const bool has_backchannel_;
    xdr::Decoder& in_;
    Blob& out_;
    DiskFile* current_ = nullptr;
    DiskFile* saved_ = nullptr;
};

} // namespace nfsrdma::simulation::cluster
