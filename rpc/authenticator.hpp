// What a client asks before each attempt, when its calls do not present their credentials as they are.
#pragma once

#include "rpc/call.hpp"
#include "rpc/io/task.hpp"

namespace nfsrdma::rpc {

class Authenticator : io::NonMovable {
public:
    virtual AuthFlavor flavor() const = 0;
    // False holds the call until Client::reconsider_held_calls().
    virtual Result<bool> prepare(Call& call, Path& path) = 0;

    // A call that must first take something scarce uses these two, so as not to hold that while a KDC is
    // silent.
    virtual bool knows(const Credential& user) const = 0;
    virtual io::Task<void> authenticate(Caller caller, Procedure procedure) = 0;

protected:
    ~Authenticator() = default;
};

} // namespace nfsrdma::rpc
