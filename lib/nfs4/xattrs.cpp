// Extended attributes (RFC 8276), and the ACL under the name that Linux's tools know it by.
#include "lib/nfs4/operations.hpp"

namespace nfsrdma::nfs4 {
namespace {

constexpr std::string_view acl_name = "system.nfs4_acl";
constexpr std::string_view user_prefix = "user.";

} // namespace

// The protocol carries only the user namespace, and without its prefix.
Result<Name> Operations::user_xattr(const std::string& name) const {
    if (!name.starts_with(user_prefix)) return Error(Layer::usage, EOPNOTSUPP);
    if (name.size() == user_prefix.size()) return Error(Layer::usage, EINVAL);
    if (name.size() > max_name_length) return Error(Layer::usage, ERANGE);
    TRY(check_minor_version_2());
    return Name{name.substr(user_prefix.size())};
}

io::Task<std::string> Operations::get_xattr(Caller caller, const FileHandle& handle,
                                            const std::string& name) {
    Op<PutFh> put(handle);
    if (name == acl_name) {
        Op<GetAttr> acl(Bitmap{Attribute::acl});
        Compound compound("GETATTR", caller, put, acl);
        CO_TRY(co_await session_.run(compound));
        if (!acl.result.present.has(Attribute::acl)) co_return Error(Layer::nfs, EOPNOTSUPP);
        co_return std::move(acl.result.acl);
    }
    CO_ASSIGN(const Name key, user_xattr(name));
    Op<GetXattr> get(key);
    Compound compound("GETXATTR", caller, put, get);
    CO_TRY(co_await session_.run(compound));
    co_return std::move(get.result.value);
}

io::Task<void> Operations::set_xattr(Caller caller, const FileHandle& handle, const std::string& name,
                                     const std::string& value, XattrMode mode) {
    if (value.size() > max_value) co_return Error(Layer::usage, E2BIG);
    if (name == acl_name) {
        if (value.empty() || value.size() % xdr::unit != 0)
            co_return Error(Layer::usage, EINVAL, "the ACL is not XDR");
        const SentAttributes acl{{Attribute::acl}, {value}};
        Op<GetAttr> after;
        const Result<void> outcome = co_await send_attributes(caller, handle, acl, nullptr, after);
        co_return status_of(outcome) == Status::bad_xdr ? Error(Layer::nfs, EINVAL, "the ACL is malformed")
                                                        : outcome;
    }
    CO_ASSIGN(const Name key, user_xattr(name));
    Op<PutFh> put(handle);
    Op<SetXattr> set(mode, key, xdr::String<max_value>{value});
    Compound compound("SETXATTR", caller, put, set);
    co_return co_await change(handle, compound);
}

io::Task<void> Operations::remove_xattr(Caller caller, const FileHandle& handle, const std::string& name) {
    if (name == acl_name) co_return Error(Layer::usage, EINVAL, "an ACL can be replaced, but not removed");
    CO_ASSIGN(const Name key, user_xattr(name));
    Op<PutFh> put(handle);
    Op<RemoveXattr> removal(key);
    Compound compound("REMOVEXATTR", caller, put, removal);
    co_return co_await change(handle, compound);
}

io::Task<std::vector<std::string>> Operations::list_xattrs(Caller caller, const FileHandle& handle) {
    std::vector<std::string> names;
    if (supported_.has(Attribute::acl)) names.emplace_back(acl_name);
    if (session_.minor_version() < 2) co_return names;
    Op<PutFh> put(handle);
    Op<ListXattrs> list(uint64_t{0}, static_cast<uint32_t>(max_value));
    Compound compound("LISTXATTRS", caller, put, list);
    for (size_t total = 0; total <= max_value; list.arguments.cookie = list.result.cookie) {
        const Result<void> outcome = co_await session_.run(compound);
        // Whoever may not read the file still has its ACL listed, as by the kernel's client.
        if (!outcome && (outcome.error().code() == EOPNOTSUPP || outcome.error().code() == EACCES))
            co_return names;
        CO_TRY(outcome);
        for (const Name& name : list.result.names.items) {
            if (name.value.find('\0') != std::string::npos)
                co_return absurd_reply("an impossible name for an extended attribute");
            total += names.emplace_back(std::string(user_prefix) + name.value).size() + 1;
        }
        if (list.result.at_end) co_return names;
        if (list.result.names.items.empty())
            co_return absurd_reply("a list of extended attributes that never gets anywhere");
    }
    co_return Error(Layer::nfs, E2BIG);
}

} // namespace nfsrdma::nfs4
