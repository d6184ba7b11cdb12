// Looking up, making, moving, removing and listing names.
#include "lib/nfs4/operations.hpp"

namespace nfsrdma::nfs4 {
namespace {

// With this asked for, an entry that cannot be read does not fail the whole listing.
constexpr Bitmap brief_entry{Attribute::read_error, Attribute::fileid, Attribute::mounted_on_fileid};
constexpr Bitmap detailed_entry = brief_entry | file_attributes | Bitmap{Attribute::handle};
} // namespace

Operations::Lookups::Lookups(Compound& compound, std::span<const std::string> names,
                             const ChannelAttrs& channel, Step* before_last) {
    constexpr size_t others = 5;
    const size_t room = std::min<size_t>(channel.max_operations, Compound::max_steps + 1) - others;
    names = names.first(std::min(names.size(), room));
    for (const std::string& name : names) {
        if (before_last != nullptr && &name == &names.back()) compound.add(*before_last);
        compound.add(steps_.emplace_back(Name{name}));
    }
}

size_t Operations::Lookups::succeeded() const {
    return static_cast<size_t>(std::ranges::count_if(steps_, &Step::succeeded));
}

io::Task<Entry> Operations::lookup_parent(Caller caller, const FileHandle& directory) {
    Op<PutFh> put(directory);
    Op<LookupP> climb;
    Op<GetFh> handle;
    Op<GetAttr> attributes;
    Compound compound("LOOKUPP", caller, put, climb, handle, attributes);
    CO_TRY(co_await session_.run(compound));
    CO_ASSIGN(const Attributes complete, co_await idmap_.complete(attributes.result));
    co_return Entry{handle.result, complete};
}

io::Task<Walked> Operations::walk(Caller caller, const FileHandle& directory,
                                  std::span<const std::string> names) {
    for (;;) {
        Op<PutFh> put(directory);
        Op<GetFh> parent;
        Op<GetFh> handle;
        Op<GetAttr> attributes;
        Compound compound("LOOKUP", caller, put);
        Lookups lookups(compound, names, session_.channel(), session_.has_slots() ? nullptr : &parent);
        compound.add(handle);
        compound.add(attributes);
        const Result<void> outcome = co_await session_.run(compound);
        // A link on the way: stop at it, and let the caller follow it.
        if (status_of(outcome) == Status::symlink && lookups.succeeded() > 0 &&
            lookups.succeeded() < lookups.count()) {
            names = names.first(lookups.succeeded());
            continue;
        }
        // A referral fails the operation after its LOOKUP, or with some servers that itself, as an export
        // with other flavours does. Either is reported only of the first name.
        if (!outcome && is_junction(outcome.error()) && lookups.count() > 1) {
            names = names.first(std::max<size_t>(lookups.succeeded(), 2) - 1);
            continue;
        }
        CO_TRY(outcome);
        CO_ASSIGN(const Attributes complete, co_await idmap_.complete(attributes.result));
        Walked walked{{handle.result, complete}, lookups.count()};
        if (parent.succeeded()) walked.directory = parent.result;
        co_return walked;
    }
}

// Only the server knows whether a new file inherits an ACL. If it cannot be told of the umask, that applies
// in any case (RFC 8275, section 1).
NewMode Operations::as_understood(NewMode mode) const {
    const bool can_tell = session_.minor_version() >= 2 && supported_.has(Attribute::mode_umask);
    return can_tell ? mode : NewMode(mode.masked());
}

// Without a session, Linux keeps only replies of up to 256 bytes for a repeat of the call.
void Operations::add_if_cacheable(Compound& compound, Op<GetAttr>& attributes) const {
    if (session_.has_slots()) compound.add(attributes);
}

io::Task<Entry> Operations::make_node(Caller caller, const FileHandle& directory, const std::string& name,
                                      const NewNode& node) {
    if (node.link_target.size() >= max_link_length) co_return Error(Layer::usage, ENAMETOOLONG);
    Op<PutFh> put(directory);
    Op<Create> create(node.type, xdr::String<max_link_length>{node.link_target}, node.device, Name{name},
                      SentAttributes::of_new_file(as_understood(node.mode)));
    Op<GetFh> handle;
    Op<GetAttr> attributes;
    Compound compound("CREATE", caller, put, create, handle);
    add_if_cacheable(compound, attributes);
    CO_TRY(co_await session_.run(compound));
    state_.follow_entries(directory, create.result.directory);
    if (!handle.succeeded()) co_return co_await lookup(caller, directory, name);
    CO_ASSIGN(const Attributes complete, co_await attributes_or_ask(caller, handle.result, attributes));
    co_return Entry{handle.result, complete};
}

// A delegation of a removed file would keep its space in use, and could no longer be given back.
io::Task<void> Operations::prepare_removal(Caller caller, const FileHandle& directory,
                                           const std::string& name, Victim victim) {
    if (!state_.has_delegations() || (victim.is_known && victim.inode == nullptr)) co_return {};
    if (victim.is_known) co_return co_await state_.return_delegation_of(victim.inode->handle);
    const Result<Entry> doomed = co_await lookup(caller, directory, name);
    if (doomed) co_return co_await state_.return_delegation_of(doomed->handle);
    co_return {};
}

// REMOVE takes either kind, so the same COMPOUND checks the type first, unless it is known. At worst an empty
// directory has just taken the file's place, as in Linux's nfs4_proc_remove().
io::Task<void> Operations::remove(Caller caller, const FileHandle& directory, const std::string& name,
                                  bool is_directory, Victim victim) {
    if (!is_directory) CO_TRY(co_await prepare_removal(caller, directory, name, victim));
    SentAttributes directory_type;
    directory_type.add(Attribute::type, FileType::directory);
    Op<PutFh> put(directory);
    Op<Lookup> find(Name{name});
    Op<Verify> must_be_directory(directory_type);
    Op<NVerify> must_not_be_directory(directory_type);
    Step& check = is_directory ? static_cast<Step&>(must_be_directory) : must_not_be_directory;
    Op<PutFh> put_again(directory);
    Op<Remove> removal(Name{name});
    Compound compound("REMOVE", caller, put);
    if (!victim.is_known) {
        compound.add(find);
        compound.add(check);
        compound.add(put_again);
    }
    compound.add(removal);
    const Result<void> outcome = co_await session_.run(compound);
    if (outcome) state_.follow_entries(directory, removal.result);
    if (outcome || outcome.error().layer() != Layer::nfs) co_return outcome;
    if (check.status == Status::same || check.status == Status::not_same)
        co_return Error(Layer::nfs, is_directory ? ENOTDIR : EISDIR);
    if (is_directory && outcome.error().code() == EEXIST) co_return outcome.error().with_code(ENOTEMPTY);
    co_return outcome;
}

io::Task<void> Operations::rename(Caller caller, const FileHandle& from_directory,
                                  const std::string& from_name, const FileHandle& to_directory,
                                  const std::string& to_name, Victim victim) {
    CO_TRY(co_await prepare_removal(caller, to_directory, to_name, victim));
    Op<PutFh> put_from(from_directory);
    Op<SaveFh> save;
    Op<PutFh> put_to(to_directory);
    Op<Rename> move(Name{from_name}, Name{to_name});
    Compound compound("RENAME", caller, put_from, save, put_to, move);
    const Result<void> outcome = co_await session_.run(compound);
    state_.note_names_changed();
    if (outcome) state_.follow_entries(from_directory, move.result[0]);
    if (outcome && to_directory != from_directory) state_.follow_entries(to_directory, move.result[1]);
    co_return outcome;
}

io::Task<Attributes> Operations::link(Caller caller, const FileHandle& handle, const FileHandle& directory,
                                      const std::string& name) {
    Op<PutFh> put_file(handle);
    Op<SaveFh> save;
    Op<PutFh> put_directory(directory);
    Op<Link> add(Name{name});
    Op<RestoreFh> restore;
    Op<GetAttr> attributes;
    Compound compound("LINK", caller, put_file, save, put_directory, add, restore);
    add_if_cacheable(compound, attributes);
    CO_TRY(co_await change(handle, compound));
    state_.follow_entries(directory, add.result);
    co_return co_await attributes_or_ask(caller, handle, attributes);
}

io::Task<DirectoryPage> Operations::read_directory(Caller caller, const FileHandle& directory,
                                                   const DirectoryCursor& cursor, bool with_details) {
    Op<PutFh> put(directory);
    Op<ReadDir> list(cursor, limits_.listing_bytes(), with_details ? detailed_entry : brief_entry);
    Compound compound("READDIR", caller, put, list);
    Result<void> outcome = co_await session_.run(compound);
    // Attributes take the right to search the directory, and names only the right to read it.
    if (!outcome && outcome.error().code() == EACCES && with_details) {
        list.arguments.wanted = brief_entry;
        outcome = co_await session_.run(compound);
    }
    CO_TRY(outcome);

    DirectoryPage page{{}, list.result.verifier, list.result.at_end};
    page.entries.reserve(list.result.entries.items.size());
    for (DirectoryItem& item : list.result.entries.items) {
        const ReceivedAttributes& told = item.attributes;
        const uint64_t fileid =
            told.present.has(Attribute::fileid) ? told.file.fileid : told.mounted_on_fileid;
        // readdir(3) skips an entry whose inode number is 0.
        page.entries.push_back(
            {std::move(item.name.value), fileid != 0 ? fileid : UINT32_MAX, item.cookie, {}});
        if (told.read_error != Status::ok || !told.present.has(Attribute::handle)) continue;
        CO_ASSIGN(const Attributes complete, co_await idmap_.complete(told));
        page.entries.back().details = Entry{told.handle, complete};
    }
    co_return page;
}

} // namespace nfsrdma::nfs4
