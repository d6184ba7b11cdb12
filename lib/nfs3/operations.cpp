#include "lib/nfs3/operations.hpp"

#include <bit>

#include "lib/proto/pathname.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma::nfs3 {

io::Task<void> Operations::start(Caller caller, const Options& options, const FileHandle& exported,
                                 std::string_view exported_path) {
    ProcedureCall<FsInfo> info(caller);
    info.arguments = to_wire(exported);
    CO_TRY(co_await info.run(client_));
    limits_.max_read = std::min<size_t>(options.rsize, info.result().max_read);
    limits_.max_write = std::min<size_t>(options.wsize, info.result().max_write);
    if (limits_.max_read == 0 || limits_.max_write == 0)
        co_return absurd_reply("a transfer limit of 0 bytes");

    Entry top{exported, {}};
    CO_ASSIGN(top.attributes, co_await attributes_or_ask(caller, exported, info.result().attributes));
    Trail trail;
    const Root export_root{this, &top, exported_path, nullptr, &trail};
    const std::string below = "/" + options.path.substr(exported_path.size());
    const Result<Entry> found = co_await resolve_source(export_root, caller, below);
    if (!found && found.error().code() == ENOENT && trail.place)
        co_return missing_from_export(trail.place->name);
    CO_ASSIGN(root_, found);

    ProcedureCall<PathConf> configuration(caller);
    configuration.arguments = to_wire(root_.handle);
    const Result<void> configured = co_await configuration.run(client_);
    if (configured) limits_.max_name = std::min<size_t>(configuration.result().max_name, max_name_length);

    mounter_ = caller.credential;

    co_return co_await trunking_.start();
}

io::Task<void> Operations::unmount() {
    CO_TRY(co_await trunking_.stop());
    CO_TRY(co_await locks_.stop());
    if (!farewell_) co_return {};
    auto telling = io::offload(environment_.loop, [this] {
        farewell_();
        return Result<void>();
    });
    co_return co_await telling;
}

io::Task<Attributes> Operations::get_attributes(Caller caller, const FileHandle& handle) {
    ProcedureCall<GetAttr> request(caller);
    request.arguments = to_wire(handle);
    CO_TRY(co_await request.run(client_));
    co_return from_wire(request.result());
}

// A server may leave the attributes out of any reply but GETATTR's.
io::Task<Attributes> Operations::attributes_or_ask(Caller caller, const FileHandle& handle,
                                                   const PostOpAttributes& given) {
    if (given) co_return from_wire(*given);
    co_return co_await get_attributes(caller, handle);
}

io::Task<Attributes> Operations::set_attributes(Caller caller, const FileHandle& handle,
                                                const AttributeChanges& changes, OpenContext* file) {
    if (file != nullptr && changes.size) caller.credential = file->credential.get();
    ProcedureCall<SetAttr> request(caller);
    request.arguments.file = to_wire(handle);
    CO_ASSIGN(request.arguments.attributes, to_wire(changes));
    CO_TRY(co_await request.run(client_));
    const CacheData& changed = request.result();
    if (const NfsInodeRef inode =
            changed.before && changed.after && !changes.size ? find_inode(handle) : nullptr)
        inode->follow_attributes(change_at(changed.before->changed), from_wire(*changed.after));
    co_return co_await attributes_or_ask(caller, handle, changed.after);
}

io::Task<Granted> Operations::access(Caller caller, const FileHandle& handle) {
    ProcedureCall<Access> request(caller);
    request.arguments = {to_wire(handle), rights::all};
    CO_TRY(co_await request.run(client_));
    CO_ASSIGN(const Attributes attributes,
              co_await attributes_or_ask(caller, handle, request.result().attributes));
    co_return Granted{request.result().rights, attributes};
}

io::Task<std::string> Operations::read_link(Caller caller, const FileHandle& handle) {
    ProcedureCall<ReadLink> request(caller);
    request.arguments = to_wire(handle);
    CO_TRY(co_await request.run(client_));
    co_return std::move(request.result().target.value);
}

io::Task<SpaceUsage> Operations::space_usage(Caller caller, const FileHandle& handle) {
    ProcedureCall<FsStat> request(caller);
    request.arguments = to_wire(handle);
    CO_TRY(co_await request.run(client_));
    co_return request.result().usage;
}

