// Shares MIT's libraries with a host program, which may fork or exit while another thread is inside them.
// They have global locks, which a child would inherit and which their finalizers destroy.
#pragma once

#include <krb5.h>

#include "rpc/io/intrusive.hpp"

namespace nfsrdma::gss {

// A fork or an exit waits for these to end, but not for long: the thread may be waiting for a name server.
// After the exit's wait, a thread that would begin one never goes on.
class InsideLibrary : io::NonMovable {
public:
    InsideLibrary() { enter(); }
    ~InsideLibrary() { leave(); }

    void leave();
    // While that context waits for a KDC, its thread counts as outside. It must not outlive this.
    void except_at_kdc(krb5_context context);

private:
    void enter();

    bool is_inside_ = false;
};

} // namespace nfsrdma::gss
