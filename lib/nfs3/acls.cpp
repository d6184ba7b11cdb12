// Reading and setting POSIX ACLs, and giving a new file what its directory hands down.
#include <sys/stat.h>

#include "lib/nfs3/acl_wire.hpp"
#include "lib/nfs3/operations.hpp"

namespace nfsrdma::nfs3 {
namespace {

using Tag = AclEntry::Tag;

// On the wire even an ACL of three entries has a mask, and the owners' entries have their ids.
Result<WireAcl> encode(const PosixAcl& acl, const Attributes& file, uint32_t flag) {
    if (acl.entries().size() > max_acl_entries)
        return Error(Layer::usage, ENOSPC, "NFSv3 carries at most 1024 entries in an ACL");
    WireAcl wire;
    const auto add = [&](Tag tag, uint32_t id, uint32_t rights) {
        wire.entries.items.push_back({static_cast<uint32_t>(tag) | flag, id, rights});
        ++wire.count;
    };
    for (const AclEntry& entry : acl.entries()) {
        const uint32_t id = entry.tag == Tag::owner          ? file.uid
                            : entry.tag == Tag::owning_group ? file.gid
                            : entry.is_named()               ? entry.id
                                                             : 0;
        add(entry.tag, id, entry.rights);
        if (entry.tag == Tag::owning_group && !acl.says_more_than_a_mode()) add(Tag::mask, 0, entry.rights);
    }
    return wire;
}

// Solaris keeps no order, and may set further bits in a mask.
Result<PosixAcl> decode(const WireAcl& wire) {
    if (wire.count != wire.entries.items.size()) return absurd_reply("an ACL with a wrong count");
    std::vector<AclEntry> entries;
    for (const WireAclEntry& entry : wire.entries.items) {
        const Tag tag{entry.tag & ~WireAclEntry::in_default_acl};
        entries.push_back({tag, tag == Tag::mask ? entry.rights & S_IRWXO : entry.rights, entry.id});
    }
    std::ranges::sort(entries, {}, [](const AclEntry& entry) { return std::pair(entry.tag, entry.id); });
    if (entries.size() == 4 && entries[2].tag == Tag::mask && entries[2].rights == entries[1].rights)
        entries.erase(entries.begin() + 2);
    Result<PosixAcl> acl = PosixAcl::of(std::move(entries));
    if (!acl) return absurd_reply("an ACL that is not valid").with_remedy(acl.error().message());
    return acl;
}

bool is_lack_of_program(const Error& error) {
    return error.layer() == Layer::rpc && (error.code() == EPFNOSUPPORT || error.code() == EPROTONOSUPPORT);
}

} // namespace

Result<void> Operations::check_posix_acls() const {
    if (acl_support_ == AclSupport::unwanted)
        return Error(Layer::usage, EOPNOTSUPP, "the option noacl turns POSIX ACLs off");
    if (acl_support_ == AclSupport::absent)
        return Error(Layer::nfs, EOPNOTSUPP, "the server offers no ACLs on NFSv3");
    return {};
}

// The first GETACL is the probe, for which the others wait. Even a bare mode has entries, so an answer with
// none is from a server that cannot see its files' ACLs. Such is nfs-ganesha 4.3, which fails every SETACL.
io::Task<void> Operations::ask_for_acls(ProcedureCall<GetAcl>& request) {
    if (acl_support_ == AclSupport::unknown) {
        CO_ASSIGN(const auto turn, co_await probing_acls_.acquire_unless_cancelled());
        if (acl_support_ == AclSupport::unknown) {
            const Result<void> outcome = co_await request.run(client_);
            if (!outcome && !is_lack_of_program(outcome.error()) && outcome.error().code() != EOPNOTSUPP)
                co_return outcome;
            const WireAcls& told = request.result().acls;
            const bool has_entries = outcome && (told.access.count > 0 || told.handed_down.count > 0);
            acl_support_ = has_entries ? AclSupport::present : AclSupport::absent;
            co_return check_posix_acls();
        }
    }
    co_return co_await run_acl_call(request);
}

template <class Called>
io::Task<void> Operations::run_acl_call(ProcedureCall<Called>& request) {
    CO_TRY(check_posix_acls());
    const Result<void> outcome = co_await request.run(client_);
    if (outcome || !is_lack_of_program(outcome.error())) co_return outcome;
    acl_support_ = AclSupport::absent;
    co_return check_posix_acls();
}

io::Task<FoundAcls> Operations::get_posix_acls(Caller caller, const FileHandle& handle, bool is_directory) {
    using namespace acl_parts;
    const uint32_t wanted =
        acl_parts::access | access_count | (is_directory ? handed_down | handed_down_count : 0);
    ProcedureCall<GetAcl> request(caller);
    request.arguments = {to_wire(handle), wanted};
    CO_TRY(co_await ask_for_acls(request));
    const WireAcls& told = request.result().acls;
    if ((told.parts & wanted) != wanted) co_return absurd_reply("less of an ACL than was asked for");

    FoundAcls found;
    CO_ASSIGN(found.acls.access, decode(told.access));
    if (!found.acls.access.says_more_than_a_mode()) found.acls.access = {};
    if (is_directory) {
        CO_ASSIGN(found.acls.handed_down, decode(told.handed_down));
    }
    CO_ASSIGN(found.attributes, co_await attributes_or_ask(caller, handle, request.result().attributes));
    co_return found;
}

io::Task<Attributes> Operations::set_posix_acls(Caller caller, const Entry& file, const PosixAcls& acls) {
    const bool is_directory = file.attributes.type == FileType::directory;
    if (acl_support_ == AclSupport::unknown)
        CO_TRY(co_await get_posix_acls(caller, file.handle, is_directory));
    ProcedureCall<SetAcl> request(caller);
    request.arguments.file = to_wire(file.handle);
    WireAcls& sent = request.arguments.acls;
    sent.parts = acl_parts::access | (is_directory ? acl_parts::handed_down : 0);
    CO_ASSIGN(sent.access, encode(acls.access, file.attributes, 0));
    CO_ASSIGN(sent.handed_down, encode(acls.handed_down, file.attributes, WireAclEntry::in_default_acl));
    CO_TRY(co_await run_acl_call(request));
    co_return co_await attributes_or_ask(caller, file.handle, request.result());
}

// As in Linux's nfs3_proc_create(), the client works out what a new file inherits, since the server cannot be
// told of the umask. Until the file has its ACL, its mode gives nobody more than that will.
io::Task<Operations::Inheritance> Operations::inheritance_in(Caller caller, const FileHandle& directory,
                                                             NewMode mode, FileType type) {
    Inheritance inheritance{mode.masked(), {}};
    const NfsInodeRef inode = check_posix_acls() ? inodes()->find(directory) : nullptr;
    if (!inode) co_return inheritance;
    const Result<PosixAcls> parent = co_await inode->posix_acls(caller);
    if (!parent) {
        // The right to create a file does not depend on the right to read that ACL.
        const int code = parent.error().code();
        if (code != EOPNOTSUPP && code != EACCES && code != EPERM) co_return parent.error();
    }
    if (!parent || parent->handed_down.empty()) co_return inheritance;

    const PosixAcl access = parent->handed_down.inherited_with(mode.permissions);
    inheritance.permissions = (mode.permissions & ~uint32_t{ACCESSPERMS}) | access.mode_without_it();
    if (access.says_more_than_a_mode()) inheritance.acls.access = access;
    if (type == FileType::directory) inheritance.acls.handed_down = parent->handed_down;
    co_return inheritance;
}

io::Task<Entry> Operations::hand_down(Caller caller, Entry made, const Inheritance& inheritance) {
    if (inheritance.acls.access.empty() && inheritance.acls.handed_down.empty()) co_return made;
    const Result<Attributes> changed = co_await set_posix_acls(caller, made, inheritance.acls);
    if (!changed && changed.error().code() != EOPNOTSUPP) co_return changed.error();
    if (changed) made.attributes = *changed;
    co_return made;
}

void Operations::note_directory(const FileHandle& directory, const PostOpAttributes& seen) const {
    const NfsInodeRef inode =
        seen && acl_support_ == AclSupport::present ? inodes()->find(directory) : nullptr;
    if (inode && inode->known_acls && inode->known_acls->change != change_at(seen->changed))
        inode->known_acls.reset();
}

// If nothing but our own change came between, the ACLs are as they were.
void Operations::follow_acls(NfsInode& directory, const CacheData& changed) {
    if (!directory.known_acls) return;
    KnownAcls& known = *directory.known_acls;
    if (changed.before && changed.after && change_at(changed.before->changed) == known.change) {
        known.change = change_at(changed.after->changed);
        known.has_followed_changes = true;
    } else {
        directory.known_acls.reset();
    }
}

} // namespace nfsrdma::nfs3