io::Task<Walked> Operations::walk(Caller caller, const FileHandle& directory,
                                  std::span<const std::string> names) {
    ProcedureCall<Lookup> request(caller);
    request.arguments = to_wire(directory, names.front());
    const Result<void> found = co_await request.run(client_);
    note_directory(directory, found ? request.result().directory : request.failure());
    CO_TRY(found);
    Walked walked{{from_wire(request.result().handle), {}}, 1};
    CO_ASSIGN(walked.entry.attributes,
              co_await attributes_or_ask(caller, walked.entry.handle, request.result().attributes));
    co_return walked;
}

// RFC 1813, section 2.6, wcc_data.
void Operations::follow_entries(const FileHandle& directory, const CacheData& changed) const {
    const NfsInodeRef inode = find_inode(directory);
    if (!inode) return;
    follow_acls(*inode, changed);
    if (changed.before && changed.after)
        inode->follow_entries(change_at(changed.before->changed), change_at(changed.after->changed));
}

template <class Called>
io::Task<Entry> Operations::make(ProcedureCall<Called>& request, const FileHandle& directory,
                                 const std::string& name) {
    request.arguments.where = to_wire(directory, name);
    CO_TRY(co_await request.run(client_));
    const Made& made = request.result();
    follow_entries(directory, made.directory);
    if (made.handle && made.attributes) co_return Entry{from_wire(*made.handle), from_wire(*made.attributes)};
    co_return co_await lookup(request.caller, directory, name);
}

io::Task<Entry> Operations::make_node(Caller caller, const FileHandle& directory, const std::string& name,
                                      const NewNode& node) {
    if (!node.mode.umask) co_return co_await make_other(caller, directory, name, node, node.mode.permissions);
    CO_ASSIGN(const Inheritance inheritance,
              co_await inheritance_in(caller, directory, node.mode, node.type));
    CO_ASSIGN(const Entry made, co_await make_other(caller, directory, name, node, inheritance.permissions));
    co_return co_await hand_down(caller, made, inheritance);
}

io::Task<Entry> Operations::make_other(Caller caller, const FileHandle& directory, const std::string& name,
                                       const NewNode& node, uint32_t permissions) {
    if (node.type == FileType::directory) {
        ProcedureCall<MakeDirectory> request(caller);
        request.arguments.attributes.mode = permissions;
        co_return co_await make(request, directory, name);
    }
    if (node.type == FileType::symlink) {
        if (node.link_target.size() >= max_link_length) co_return Error(Layer::usage, ENAMETOOLONG);
        ProcedureCall<Symlink> request(caller);
        request.arguments.attributes.mode = permissions;
        request.arguments.target.value = node.link_target;
        co_return co_await make(request, directory, name);
    }
    ProcedureCall<MakeNode> request(caller);
    request.arguments.type = node.type;
    request.arguments.attributes.mode = permissions;
    request.arguments.device = node.device;
    co_return co_await make(request, directory, name);
}

template <class Called>
io::Task<void> Operations::remove_with(Caller caller, const FileHandle& directory, const std::string& name) {
    ProcedureCall<Called> request(caller);
    request.arguments = to_wire(directory, name);
    CO_TRY(co_await request.run(client_));
    follow_entries(directory, request.result());
    co_return {};
}

io::Task<void> Operations::remove(Caller caller, const FileHandle& directory, const std::string& name,
                                  bool is_directory, Victim /*victim*/) {
    return is_directory ? remove_with<RemoveDirectory>(caller, directory, name)
                        : remove_with<Remove>(caller, directory, name);
}

io::Task<void> Operations::rename(Caller caller, const FileHandle& from_directory,
                                  const std::string& from_name, const FileHandle& to_directory,
                                  const std::string& to_name, Victim /*victim*/) {
    ProcedureCall<Rename> request(caller);
    request.arguments = {to_wire(from_directory, from_name), to_wire(to_directory, to_name)};
    CO_TRY(co_await request.run(client_));
    follow_entries(from_directory, request.result()[0]);
    if (to_directory != from_directory) follow_entries(to_directory, request.result()[1]);
    co_return {};
}

io::Task<Attributes> Operations::link(Caller caller, const FileHandle& handle, const FileHandle& directory,
                                      const std::string& name) {
    ProcedureCall<Link> request(caller);
    request.arguments = {to_wire(handle), to_wire(directory, name)};
    CO_TRY(co_await request.run(client_));
    follow_entries(directory, request.result().directory);
    co_return co_await attributes_or_ask(caller, handle, request.result().attributes);
}

