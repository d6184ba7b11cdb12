// NFSv3's procedures on the disk, behind a duplicate request cache.
#include <linux/posix_acl.h>
#include <sys/stat.h>

#include "lib/nfs3/acl_wire.hpp"
#include "tests/simulation/cluster/server/servers.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

template <class... Fields>
Blob success(const Fields&... fields) {
    return xdr::to_bytes(Code::ok, fields...);
}

// No procedure's failure has more than four optional parts.
Blob failure(Code code) {
    return xdr::to_bytes(code, false, false, false, false);
}

template <class... Fields>
Blob outcome(Code code, const Fields&... fields) {
    return code == Code::ok ? success(fields...) : failure(code);
}

nfs3::WireTime on_wire(const Time& time) {
    return {static_cast<uint32_t>(time.seconds), time.nanoseconds};
}

nfs3::Handle handle_of(const DiskFile& file) {
    return Storage::handle_of<nfs3::Handle>(file.number);
}

nfs3::PostOpAttributes attributes_of(const DiskFile& file) {
    const Attributes& of = file.attributes;
    return nfs3::FileAttributes{.type = of.type,
                                .mode = of.permissions,
                                .links = of.links,
                                .uid = of.uid,
                                .gid = of.gid,
                                .size = of.size,
                                .fsid = of.fsid,
                                .fileid = of.fileid,
                                .accessed = on_wire(of.accessed),
                                .modified = on_wire(of.modified),
                                .changed = on_wire(of.changed)};
}

// Made before a change, and asked after it.
class Change {
public:
    explicit Change(const DiskFile& file)
        : file_(file),
          before_{file.attributes.size, on_wire(file.attributes.modified), on_wire(file.attributes.changed)} {
    }
    nfs3::CacheData data() const { return {before_, attributes_of(file_)}; }

private:
    const DiskFile& file_;
    nfs3::PreOpAttributes before_;
};

class Nfs3Server final : public Server {
public:
    Nfs3Server(World& world, Disk& disk, bool shows_acls)
        : world_(world), disk_(disk), shows_acls_(shows_acls) {}

    Blob run(const Arrival& call, xdr::Decoder& in) override {
        const std::pair key(call.origin.client, call.xid);
        if (const auto cached = cache_.find(key); cached != cache_.end()) {
            world_.note("server: repeated calls answered from a cache", call.origin.client);
            return cached->second;
        }
        world_.note("server: NFSv3 calls", call.origin.client, call.procedure);
        Blob results = execute(call.origin, call.procedure, in);
        if (call.procedure == nfs3::SetAttr::number ||
            (call.procedure >= nfs3::Write::number && call.procedure <= nfs3::Link::number))
            cache_[key] = results;
        return results;
    }

    std::optional<Blob> get_acl(xdr::Decoder& in) override {
        if (!shows_acls_) return std::nullopt;
        const DiskFile* file = read_handle(in);
        if (file == nullptr) return failure(Code::stale);
        world_.note("server: ACLs shown");
        const uint32_t mode = file->attributes.permissions;
        std::vector<nfs3::WireAclEntry> entries{{ACL_USER_OBJ, 0, mode >> 6 & 7},
                                                {ACL_GROUP_OBJ, 0, mode >> 3 & 7},
                                                {ACL_MASK, 0, mode >> 3 & 7},
                                                {ACL_OTHER, 0, mode & 7}};
        if (file->shut_out) entries.insert(entries.begin() + 1, {ACL_USER, *file->shut_out, 0});
        const nfs3::WireAcl acl{static_cast<uint32_t>(entries.size()), {entries}};
        return success(attributes_of(*file), nfs3::WireAcls{in.read<uint32_t>(), acl, {}});
    }

    void restart() override { cache_.clear(); }

private:
    DiskFile* read_handle(xdr::Decoder& in) { return disk_.find(in.opaque(64)); }
    static std::string read_name(xdr::Decoder& in) { return in.read<nfs3::Name>().value; }

    // Every procedure's arguments start with a handle.
    Blob execute(const Origin& origin, uint32_t procedure, xdr::Decoder& in) {
        DiskFile* file = read_handle(in);
        if (file == nullptr) return failure(Code::stale);
        const nfs3::PostOpAttributes attributes = attributes_of(*file);
        const Change change(*file);
        switch (procedure) {
        case nfs3::GetAttr::number: return success(*attributes);
        case nfs3::SetAttr::number: {
            const auto wanted = in.read<nfs3::SetAttributes>();
            const Code code = disk_.set_attributes(origin, *file, wanted.mode, wanted.size);
            return outcome(code, change.data());
        }
        case nfs3::Lookup::number: {
            DiskFile* found = nullptr;
            const Code code = disk_.look_up(origin, *file, read_name(in), found);
            if (code != Code::ok) return xdr::to_bytes(code, attributes);
            return success(handle_of(*found), attributes_of(*found), attributes);
        }
        case nfs3::Access::number: return success(attributes, Disk::rights_of(*file, origin.user));
        case nfs3::Read::number: return read(origin, *file, in);
        case nfs3::Write::number: return write(origin, *file, in);
        case nfs3::Create::number: return make(origin, *file, S_IFREG, in);
        case nfs3::MakeDirectory::number: return make(origin, *file, S_IFDIR, in);
        case nfs3::Remove::number:
        case nfs3::RemoveDirectory::number: {
            const Code code = disk_.remove(origin, *file, read_name(in));
            return outcome(code, change.data());
        }
        case nfs3::Rename::number: return rename(origin, *file, in);
        case nfs3::Link::number: return link(origin, *file, in);
        case nfs3::ReadDir<false>::number: return list<false>(origin, *file, in);
        case nfs3::ReadDir<true>::number: return list<true>(origin, *file, in);
        case nfs3::FsInfo::number:
            return success(nfs3::FsInfo::Success{
                .attributes = attributes, .max_read = Disk::max_transfer, .max_write = Disk::max_transfer});
        case nfs3::PathConf::number: return success(nfs3::PathConf::Success{attributes, 1, max_name_length});
        case nfs3::Commit::number: {
            const Code code = disk_.commit(origin, *file);
            return outcome(code, change.data(), disk_.verifier());
        }
        default: require(false, "the server lacks procedure ", std::to_string(procedure)); return {};
        }
    }

