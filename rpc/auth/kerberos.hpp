// Ownership of libkrb5's objects, and its errors as ours.
#pragma once

#include <krb5.h>

#include <functional>

#include "rpc/seal.hpp"

namespace nfsrdma::gss {

// For one thread at a time.
class Kerberos : io::NonMovable {
public:
    // It must end before the Kerberos that made it.
    template <class Pointer>
    using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, std::function<void(Pointer)>>;

    static Result<std::unique_ptr<Kerberos>> start();
    ~Kerberos() { krb5_free_context(context_); }

    // Calls `make` with these arguments and the address of its result, which `release` will free.
    template <class Pointer, class Release, class Make, class... Arguments>
    Result<Owned<Pointer>> create(Release release, Make make, Arguments... arguments) const {
        Pointer made = nullptr;
        TRY(call(make, arguments..., &made));
        return Owned<Pointer>(made, [this, release](Pointer owned) { (void)release(context_, owned); });
    }
    template <class Function, class... Arguments>
    Result<void> call(Function function, Arguments... arguments) const {
        const krb5_error_code code = function(context_, arguments...);
        return code == 0 ? Result<void>() : error_of(code);
    }

    krb5_context context() const { return context_; }
    Result<Owned<krb5_principal>> parse(const std::string& name) const;
    std::string name_of(krb5_const_principal principal) const;
    Error expiry_of(krb5_const_principal client) const;
    // An empty cache in memory, which ends with its owner.
    Result<Owned<krb5_ccache>> scratch_cache(krb5_principal client) const;

private:
    explicit Kerberos(krb5_context context) : context_(context) {}
    Error error_of(krb5_error_code code) const;

    krb5_context context_;
};

// What to do about one of Kerberos's error codes. Null for those that have no usual cause.
const char* remedy_for(krb5_error_code code);

} // namespace nfsrdma::gss