template <bool plus>
io::Task<DirectoryPage> Operations::list(Caller caller, const FileHandle& directory,
                                         const DirectoryCursor& cursor) {
    ProcedureCall<ReadDir<plus>> request(caller);
    const uint32_t size = limits_.listing_bytes();
    request.list_bytes = size;
    request.arguments = {to_wire(directory), cursor.cookie, cursor.verifier, size, size};
    CO_TRY(co_await request.run(client_));

    DirectoryPage page{{}, request.result().verifier, request.result().at_end};
    page.entries.reserve(request.result().entries.items.size());
    for (auto& item : request.result().entries.items) {
        page.entries.push_back({std::move(item.name.value), item.fileid, item.cookie, {}});
        if (item.handle && item.attributes)
            page.entries.back().details = Entry{from_wire(*item.handle), from_wire(*item.attributes)};
    }
    co_return page;
}

io::Task<DirectoryPage> Operations::read_directory(Caller caller, const FileHandle& directory,
                                                   const DirectoryCursor& cursor, bool with_details) {
    if (with_details && has_readdirplus_) {
        Result<DirectoryPage> page = co_await list<true>(caller, directory, cursor);
        if (page || page.error().code() != EOPNOTSUPP) co_return page;
        has_readdirplus_ = false;
    }
    co_return co_await list<false>(caller, directory, cursor);
}

// The protocol has no OPEN. One ACCESS checks the permission and brings fresh attributes.
io::Task<Opened> Operations::open(rpc::SharedCredential credential, NfsInodeRef inode, OpenMode mode,
                                  DelegationId /*permitted_under*/) {
    const Caller caller{credential.get()};
    CO_ASSIGN(const Granted granted, co_await access(caller, inode->handle));
    CO_TRY(check_openable(granted.attributes.type));
    if (!permits(granted, mode)) co_return Error(Layer::nfs, EACCES);
    co_return Opened{std::make_shared<OpenContext>(inode, credential, mode), granted.attributes,
                     granted.rights};
}

// An exclusive CREATE keeps its verifier in the file's times, so that a repeat of it succeeds even
// after a server restart. The real attributes are set afterwards.
io::Task<Entry> Operations::make_file(Caller caller, const FileHandle& directory, const std::string& name,
                                      uint32_t permissions, const Creation& creation) {
    ProcedureCall<Create> request(caller);
    request.arguments.attributes.mode = permissions;
    if (creation.needs_verifier()) {
        request.arguments.how = Create::How::exclusive;
        request.arguments.verifier = std::bit_cast<Verifier>(environment_.random.next64());
        Result<Entry> entry = co_await make(request, directory, name);
        if (entry) {
            const AttributeChanges changes = after_exclusive_create(permissions);
            CO_ASSIGN(entry->attributes, co_await set_attributes(caller, entry->handle, changes, nullptr));
        }
        if (entry || entry.error().code() != EOPNOTSUPP) co_return entry;
    }
    request.arguments.how = Create::How::guarded;
    if (creation.mark) {
        request.arguments.attributes.accessed = {
            TimeChange::To::given_time,
            {static_cast<uint32_t>(creation.mark->seconds), creation.mark->nanoseconds}};
    }
    const Result<Entry> made = co_await make(request, directory, name);
    if (made || made.error().code() != EEXIST || !creation.mark || !request.was_repeated) co_return made;
    co_return co_await find_marked(caller, directory, name, *creation.mark);
}

io::Task<Opened> Operations::create_new(rpc::SharedCredential credential, const FileHandle& directory,
                                        const std::string& name, OpenMode mode, Creation creation) {
    const Caller caller{credential.get()};
    Inheritance inheritance{creation.mode.permissions, {}};
    // The mode that follows an exclusive create would override what the server has let the file inherit.
    if (creation.mode.umask || creation.needs_verifier()) {
        CO_ASSIGN(inheritance, co_await inheritance_in(caller, directory, creation.mode, FileType::regular));
    }
    CO_ASSIGN(Entry made, co_await make_file(caller, directory, name, inheritance.permissions, creation));
    CO_ASSIGN(made, co_await hand_down(caller, made, inheritance));
    co_return Opened{std::make_shared<OpenContext>(inodes()->find_or_add(made), credential, mode),
                     made.attributes};
}

io::Task<std::optional<Attributes>> Operations::close(OpenContext& file) {
    CO_TRY(co_await locks_.release_all_taken_through(file));
    co_return std::optional<Attributes>();
}

io::Task<Verifier> Operations::commit(OpenContext& file, ServerId /*server*/) {
    ProcedureCall<Commit> request(file.caller());
    request.arguments.file = to_wire(file.handle); // an offset and count of 0 mean the whole file
    CO_TRY(co_await request.run(client_));
    co_return request.result().verifier;
}

} // namespace nfsrdma::nfs3
