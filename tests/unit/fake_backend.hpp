// A server in memory, which can restart, fail, do less than it was asked and answer out of order.
#pragma once

#include <bit>
#include <map>

#include "lib/proto/backend.hpp"
#include "lib/proto/channel_ops.hpp"
#include "tests/unit/support.hpp"

namespace nfsrdma::test {

class FakeBackend final : public Backend {
public:
    struct Node {
        FileType type = FileType::regular;
        Blob data;
        Blob stable; // what survives a restart
        std::string target;
        std::map<std::string, FileHandle> children;
    };

    explicit FakeBackend(io::Loop& loop) : released_(loop) {
        root_ = entry_of(add_node(FileType::directory));
    }

    FileHandle add(const FileHandle& directory, const std::string& name, FileType type,
                   const std::string& target = "") {
        const FileHandle handle = add_node(type);
        node(handle).target = target;
        return node(directory).children[name] = handle;
    }
    Node& node(const FileHandle& handle) { return nodes_.at(word_at(handle.bytes(), 0)); }
    void restart() {
        for (uint64_t& boot : boots) ++boot;
        for (auto& [id, each] : nodes_) each.data = each.stable;
    }
    void restart(ServerId server) {
        ++boots.at(static_cast<size_t>(server) / 2);
        for (auto& [id, each] : nodes_) copy_stripes(server, each.stable, each.data);
    }
    // Lets the calls that are being held take one more step.
    void release() { released_.notify_all(); }

    Limits transfer_limits{.max_read = 4096, .max_write = 4096};
    // Stripes go to the servers in turn.
    uint64_t stripe_size = UINT64_MAX;
    std::vector<uint64_t> boots{1}; // of each server
    // How many release()s a READ, WRITE or COMMIT waits for, before it runs and again before its reply.
    std::function<unsigned()> delay = [] { return 0U; };
    std::function<void()> before_call = [] {};
    size_t most_per_call = SIZE_MAX;
    bool commits_only_when_asked = false; // a server that ignores FILE_SYNC
    int opens_to_fault = 0;
    int read_errno = 0;
    int write_errno = 0;
    int commit_errno = 0;
    std::function<DirectoryPage(const DirectoryCursor&)> list;

    int writes = 0;
    int commits = 0;
    int closes = 0;
    int walks = 0;

    const Entry& root() const override { return root_; }
    const Limits& limits() const override { return transfer_limits; }
    std::string version() const override { return "fake"; }
    std::unique_ptr<ChannelOps> make_channel_ops(rpc::Client& /*client*/) override { return nullptr; }
    io::Task<void> unmount() override { co_return {}; }

    io::Task<Attributes> get_attributes(Caller /*caller*/, const FileHandle& handle) override {
        const Attributes attributes = entry_of(handle).attributes;
        CO_TRY(co_await travel());
        co_return attributes;
    }
    io::Task<Attributes> set_attributes(Caller /*caller*/, const FileHandle& handle,
                                        const AttributeChanges& changes, OpenContext* /*file*/) override {
        if (changes.size) {
            node(handle).data.resize(*changes.size);
            node(handle).stable.resize(*changes.size);
        }
        co_return entry_of(handle).attributes;
    }
    io::Task<std::string> read_link(Caller /*caller*/, const FileHandle& handle) override {
        co_return node(handle).target;
    }
    io::Task<Walked> walk(Caller /*caller*/, const FileHandle& directory,
                          std::span<const std::string> names) override {
        ++walks;
        Walked walked{entry_of(directory), 0};
        for (; walked.names < names.size() && walked.entry.attributes.type == FileType::directory;
             ++walked.names) {
            const auto& children = node(walked.entry.handle).children;
            const auto child = children.find(names[walked.names]);
            if (child == children.end()) co_return Error(Layer::nfs, ENOENT);
            walked.entry = entry_of(child->second);
        }
        co_return walked;
    }
    io::Task<DirectoryPage> read_directory(Caller /*caller*/, const FileHandle& /*directory*/,
                                           const DirectoryCursor& cursor, bool /*with_details*/) override {
        co_return list(cursor);
    }

    io::Task<Opened> open(rpc::SharedCredential credential, NfsInodeRef inode, OpenMode mode,
                          DelegationId /*permitted_under*/) override {
        if (opens_to_fault-- > 0) co_return Error(Layer::nfs, EREMOTEIO);
        co_return Opened{std::make_shared<OpenContext>(inode, credential, mode),
                         entry_of(inode->handle).attributes};
    }
    io::Task<std::optional<Attributes>> close(OpenContext& /*file*/) override {
        ++closes;
        co_return std::optional<Attributes>();
    }

