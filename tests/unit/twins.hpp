// Draws random NFSv3 messages twice over: as our wire types, and as rpcgen's.
//
// Fields are paired by name and never by position, so the two encodings agree only if the layouts do.
#pragma once

#include <rapidcheck.h>

#include "lib/nfs3/wire.hpp"
#include "nfs3_reference.h"
#include "tests/unit/support.hpp"

namespace nfsrdma::test {

// Only for use inside a property. It owns all the memory that the twins point at.
class Twins {
public:
    template <class Ours, class Theirs, class... Rest>
    void operator()(Ours& ours, Theirs& theirs, Rest&... rest) {
        draw(ours, theirs);
        if constexpr (sizeof...(rest) > 0) (*this)(rest...);
    }

    // At RapidCheck's nominal size, so that even the first cases use every bit and every arm.
    static uint32_t below(size_t limit) {
        return static_cast<uint32_t>(*rc::gen::resize(100, rc::gen::inRange<size_t>(0, limit)));
    }
    static uint32_t word() { return below(size_t{1} << 32); }

private:
    template <class T>
    T& keep(T value = {}) {
        auto kept = std::make_shared<T>(std::move(value));
        kept_.push_back(kept);
        return *kept;
    }

    Blob& some_bytes(size_t most) { return keep(pattern(below(most + 1), word())); }
    static char* chars(Blob& bytes) { return reinterpret_cast<char*>(bytes.data()); }

    template <class Ours, class Theirs>
    static void choose(Ours& ours, Theirs& theirs, std::vector<std::pair<Ours, Theirs>> choices) {
        std::tie(ours, theirs) = choices[below(choices.size())];
    }

    static void draw(uint32_t& ours, u32& theirs) { ours = theirs = word(); }
    static void draw(uint64_t& ours, u64& theirs) {
        const uint64_t high = word();
        ours = theirs = high << 32 | word();
    }
    static void draw(bool& ours, bool_t& theirs) {
        ours = below(2) == 1;
        theirs = ours ? TRUE : FALSE;
    }
    static void draw(Verifier& ours, verf3& theirs) {
        std::ranges::copy(pattern(ours.size(), word()), ours.begin());
        std::memcpy(theirs, ours.data(), ours.size());
    }
    static void draw(FileType& ours, ftype3& theirs) {
        using enum FileType;
        choose(ours, theirs,
               {{regular, NF3REG},
                {directory, NF3DIR},
                {block_device, NF3BLK},
                {character_device, NF3CHR},
                {symlink, NF3LNK},
                {socket, NF3SOCK},
                {fifo, NF3FIFO}});
    }
    static void draw(Stability& ours, stable_how& theirs) {
        using enum Stability;
        choose(ours, theirs, {{unstable, UNSTABLE}, {data_sync, DATA_SYNC}, {file_sync, FILE_SYNC}});
    }

    template <size_t limit>
    void draw(xdr::String<limit>& ours, text3& theirs) {
        // Mostly short, since every prefix of a reply is decoded too.
        for (const std::byte byte : some_bytes(below(16) == 0 ? limit : 9))
            ours.value += byte == std::byte{0} ? '0' : static_cast<char>(byte);
        theirs = keep(ours.value).data();
    }
    void draw(nfs3::Handle& ours, nfs_fh3& theirs) {
        Blob& bytes = some_bytes(64);
        ours.assign(bytes);
        theirs.data = {static_cast<u_int>(bytes.size()), chars(bytes)};
    }
    void draw(xdr::Placed& ours, data3& theirs) {
        Blob& bytes = some_bytes(40);
        ours = {slice_of(bytes), static_cast<uint32_t>(bytes.size())};
        theirs = {ours.length, chars(bytes)};
    }
    template <class Ours, class Theirs>
    void draw(std::optional<Ours>& ours, Theirs*& theirs) {
        if (below(2) == 0) return;
        theirs = &keep<Theirs>();
        draw(ours.emplace(), *theirs);
    }
    template <class Ours, class Theirs>
    void draw(xdr::Chain<Ours>& ours, Theirs*& theirs) {
        Theirs** link = &theirs;
        for (uint32_t left = below(4); left > 0; --left) {
            *link = &keep<Theirs>();
            draw(ours.items.emplace_back(), **link);
            link = &(*link)->nextentry;
        }
    }

