// NFSACL on the wire: the side program that carries POSIX ACLs. No RFC has it. This is Solaris's version 3,
// as Linux's fs/nfs_common/nfsacl.c speaks it.
#pragma once

#include "lib/nfs3/wire.hpp"

namespace nfsrdma::nfs3 {

inline constexpr uint32_t acl_program = 100227;
inline constexpr size_t max_acl_entries = 1024;

// Which parts a message has or asks for.
namespace acl_parts {
inline constexpr uint32_t access = 0x1;
inline constexpr uint32_t access_count = 0x2;
inline constexpr uint32_t handed_down = 0x4;
inline constexpr uint32_t handed_down_count = 0x8;
} // namespace acl_parts

struct WireAclEntry {
    static constexpr uint32_t in_default_acl = 0x1000; // beside the tag
    uint32_t tag = 0, id = 0, rights = 0;
    XDR_FIELDS { codec(self.tag, self.id, self.rights); }
};

struct WireAcl {
    uint32_t count = 0; // also when the entries were not asked for
    xdr::Array<WireAclEntry, max_acl_entries> entries;
    XDR_FIELDS { codec(self.count, self.entries); }
};

struct WireAcls {
    uint32_t parts = 0;
    WireAcl access, handed_down;
    XDR_FIELDS { codec(self.parts, self.access, self.handed_down); }
};

struct GetAcl : Procedure<1, PostOpAttributes> {
    static constexpr uint32_t program = acl_program;
    static constexpr std::string_view name = "GETACL";
    struct Arguments {
        Handle file;
        uint32_t parts = 0;
        XDR_FIELDS { codec(self.file, self.parts); }
    };
    struct Success {
        PostOpAttributes attributes;
        WireAcls acls;
        XDR_FIELDS { codec(self.attributes, self.acls); }
    };
};

struct SetAcl : Modifying<2, PostOpAttributes> {
    static constexpr uint32_t program = acl_program;
    static constexpr std::string_view name = "SETACL";
    struct Arguments {
        Handle file;
        WireAcls acls;
        XDR_FIELDS { codec(self.file, self.acls); }
    };
    using Success = PostOpAttributes;
};

} // namespace nfsrdma::nfs3
