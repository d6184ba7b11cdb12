// The operations on names, attributes and data (RFC 8881, section 18; RFC 7862; RFC 8276).
#pragma once

#include "lib/nfs4/attributes.hpp"

namespace nfsrdma::nfs4 {

struct AccessResult {
    uint32_t supported = 0, rights = 0;
    XDR_FIELDS { codec(self.supported, self.rights); }
};
struct Access : Operation<3, AccessResult> {
    XDR_FIELDS { codec(rights::all); }
};

// An offset and a count of 0 mean the whole file.
struct Commit : Operation<5, Verifier> {
    XDR_FIELDS { codec(uint64_t{0}, uint32_t{0}); }
};

struct CreateResult {
    ChangeInfo directory;
    Bitmap set;
    XDR_FIELDS { codec(self.directory, self.set); }
};
struct Create : Modifying<6, CreateResult> {
    FileType type = FileType::directory;
    xdr::String<max_link_length> target;
    Device device;
    Name name;
    SentAttributes attributes;
    XDR_FIELDS {
        codec(self.type);
        codec.when(self.type == FileType::symlink, self.target);
        codec.when(self.type == FileType::block_device || self.type == FileType::character_device,
                   self.device);
        codec(self.name, self.attributes);
    }
};

struct GetAttr : Operation<9, ReceivedAttributes> {
    Bitmap wanted = file_attributes;
    XDR_FIELDS { codec(self.wanted); }
    size_t allowed_in_reply() const { return ReceivedAttributes::bound_of(wanted); }
};

template <class Base>
struct WithoutArguments : Base {
    XDR_FIELDS {}
};
using GetFh = WithoutArguments<Operation<10, FileHandle>>;
using LookupP = WithoutArguments<Operation<16>>;
using PutRootFh = WithoutArguments<Operation<24>>;
using ReadLink = WithoutArguments<Operation<27, xdr::String<max_link_length>>>;
using RestoreFh = WithoutArguments<Operation<31>>;
using SaveFh = WithoutArguments<Operation<32>>;

template <class Base>
struct WithName : Base {
    Name name;
    XDR_FIELDS { codec(self.name); }
};
using Link = WithName<Modifying<11, ChangeInfo>>;
using Lookup = WithName<Operation<15>>;
using Remove = WithName<Modifying<28, ChangeInfo>>;
using GetXattr = WithName<Operation<72, xdr::String<max_value>>>;
using RemoveXattr = WithName<Modifying<75, ChangeInfo>>;

struct PutFh : Operation<22> {
    FileHandle handle;
    XDR_FIELDS { codec(self.handle); }
};

struct ReadResult {
    bool at_end = false;
    xdr::Placed data;
    XDR_FIELDS { codec(self.at_end, self.data); }
};
struct Read : Operation<25, ReadResult> {
    StateId stateid;
    uint64_t offset = 0;
    uint32_t count = 0;
    XDR_FIELDS { codec(self.stateid, self.offset, self.count); }
};

struct DirectoryItem {
    uint64_t cookie = 0;
    Name name;
    ReceivedAttributes attributes;
    XDR_FIELDS { codec(self.cookie, self.name, self.attributes); }
};
struct ReadDirResult {
    Verifier verifier{};
    xdr::Chain<DirectoryItem> entries;
    bool at_end = false;
    XDR_FIELDS { codec(self.verifier, self.entries, self.at_end); }

    void set_server(ReferredServer server) {
        for (DirectoryItem& item : entries.items) item.attributes.set_server(server);
    }
};
struct ReadDir : Operation<26, ReadDirResult> {
    DirectoryCursor cursor;
    uint32_t bytes = 0;
    Bitmap wanted;
    XDR_FIELDS { codec(self.cursor.cookie, self.cursor.verifier, self.bytes, self.bytes, self.wanted); }
    size_t allowed_in_reply() const { return bytes; }
};

struct Rename : Modifying<29, std::array<ChangeInfo, 2>> {
    Name from, to;
    XDR_FIELDS { codec(self.from, self.to); }
};

struct SetAttr : Modifying<34, Bitmap> {
    StateId stateid;
    SentAttributes attributes;
    XDR_FIELDS { codec(self.stateid, self.attributes); }
};

template <uint32_t code>
struct Comparing : Operation<code> {
    SentAttributes attributes;
    XDR_FIELDS { codec(self.attributes); }
};
using Verify = Comparing<37>;
using NVerify = Comparing<17>;

struct WriteResult {
    uint32_t count = 0;
    Stability stability = Stability::unstable;
    Verifier verifier{};
    XDR_FIELDS { codec(self.count, self.stability, self.verifier); }
};
struct Write : Modifying<38, WriteResult> {
    StateId stateid;
    uint64_t offset = 0;
    Stability stability = Stability::unstable;
    xdr::Placed data;
    XDR_FIELDS { codec(self.stateid, self.offset, self.stability, self.data); }
};

template <uint32_t code>
struct OnRange : Modifying<code> {
    StateId stateid;
    uint64_t offset = 0, length = 0;
    XDR_FIELDS { codec(self.stateid, self.offset, self.length); }
};
using Allocate = OnRange<59>;
using Deallocate = OnRange<62>;

struct BetweenFiles {
    StateId source, destination;
    CopyRange range;
    XDR_FIELDS { codec(self.source, self.destination, self.range.from, self.range.to, self.range.length); }
};

struct CopyResult {
    xdr::Array<StateId, 1> callback;
    uint64_t count = 0;
    Stability stability = Stability::unstable;
    Verifier verifier{};
    bool consecutive = false, synchronous = false;
    XDR_FIELDS {
        codec(self.callback, self.count, self.stability, self.verifier, self.consecutive, self.synchronous);
    }
};
// Consecutive, synchronous, and within one server.
struct Copy : Modifying<60, CopyResult> {
    BetweenFiles files;
    XDR_FIELDS { codec(self.files, true, true, uint32_t{0}); }
};

struct Clone : Modifying<71> {
    BetweenFiles files;
    XDR_FIELDS { codec(self.files); }
};

struct SeekResult {
    bool at_end = false;
    uint64_t offset = 0;
    XDR_FIELDS { codec(self.at_end, self.offset); }
};
struct Seek : Operation<69, SeekResult> {
    StateId stateid;
    uint64_t offset = 0;
    Content content = Content::data;
    XDR_FIELDS { codec(self.stateid, self.offset, self.content); }
};

struct SetXattr : Modifying<73, ChangeInfo> {
    XattrMode mode = XattrMode::either;
    Name name;
    xdr::String<max_value> value;
    XDR_FIELDS { codec(self.mode, self.name, self.value); }
};

// The names are bounded by the request, and not by their type.
struct ListXattrsResult {
    uint64_t cookie = 0;
    xdr::Array<Name, max_value> names;
    bool at_end = false;
    XDR_FIELDS { codec(self.cookie, self.names, self.at_end); }
    static void xdr_fields(const ListXattrsResult& /*self*/, xdr::Bound& /*bound*/) {}
};
struct ListXattrs : Operation<74, ListXattrsResult> {
    uint64_t cookie = 0;
    uint32_t bytes = 0;
    XDR_FIELDS { codec(self.cookie, self.bytes); }
    size_t allowed_in_reply() const { return bytes; }
};

} // namespace nfsrdma::nfs4