    // Below, `a` is ours and `b` is theirs.
    void draw(nfs3::WireTime& a, nfstime3& b) { (*this)(a.seconds, b.seconds, a.nanoseconds, b.nseconds); }
    void draw(Device& a, specdata3& b) { (*this)(a.major_number, b.specdata1, a.minor_number, b.specdata2); }
    void draw(nfs3::FileAttributes& a, fattr3& b) {
        (*this)(a.type, b.type, a.mode, b.mode, a.links, b.nlink, a.uid, b.uid, a.gid, b.gid);
        (*this)(a.size, b.size, a.used, b.used, a.device, b.rdev, a.fsid, b.fsid, a.fileid, b.fileid);
        (*this)(a.accessed, b.atime, a.modified, b.mtime, a.changed, b.ctime);
    }
    void draw(nfs3::PreOpAttributes& a, wcc_attr& b) {
        (*this)(a.size, b.size, a.modified, b.mtime, a.changed, b.ctime);
    }
    void draw(nfs3::CacheData& a, wcc_data& b) { (*this)(a.before, b.before, a.after, b.after); }
    void draw(nfs3::SetTime& a, set_time& b) {
        using enum TimeChange::To;
        choose(
            a.how, b.set_it,
            {{unchanged, DONT_CHANGE}, {server_time, SET_TO_SERVER_TIME}, {given_time, SET_TO_CLIENT_TIME}});
        draw(a.time, b.set_time_u.time);
    }
    void draw(nfs3::SetAttributes& a, sattr3& b) {
        (*this)(a.mode, b.mode, a.uid, b.uid, a.gid, b.gid, a.size, b.size);
        (*this)(a.accessed, b.atime, a.modified, b.mtime);
    }
    void draw(nfs3::Where& a, diropargs3& b) { (*this)(a.directory, b.dir, a.name, b.name); }

    void draw(nfs3::SetAttr::Arguments& a, SETATTR3args& b) {
        (*this)(a.file, b.object, a.attributes, b.new_attributes, a.guard, b.guard);
    }
    void draw(nfs3::Access::Arguments& a, ACCESS3args& b) { (*this)(a.file, b.object, a.rights, b.access); }
    void draw(nfs3::FileRange& a, READ3args& b) {
        (*this)(a.file, b.file, a.offset, b.offset, a.count, b.count);
    }
    void draw(nfs3::Write::Arguments& a, WRITE3args& b) {
        (*this)(a.range.file, b.file, a.range.offset, b.offset, a.range.count, b.count);
        (*this)(a.stability, b.stable, a.data, b.data);
    }
    void draw(nfs3::Create::Arguments& a, CREATE3args& b) {
        using enum nfs3::Create::How;
        draw(a.where, b.where);
        choose(a.how, b.how.mode, {{unchecked, UNCHECKED}, {guarded, GUARDED}, {exclusive, EXCLUSIVE}});
        auto& arm = b.how.createhow3_u;
        b.how.mode == EXCLUSIVE ? draw(a.verifier, arm.verf) : draw(a.attributes, arm.obj_attributes);
    }
    void draw(nfs3::MakeDirectory::Arguments& a, MKDIR3args& b) {
        (*this)(a.where, b.where, a.attributes, b.attributes);
    }
    void draw(nfs3::Symlink::Arguments& a, SYMLINK3args& b) {
        (*this)(a.where, b.where, a.attributes, b.symlink_attributes, a.target, b.symlink_data);
    }
    void draw(nfs3::MakeNode::Arguments& a, MKNOD3args& b) {
        using enum FileType;
        draw(a.where, b.where);
        choose(a.type, b.what.type,
               {{block_device, NF3BLK}, {character_device, NF3CHR}, {socket, NF3SOCK}, {fifo, NF3FIFO}});
        auto& arm = b.what.mknoddata3_u;
        if (b.what.type == NF3BLK || b.what.type == NF3CHR) {
            (*this)(a.attributes, arm.device.dev_attributes, a.device, arm.device.spec);
        } else {
            draw(a.attributes, arm.pipe_attributes);
        }
    }
    void draw(nfs3::Rename::Arguments& a, RENAME3args& b) { (*this)(a[0], b.from, a[1], b.to); }
    void draw(nfs3::Link::Arguments& a, LINK3args& b) { (*this)(a.file, b.file, a.where, b.link); }
    void draw(nfs3::ReadDir<false>::Arguments& a, READDIR3args& b) {
        (*this)(a.directory, b.dir, a.cookie, b.cookie, a.verifier, b.cookieverf, a.reply_bytes, b.count);
    }
    void draw(nfs3::ReadDir<true>::Arguments& a, READDIRPLUS3args& b) {
        (*this)(a.directory, b.dir, a.cookie, b.cookie, a.verifier, b.cookieverf);
        (*this)(a.name_bytes, b.dircount, a.reply_bytes, b.maxcount);
    }