    // None of them stands for a layout's data servers, whose data any flush commits.
    static ServerId server_numbered(uint64_t number) { return static_cast<ServerId>(2 * number); }
    uint64_t stripe_left(const OpenContext& /*file*/, uint64_t offset) const override {
        return stripe_size - offset % stripe_size;
    }
    io::Task<ReadReply> read(OpenContext& file, uint64_t offset, io::Payload destination) override {
        EXPECT_LE(destination.size(), std::min(transfer_limits.max_read, stripe_left(file, offset)));
        CO_TRY(co_await arrive(read_errno));
        const Blob& data = node(file.handle).data;
        const Blob found = part(data, offset, std::min(destination.size(), most_per_call));
        destination.copy_from(found);
        const ReadReply reply{found.size(), offset + found.size() >= data.size()};
        CO_TRY(co_await travel());
        co_return reply;
    }
    io::Task<WriteReply> write(OpenContext& file, uint64_t offset, io::Payload source,
                               Stability stability) override {
        EXPECT_LE(source.size(), std::min(transfer_limits.max_write, stripe_left(file, offset)));
        ++writes;
        CO_TRY(co_await arrive(write_errno));
        if (commits_only_when_asked) stability = Stability::unstable;
        const WriteReply reply{std::min(source.size(), most_per_call),
                               stability,
                               verifier(server_of(offset)),
                               {},
                               server_of(offset)};
        store(node(file.handle).data, offset, source.sub(0, reply.count));
        if (stability == Stability::file_sync)
            store(node(file.handle).stable, offset, source.sub(0, reply.count));
        CO_TRY(co_await travel());
        co_return reply;
    }
    io::Task<Verifier> commit(OpenContext& file, ServerId server) override {
        ++commits;
        CO_TRY(co_await arrive(commit_errno));
        node(file.handle).stable.resize(node(file.handle).data.size());
        copy_stripes(server, node(file.handle).data, node(file.handle).stable);
        const Verifier reply = verifier(server);
        CO_TRY(co_await travel());
        co_return reply;
    }

    io::Task<Granted> access(Caller /*caller*/, const FileHandle& handle) override {
        co_return Granted{rights::all, entry_of(handle).attributes};
    }
    io::Task<ReadByName> read_by_name(Caller /*caller*/, const FileHandle& /*directory*/,
                                      NamedRead /*read*/) override {
        co_return unsupported();
    }
    io::Task<SpaceUsage> space_usage(Caller /*caller*/, const FileHandle& /*handle*/) override {
        co_return unsupported();
    }
    io::Task<Entry> make_node(Caller /*caller*/, const FileHandle& /*directory*/, const std::string& /*name*/,
                              const NewNode& /*node*/) override {
        co_return unsupported();
    }
    io::Task<void> remove(Caller /*caller*/, const FileHandle& /*directory*/, const std::string& /*name*/,
                          bool /*is_directory*/, Victim /*victim*/) override {
        co_return unsupported();
    }
    io::Task<void> rename(Caller /*caller*/, const FileHandle& /*from_directory*/,
                          const std::string& /*from_name*/, const FileHandle& /*to_directory*/,
                          const std::string& /*to_name*/, Victim /*victim*/) override {
        co_return unsupported();
    }
    io::Task<Attributes> link(Caller /*caller*/, const FileHandle& handle, const FileHandle& directory,
                              const std::string& name) override {
        node(directory).children[name] = handle;
        co_return entry_of(handle).attributes;
    }
    io::Task<Opened> create_new(rpc::SharedCredential /*credential*/, const FileHandle& /*directory*/,
                                const std::string& /*name*/, OpenMode /*mode*/,
                                Creation /*creation*/) override {
        co_return unsupported();
    }

    io::Task<void> set_lock(OpenContext& /*file*/, const FileLock& /*lock*/, bool /*will_wait*/) override {
        co_return unsupported();
    }
    io::Task<std::optional<FileLock>> test_lock(OpenContext& /*file*/, const FileLock& /*lock*/) override {
        co_return unsupported();
    }
    bool holds_locks(const OpenContext& /*file*/, const LockOwner& /*owner*/) const override { return false; }

private:
    static Error unsupported() { return {Layer::nfs, EOPNOTSUPP}; }
    static void store(Blob& file, uint64_t offset, const io::Payload& source) {
        file.resize(std::max(file.size(), offset + source.size()));
        source.copy_to(io::Bytes(file).subspan(offset));
    }

    FileHandle add_node(FileType type) {
        const auto id = static_cast<uint32_t>(nodes_.size());
        nodes_[id].type = type;
        FileHandle handle;
        handle.assign(words({id}));
        return handle;
    }
    Entry entry_of(const FileHandle& handle) {
        return {handle, {.type = node(handle).type, .size = node(handle).data.size()}};
    }
    ServerId server_of(uint64_t offset) const { return server_numbered(offset / stripe_size % boots.size()); }
    Verifier verifier(ServerId server) const {
        return std::bit_cast<Verifier>(boots.at(static_cast<size_t>(server) / 2));
    }
    void copy_stripes(ServerId server, const Blob& from, Blob& to) const {
        for (size_t at = 0; at < to.size(); ++at) {
            if (server_of(at) == server) to[at] = at < from.size() ? from[at] : std::byte{};
        }
    }

    io::Task<void> travel() {
        for (unsigned left = delay(); left > 0; --left) co_await released_.wait();
        co_return {};
    }
    io::Task<void> arrive(int code) {
        // A client that retries without end gets an error that no test expects.
        constexpr int max_calls = 200'000;
        if (++calls_ > max_calls) co_return Error(Layer::nfs, EDEADLK);
        CO_TRY(co_await travel());
        before_call();
        if (code != 0) co_return Error(Layer::nfs, code);
        co_return {};
    }

    std::map<uint32_t, Node> nodes_;
    Entry root_;
    int calls_ = 0;
    io::Condition released_;
};

} // namespace nfsrdma::test