    Blob read(const Origin& origin, const DiskFile& file, xdr::Decoder& in) {
        if (const Code code = Disk::check_io(file, origin.user, rights::read); code != Code::ok)
            return failure(code);
        const auto offset = in.read<uint64_t>();
        Blob data;
        const bool at_end = disk_.read(file, offset, in.read<uint32_t>(), data);
        const auto count = static_cast<uint32_t>(data.size());
        Blob results = success(attributes_of(file), count, at_end, count);
        data.resize(xdr::padded(count));
        results.insert(results.end(), data.begin(), data.end());
        return results;
    }

    Blob write(const Origin& origin, DiskFile& file, xdr::Decoder& in) {
        const auto offset = in.read<uint64_t>();
        const auto count = in.read<uint32_t>();
        const auto stability = in.read<Stability>();
        io::ConstBytes data = in.opaque(count);
        const Change change(file);
        Code code = Disk::check_io(file, origin.user, rights::modify);
        if (code == Code::ok)
            code = disk_.write(origin, file, offset, data, stability != Stability::unstable);
        return outcome(code, change.data(), static_cast<uint32_t>(data.size()), stability, disk_.verifier());
    }

    Blob make(const Origin& origin, DiskFile& directory, uint32_t type, xdr::Decoder& in) {
        using How = nfs3::Create::How;
        const std::string name = read_name(in);
        const How how = type == S_IFREG ? in.read<How>() : How::guarded;
        require(how != How::unchecked, "the server lacks unchecked creates");
        std::optional<Verifier> verifier;
        nfs3::SetAttributes wanted;
        how == How::exclusive ? in(verifier.emplace()) : in(wanted);
        const Change change(directory);
        DiskFile* made = nullptr;
        const Code code = disk_.make(origin, directory, name, type | wanted.mode.value_or(0), verifier, made);
        if (code != Code::ok) return failure(code);
        made->attributes.accessed = {wanted.accessed.time.seconds, wanted.accessed.time.nanoseconds};
        return success(nfs3::Made{handle_of(*made), attributes_of(*made), change.data()});
    }

    Blob rename(const Origin& origin, DiskFile& from, xdr::Decoder& in) {
        const std::string from_name = read_name(in);
        DiskFile* to = read_handle(in);
        if (to == nullptr) return failure(Code::stale);
        const Change from_change(from), to_change(*to);
        const Code code = disk_.rename(origin, from, from_name, *to, read_name(in));
        return outcome(code, from_change.data(), to_change.data());
    }

    Blob link(const Origin& origin, DiskFile& file, xdr::Decoder& in) {
        DiskFile* directory = read_handle(in);
        if (directory == nullptr) return failure(Code::stale);
        const Change change(*directory);
        const Code code = disk_.link(origin, file, *directory, read_name(in));
        return outcome(code, attributes_of(file), change.data());
    }

    // Directories are small enough for one page.
    template <bool plus>
    Blob list(const Origin& origin, const DiskFile& directory, xdr::Decoder& in) {
        if ((Disk::rights_of(directory, origin.user) & rights::read) == 0) return failure(Code::no_access);
        const auto after = in.read<uint64_t>();
        typename nfs3::ReadDir<plus>::Success page{.attributes = attributes_of(directory), .at_end = true};
        uint64_t cookie = 0;
        for (const auto& [name, number] : directory.entries) {
            const DiskFile& file = *disk_.find(number);
            if (++cookie > after)
                page.entries.items.push_back({number, {name}, cookie, attributes_of(file), handle_of(file)});
        }
        return success(page);
    }

    World& world_;
    Disk& disk_;
    const bool shows_acls_;
    std::map<std::pair<size_t, uint32_t>, Blob> cache_; // by client and XID
};

} // namespace

std::unique_ptr<Server> make_nfs3_server(World& world, Disk& disk, bool shows_acls) {
    return std::make_unique<Nfs3Server>(world, disk, shows_acls);
}

} // namespace nfsrdma::simulation::cluster