    void draw(nfs3::Lookup::Success& a, LOOKUP3resok& b) {
        (*this)(a.handle, b.object, a.attributes, b.obj_attributes, a.directory, b.dir_attributes);
    }
    void draw(nfs3::Access::Success& a, ACCESS3resok& b) {
        (*this)(a.attributes, b.obj_attributes, a.rights, b.access);
    }
    void draw(nfs3::ReadLink::Success& a, READLINK3resok& b) {
        (*this)(a.attributes, b.symlink_attributes, a.target, b.data);
    }
    void draw(nfs3::Read::Success& a, READ3resok& b) {
        (*this)(a.attributes, b.file_attributes, a.at_end, b.eof, a.data, b.data);
        a.count = b.count = a.data.length;
    }
    void draw(nfs3::Write::Success& a, WRITE3resok& b) {
        (*this)(a.file, b.file_wcc, a.count, b.count, a.stability, b.committed, a.verifier, b.verf);
    }
    void draw(nfs3::Made& a, CREATE3resok& b) {
        (*this)(a.handle, b.obj, a.attributes, b.obj_attributes, a.directory, b.dir_wcc);
    }
    void draw(nfs3::Rename::Success& a, RENAME3resok& b) { (*this)(a[0], b.fromdir_wcc, a[1], b.todir_wcc); }
    void draw(nfs3::Linked& a, LINK3resok& b) {
        (*this)(a.attributes, b.file_attributes, a.directory, b.linkdir_wcc);
    }
    void draw(nfs3::ReadDir<false>::Item& a, entry3& b) {
        (*this)(a.fileid, b.fileid, a.name, b.name, a.cookie, b.cookie);
    }
    void draw(nfs3::ReadDir<true>::Item& a, entryplus3& b) {
        (*this)(a.fileid, b.fileid, a.name, b.name, a.cookie, b.cookie);
        (*this)(a.attributes, b.name_attributes, a.handle, b.name_handle);
    }
    template <class Ours, class Theirs>
        requires requires(Theirs listing) { listing.entries; }
    void draw(Ours& a, Theirs& b) {
        (*this)(a.attributes, b.dir_attributes, a.verifier, b.cookieverf, a.entries, b.entries, a.at_end,
                b.eof);
    }
    void draw(nfs3::FsStat::Success& a, FSSTAT3resok& b) {
        SpaceUsage& usage = a.usage;
        (*this)(a.attributes, b.obj_attributes, a.invariant_seconds, b.invarsec);
        (*this)(usage.total_bytes, b.tbytes, usage.free_bytes, b.fbytes, usage.available_bytes, b.abytes);
        (*this)(usage.total_files, b.tfiles, usage.free_files, b.ffiles, usage.available_files, b.afiles);
    }
    void draw(nfs3::FsInfo::Success& a, FSINFO3resok& b) {
        (*this)(a.attributes, b.obj_attributes, a.preferred_listing, b.dtpref, a.max_file_size,
                b.maxfilesize);
        (*this)(a.max_read, b.rtmax, a.preferred_read, b.rtpref, a.read_multiple, b.rtmult);
        (*this)(a.max_write, b.wtmax, a.preferred_write, b.wtpref, a.write_multiple, b.wtmult);
        (*this)(a.granularity, b.time_delta, a.properties, b.properties);
    }
    void draw(nfs3::PathConf::Success& a, PATHCONF3resok& b) {
        (*this)(a.attributes, b.obj_attributes, a.max_links, b.linkmax, a.max_name, b.name_max);
        (*this)(a.no_truncation, b.no_trunc, a.chown_restricted, b.chown_restricted);
        (*this)(a.case_insensitive, b.case_insensitive, a.case_preserving, b.case_preserving);
    }
    void draw(nfs3::Commit::Success& a, COMMIT3resok& b) { (*this)(a.file, b.file_wcc, a.verifier, b.verf); }

    std::vector<std::shared_ptr<void>> kept_;
};

} // namespace nfsrdma::test
