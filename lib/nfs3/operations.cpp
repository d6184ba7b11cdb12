#include "lib/nfs3/operations.hpp"

#include <sys/stat.h>

#include <bit>

#include "lib/core/path.hpp"
#include "lib/nfs3/convert.hpp"
#include "rpc/io/offload.hpp"

namespace nfsrdma::nfs3 {

io::Task<void> Operations::start(Caller caller, const Options& options, const FileHandle& exported,
                                 std::string_view exported_path) {
    Request<FsInfo> info(caller);
    info.arguments = to_wire(exported);
    CO_TRY(co_await info.run(client_));
    limits_.max_read = std::min<size_t>(options.rsize, info.result().max_read);
    limits_.max_write = std::min<size_t>(options.wsize, info.result().max_write);
    if (limits_.max_read == 0 || limits_.max_write == 0)
        co_return absurd_reply("a transfer limit of 0 bytes");

    Entry top{exported, {}};
    CO_ASSIGN(top.attributes, co_await attributes_or_ask(caller, exported, info.result().attributes));
    const Root export_root{this, &top, exported_path};
    const std::string below = "/" + options.path.substr(exported_path.size());
    CO_ASSIGN(root_, co_await resolve_source(export_root, caller, below));

    Request<PathConf> configuration(caller);
    configuration.arguments = to_wire(root_.handle);
    const Result<void> configured = co_await configuration.run(client_);
    if (configured) limits_.max_name = std::min<size_t>(configuration.result().max_name, max_name_length);

    mounter_ = caller.credential;

    co_return co_await vetter_.start();
}

io::Task<void> Operations::unmount() {
    CO_TRY(co_await vetter_.stop());
    CO_TRY(co_await locks_.stop());
    if (!farewell_) co_return {};
    auto telling = io::offload(environment_.loop, [this] {
        farewell_();
        return Result<void>();
    });
    co_return co_await telling;
}

io::Task<Attributes> Operations::get_attributes(Caller caller, const FileHandle& handle) {
    Request<GetAttr> request(caller);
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
                                                const AttributeChanges& changes, OpenFile* file) {
    if (file != nullptr && changes.size) caller.credential = file->credential.get();
    Request<SetAttr> request(caller);
    request.arguments.file = to_wire(handle);
    CO_ASSIGN(request.arguments.attributes, to_wire(changes));
    CO_TRY(co_await request.run(client_));
    co_return co_await attributes_or_ask(caller, handle, request.result().after);
}

io::Task<Granted> Operations::access(Caller caller, const FileHandle& handle) {
    Request<Access> request(caller);
    request.arguments = {to_wire(handle), rights::all};
    CO_TRY(co_await request.run(client_));
    CO_ASSIGN(const Attributes attributes,
              co_await attributes_or_ask(caller, handle, request.result().attributes));
    co_return Granted{request.result().rights, attributes};
}

io::Task<std::string> Operations::read_link(Caller caller, const FileHandle& handle) {
    Request<ReadLink> request(caller);
    request.arguments = to_wire(handle);
    CO_TRY(co_await request.run(client_));
    co_return std::move(request.result().target.value);
}

io::Task<SpaceUsage> Operations::space_usage(Caller caller, const FileHandle& handle) {
    Request<FsStat> request(caller);
    request.arguments = to_wire(handle);
    CO_TRY(co_await request.run(client_));
    co_return request.result().usage;
}

io::Task<Walked> Operations::walk(Caller caller, const FileHandle& directory,
                                  std::span<const std::string> names) {
    Request<Lookup> request(caller);
    request.arguments = to_wire(directory, names.front());
    CO_TRY(co_await request.run(client_));
    Walked walked{{from_wire(request.result().handle), {}}, 1};
    CO_ASSIGN(walked.entry.attributes,
              co_await attributes_or_ask(caller, walked.entry.handle, request.result().attributes));
    co_return walked;
}

template <class Called>
io::Task<Entry> Operations::make(Request<Called>& request, const FileHandle& directory,
                                 const std::string& name) {
    request.arguments.where = to_wire(directory, name);
    CO_TRY(co_await request.run(client_));
    const Made& made = request.result();
    if (made.handle && made.attributes) co_return Entry{from_wire(*made.handle), from_wire(*made.attributes)};
    co_return co_await lookup(request.caller, directory, name);
}

io::Task<Entry> Operations::make_node(Caller caller, const FileHandle& directory, const std::string& name,
                                      const NewNode& node) {
    if (node.type == FileType::directory) {
        Request<MakeDirectory> request(caller);
        request.arguments.attributes.mode = node.permissions;
        co_return co_await make(request, directory, name);
    }
    if (node.type == FileType::symlink) {
        if (node.link_target.size() >= max_link_length) co_return Error(Layer::usage, ENAMETOOLONG);
        Request<Symlink> request(caller);
        request.arguments.attributes.mode = node.permissions;
        request.arguments.target.value = node.link_target;
        co_return co_await make(request, directory, name);
    }
    Request<MakeNode> request(caller);
    request.arguments.type = node.type;
    request.arguments.attributes.mode = node.permissions;
    request.arguments.device = node.device;
    co_return co_await make(request, directory, name);
}

template <class Called>
io::Task<void> Operations::remove_with(Caller caller, const FileHandle& directory, const std::string& name) {
    Request<Called> request(caller);
    request.arguments = to_wire(directory, name);
    co_return co_await request.run(client_);
}

io::Task<void> Operations::remove(Caller caller, const FileHandle& directory, const std::string& name,
                                  bool is_directory) {
    return is_directory ? remove_with<RemoveDirectory>(caller, directory, name)
                        : remove_with<Remove>(caller, directory, name);
}

io::Task<void> Operations::rename(Caller caller, const FileHandle& from_directory,
                                  const std::string& from_name, const FileHandle& to_directory,
                                  const std::string& to_name) {
    Request<Rename> request(caller);
    request.arguments = {to_wire(from_directory, from_name), to_wire(to_directory, to_name)};
    co_return co_await request.run(client_);
}

io::Task<Attributes> Operations::link(Caller caller, const FileHandle& handle, const FileHandle& directory,
                                      const std::string& name) {
    Request<Link> request(caller);
    request.arguments = {to_wire(handle), to_wire(directory, name)};
    CO_TRY(co_await request.run(client_));
    co_return co_await attributes_or_ask(caller, handle, request.result().attributes);
}

template <bool plus>
io::Task<DirectoryPage> Operations::list(Caller caller, const FileHandle& directory,
                                         const DirectoryCursor& cursor) {
    Request<ReadDirectory<plus>> request(caller);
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
io::Task<Opened> Operations::open(rpc::SharedCredential credential, const FileHandle& handle, OpenMode mode) {
    const Caller caller{credential.get()};
    CO_ASSIGN(const Granted granted, co_await access(caller, handle));
    CO_TRY(check_openable(granted.attributes.type));
    if (!permits(granted, mode)) co_return Error(Layer::nfs, EACCES);
    co_return Opened{locks_.describe(handle, credential, mode), granted.attributes};
}

// An exclusive CREATE keeps its verifier in the file's times, so that a repeat of it succeeds even
// after a server restart. The real attributes are set afterwards.
io::Task<Entry> Operations::make_file(Caller caller, const FileHandle& directory, const std::string& name,
                                      Creation creation) {
    Request<Create> request(caller);
    request.arguments.attributes.mode = creation.permissions;
    if (creation.exclusive) {
        request.arguments.how = Create::How::exclusive;
        request.arguments.verifier = std::bit_cast<Verifier>(environment_.random.next64());
        Result<Entry> entry = co_await make(request, directory, name);
        if (entry) {
            const AttributeChanges changes = after_exclusive_create(creation);
            CO_ASSIGN(entry->attributes, co_await set_attributes(caller, entry->handle, changes, nullptr));
        }
        if (entry || entry.error().code() != EOPNOTSUPP) co_return entry;
    }
    request.arguments.how = Create::How::guarded;
    co_return co_await make(request, directory, name);
}

io::Task<Opened> Operations::create_new(rpc::SharedCredential credential, const FileHandle& directory,
                                        const std::string& name, OpenMode mode, Creation creation) {
    const Caller caller{credential.get()};
    CO_ASSIGN(const Entry made, co_await make_file(caller, directory, name, creation));
    co_return Opened{locks_.describe(made.handle, credential, mode), made.attributes, true};
}

io::Task<void> Operations::close(OpenFile& file) {
    return locks_.release_all_taken_through(file);
}

io::Task<ReadReply> Operations::read(OpenFile& file, uint64_t offset, io::Payload destination) {
    ReadCall call(file.caller(), file.handle, offset, destination);
    locks_.guard(call.request, file);
    CO_TRY(co_await call.request.run(client_));
    co_return call.reply();
}

// A server lets a file's owner read it whatever its mode, and anyone who may execute it. So this does without
// ACCESS only where the mode shows that neither matters.
io::Task<ReadByName> Operations::read_by_name(Caller caller, const FileHandle& directory,
                                              std::span<const std::string> names, io::Payload destination) {
    const Error needs_opening(Layer::usage, EOPNOTSUPP);
    Entry at{directory, {.type = FileType::directory}};
    for (const std::string& name : names) {
        if (at.attributes.type != FileType::directory) co_return needs_opening;
        CO_ASSIGN(at, co_await lookup(caller, at.handle, name));
    }
    const uint32_t readable = at.attributes.permissions & 0444;
    const uint32_t executable = at.attributes.permissions & 0111;
    const bool mode_decides = (readable & S_IRUSR) != 0 && (executable << 2 & ~readable) == 0;
    if (at.attributes.type != FileType::regular || !mode_decides || at.attributes.size > destination.size())
        co_return needs_opening;

    // Asking for no more than is there lets a small file come inline. One byte more shows that it has not
    // grown.
    destination = destination.sub(0, std::min<uint64_t>(destination.size(), at.attributes.size + 1));
    ReadCall call(caller, at.handle, 0, destination);
    CO_TRY(co_await call.request.run(client_));
    co_return ReadByName{at.handle, call.reply()};
}

io::Task<WriteReply> Operations::write(OpenFile& file, uint64_t offset, io::Payload source,
                                       Stability stability) {
    WriteCall call(file, offset, source, stability);
    locks_.guard(call.request, file);
    CO_TRY(co_await call.request.run(client_));
    co_return call.reply();
}

io::Task<Verifier> Operations::commit(OpenFile& file) {
    Request<Commit> request(file.caller());
    request.arguments.file = to_wire(file.handle); // an offset and count of 0 mean the whole file
    CO_TRY(co_await request.run(client_));
    co_return request.result().verifier;
}

} // namespace nfsrdma::nfs3
