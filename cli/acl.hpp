// A file's access control list: reading it, and giving another file no more rights than it does.
#pragma once

#include <functional>

#include "cli/tree.hpp"

namespace nfsrdma::cli {

class Acl {
public:
    // As of a file whose ACL cannot be seen.
    Acl() = default;
    // `mode` tells the file's type.
    Acl(const Place& place, uint32_t mode);

    bool can_be_seen() const { return kind_ != Kind::unseen; }
    bool says_more_than_a_mode() const;
    // What is left of a mode if nobody may gain a right by the loss of this ACL.
    uint32_t narrow(uint32_t mode) const;
    // Replaces the ACL of `target` by this one or, failing that, by none. `mode` includes the type.
    void give_to(const Place& target, uint32_t mode, const std::function<void(uint32_t)>& set_mode) const;

private:
    enum class Kind : uint8_t { unseen, posix, nfs4 };

    void remove_from(const Place& place, uint32_t mode) const;

    Kind kind_ = Kind::unseen;
    Xattrs parts_;
};

} // namespace nfsrdma::cli
