// NFS version 3 on the wire (RFC 1813): its data types, then each procedure's arguments and results.
#pragma once

#include "lib/proto/backend.hpp"

namespace nfsrdma::nfs3 {

inline constexpr uint32_t program = 100003;
inline constexpr uint32_t version = 3;

using Handle = xdr::Opaque<64>;
// The protocol sets no limit. Longer names than ours are decoded, and refused later.
using Name = xdr::String<1024>;
using Path = xdr::String<max_link_length>;

struct WireTime {
    uint32_t seconds = 0;
    uint32_t nanoseconds = 0;
    XDR_FIELDS { codec(self.seconds, self.nanoseconds); }
};

struct FileAttributes {
    FileType type = FileType::regular;
    uint32_t mode = 0, links = 0, uid = 0, gid = 0;
    uint64_t size = 0, used = 0;
    Device device;
    uint64_t fsid = 0, fileid = 0;
    WireTime accessed, modified, changed;
    XDR_FIELDS {
        codec(self.type, self.mode, self.links, self.uid, self.gid, self.size, self.used, self.device,
              self.fsid, self.fileid, self.accessed, self.modified, self.changed);
        codec.require(self.type >= FileType::regular && self.type <= FileType::fifo);
    }
};
using PostOpAttributes = std::optional<FileAttributes>;

struct PreOpAttributes {
    uint64_t size = 0;
    WireTime modified, changed;
    XDR_FIELDS { codec(self.size, self.modified, self.changed); }
};

struct CacheData {
    std::optional<PreOpAttributes> before;
    PostOpAttributes after;
    XDR_FIELDS { codec(self.before, self.after); }
};

struct SetTime {
    TimeChange::To how = TimeChange::To::unchanged;
    WireTime time;
    XDR_FIELDS {
        codec(self.how);
        codec.when(self.how == TimeChange::To::given_time, self.time);
    }
};

struct SetAttributes {
    std::optional<uint32_t> mode, uid, gid;
    std::optional<uint64_t> size;
    SetTime accessed, modified;
    XDR_FIELDS { codec(self.mode, self.uid, self.gid, self.size, self.accessed, self.modified); }
};

struct Where {
    Handle directory;
    Name name;
    XDR_FIELDS { codec(self.directory, self.name); }
};

struct FileRange {
    Handle file;
    uint64_t offset = 0;
    uint32_t count = 0;
    XDR_FIELDS { codec(self.file, self.offset, self.count); }
};

struct Made {
    std::optional<Handle> handle;
    PostOpAttributes attributes;
    CacheData directory;
    XDR_FIELDS { codec(self.handle, self.attributes, self.directory); }
};

// The base of each procedure, which adds its name and the types Arguments and Success.
template <uint32_t procedure_number, class FailureBody, rpc::Retry retry_class = rpc::Retry::freely>
struct Procedure {
    static constexpr uint32_t program = nfs3::program;
    static constexpr uint32_t number = procedure_number;
    static constexpr rpc::Retry retry = retry_class;
    using Failure = FailureBody;
};

template <uint32_t number, class Failure = CacheData>
using Modifying = Procedure<number, Failure, rpc::Retry::from_same_address>;

template <class Called>
struct Reply {
    uint32_t status = 0;
    typename Called::Success success;
    typename Called::Failure failure;
    XDR_FIELDS {
        codec(self.status);
        codec.either(self.status == 0, self.success, self.failure);
    }
};

struct GetAttr : Procedure<1, xdr::Void> {
    static constexpr std::string_view name = "GETATTR";
    using Arguments = Handle;
    using Success = FileAttributes;
};

struct SetAttr : Modifying<2> {
    static constexpr std::string_view name = "SETATTR";
    struct Arguments {
        Handle file;
        SetAttributes attributes;
        std::optional<WireTime> guard;
        XDR_FIELDS { codec(self.file, self.attributes, self.guard); }
    };
    using Success = CacheData;
};

struct Lookup : Procedure<3, PostOpAttributes> {
    static constexpr std::string_view name = "LOOKUP";
    using Arguments = Where;
    struct Success {
        Handle handle;
        PostOpAttributes attributes, directory;
        XDR_FIELDS { codec(self.handle, self.attributes, self.directory); }
    };
};

struct Access : Procedure<4, PostOpAttributes> {
    static constexpr std::string_view name = "ACCESS";
    struct Arguments {
        Handle file;
        uint32_t rights = 0;
        XDR_FIELDS { codec(self.file, self.rights); }
    };
    struct Success {
        PostOpAttributes attributes;
        uint32_t rights = 0;
        XDR_FIELDS { codec(self.attributes, self.rights); }
    };
};

struct ReadLink : Procedure<5, PostOpAttributes> {
    static constexpr std::string_view name = "READLINK";
    using Arguments = Handle;
    struct Success {
        PostOpAttributes attributes;
        Path target;
        XDR_FIELDS { codec(self.attributes, self.target); }
    };
};

struct Read : Procedure<6, PostOpAttributes> {
    static constexpr std::string_view name = "READ";
    using Arguments = FileRange;
    struct Success {
        PostOpAttributes attributes;
        uint32_t count = 0;
        bool at_end = false;
        xdr::Placed data;
        XDR_FIELDS {
            codec(self.attributes, self.count, self.at_end, self.data);
            codec.require(self.count == self.data.length);
        }
    };
};

struct Write : Procedure<7, CacheData, rpc::Retry::preferably_from_same_address> {
    static constexpr std::string_view name = "WRITE";
    struct Arguments {
        FileRange range;
        Stability stability = Stability::unstable;
        xdr::Placed data;
        XDR_FIELDS { codec(self.range, self.stability, self.data); }
    };
    struct Success {
        CacheData file;
        uint32_t count = 0;
        Stability stability = Stability::unstable;
        Verifier verifier{};
        XDR_FIELDS { codec(self.file, self.count, self.stability, self.verifier); }
    };
};

struct Create : Modifying<8> {
    static constexpr std::string_view name = "CREATE";
    enum class How : uint32_t { unchecked = 0, guarded = 1, exclusive = 2 };
    struct Arguments {
        Where where;
        How how = How::guarded;
        SetAttributes attributes;
        Verifier verifier{};
        XDR_FIELDS {
            codec(self.where, self.how);
            codec.either(self.how == How::exclusive, self.verifier, self.attributes);
        }
    };
    using Success = Made;
};

struct MakeDirectory : Modifying<9> {
    static constexpr std::string_view name = "MKDIR";
    struct Arguments {
        Where where;
        SetAttributes attributes;
        XDR_FIELDS { codec(self.where, self.attributes); }
    };
    using Success = Made;
};

struct Symlink : Modifying<10> {
    static constexpr std::string_view name = "SYMLINK";
    struct Arguments {
        Where where;
        SetAttributes attributes;
        Path target;
        XDR_FIELDS { codec(self.where, self.attributes, self.target); }
    };
    using Success = Made;
};

struct MakeNode : Modifying<11> {
    static constexpr std::string_view name = "MKNOD";
    struct Arguments {
        Where where;
        FileType type = FileType::fifo;
        SetAttributes attributes;
        Device device;
        XDR_FIELDS {
            codec(self.where, self.type, self.attributes);
            codec.when(self.type == FileType::block_device || self.type == FileType::character_device,
                       self.device);
        }
    };
    using Success = Made;
};

struct Remove : Modifying<12> {
    static constexpr std::string_view name = "REMOVE";
    using Arguments = Where;
    using Success = CacheData;
};

struct RemoveDirectory : Modifying<13> {
    static constexpr std::string_view name = "RMDIR";
    using Arguments = Where;
    using Success = CacheData;
};

struct Rename : Modifying<14, std::array<CacheData, 2>> {
    static constexpr std::string_view name = "RENAME";
    using Arguments = std::array<Where, 2>;
    using Success = Failure;
};

struct Linked {
    PostOpAttributes attributes;
    CacheData directory;
    XDR_FIELDS { codec(self.attributes, self.directory); }
};

struct Link : Modifying<15, Linked> {
    static constexpr std::string_view name = "LINK";
    struct Arguments {
        Handle file;
        Where where;
        XDR_FIELDS { codec(self.file, self.where); }
    };
    using Success = Linked;
};

template <bool plus>
struct ReadDir : Procedure<plus ? 17 : 16, PostOpAttributes> {
    static constexpr std::string_view name = plus ? "READDIRPLUS" : "READDIR";
    struct Arguments {
        Handle directory;
        uint64_t cookie = 0;
        Verifier verifier{};
        uint32_t name_bytes = 0;
        uint32_t reply_bytes = 0;
        XDR_FIELDS {
            codec(self.directory, self.cookie, self.verifier);
            if constexpr (plus) codec(self.name_bytes);
            codec(self.reply_bytes);
        }
    };
    struct Item {
        uint64_t fileid = 0;
        Name name;
        uint64_t cookie = 0;
        PostOpAttributes attributes;
        std::optional<Handle> handle;
        XDR_FIELDS {
            codec(self.fileid, self.name, self.cookie);
            if constexpr (plus) codec(self.attributes, self.handle);
        }
    };
    struct Success {
        PostOpAttributes attributes;
        Verifier verifier{};
        xdr::Chain<Item> entries;
        bool at_end = false;
        XDR_FIELDS { codec(self.attributes, self.verifier, self.entries, self.at_end); }
    };
};

struct FsStat : Procedure<18, PostOpAttributes> {
    static constexpr std::string_view name = "FSSTAT";
    using Arguments = Handle;
    struct Success {
        PostOpAttributes attributes;
        SpaceUsage usage;
        uint32_t invariant_seconds = 0;
        XDR_FIELDS {
            codec(self.attributes, self.usage.total_bytes, self.usage.free_bytes, self.usage.available_bytes,
                  self.usage.total_files, self.usage.free_files, self.usage.available_files,
                  self.invariant_seconds);
        }
    };
};

struct FsInfo : Procedure<19, PostOpAttributes> {
    static constexpr std::string_view name = "FSINFO";
    using Arguments = Handle;
    struct Success {
        PostOpAttributes attributes;
        uint32_t max_read = 0, preferred_read = 0, read_multiple = 0;
        uint32_t max_write = 0, preferred_write = 0, write_multiple = 0;
        uint32_t preferred_listing = 0;
        uint64_t max_file_size = 0;
        WireTime granularity;
        uint32_t properties = 0;
        XDR_FIELDS {
            codec(self.attributes, self.max_read, self.preferred_read, self.read_multiple, self.max_write,
                  self.preferred_write, self.write_multiple, self.preferred_listing, self.max_file_size,
                  self.granularity, self.properties);
        }
    };
};

struct PathConf : Procedure<20, PostOpAttributes> {
    static constexpr std::string_view name = "PATHCONF";
    using Arguments = Handle;
    struct Success {
        PostOpAttributes attributes;
        uint32_t max_links = 0, max_name = 0;
        bool no_truncation = false, chown_restricted = false, case_insensitive = false,
             case_preserving = false;
        XDR_FIELDS {
            codec(self.attributes, self.max_links, self.max_name, self.no_truncation, self.chown_restricted,
                  self.case_insensitive, self.case_preserving);
        }
    };
};

struct Commit : Procedure<21, CacheData> {
    static constexpr std::string_view name = "COMMIT";
    using Arguments = FileRange;
    struct Success {
        CacheData file;
        Verifier verifier{};
        XDR_FIELDS { codec(self.file, self.verifier); }
    };
};

} // namespace nfsrdma::nfs3
