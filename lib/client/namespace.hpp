// An NFSv4 server and those that its referrals lead to, as one backend. A handle says whose it is, and each
// operation goes there. An export that needs another security flavour counts as another server.
#pragma once

#include <deque>

#include "lib/client/server.hpp"

namespace nfsrdma {

class Namespace final : public Backend, Extensions {
public:
    Namespace(rpc::Environment& environment, Server& mounted, rpc::SharedCredential credential)
        : environment_(environment),
          mounted_(mounted),
          first_(mounted.backend()),
          credential_(std::move(credential)) {}

    // For the servers that were referred to.
    void abort(const Error& reason);

    void use_inodes(InodeTable& inodes) override;
    io::Task<void> unmount() override;
    io::Task<Walked> walk(Caller caller, const FileHandle& directory,
                          std::span<const std::string> names) override;
    io::Task<Entry> lookup_parent(Caller caller, const FileHandle& directory) override;
    io::Task<void> rename(Caller caller, const FileHandle& from_directory, const std::string& from_name,
                          const FileHandle& to_directory, const std::string& to_name, Victim victim) override;
    io::Task<Attributes> link(Caller caller, const FileHandle& handle, const FileHandle& directory,
                              const std::string& name) override;
    io::Task<ReadReply> read(OpenContext& file, uint64_t offset, io::Payload destination) override;
    io::Task<WriteReply> write(OpenContext& file, uint64_t offset, io::Payload source,
                               Stability stability) override;
    io::Task<WriteReply> copy(OpenContext& from, OpenContext& to, CopyRange range) override;
    io::Task<void> clone(OpenContext& from, OpenContext& to, CopyRange range) override;
    std::optional<IoTarget> target_for(const OpenContext& file) const override;
    io::Task<void> prepare_takeover(Takeover& takeover) override;
    Result<void> take_over(const Takeover& takeover) override;

    const Entry& root() const override { return first_.root(); }
    const Limits& limits() const override { return first_.limits(); }
    std::string version() const override { return first_.version(); }
    bool needs_ticket(const FileHandle& handle) const override {
        return backend_of(handle).needs_ticket(handle);
    }
    bool keeps_opens() const override { return true; }
    Result<Extensions*> extensions() override { return static_cast<Extensions*>(this); }
    std::unique_ptr<ChannelOps> make_channel_ops(rpc::Client& client) override;
    void note_write_by_channel(const OpenContext& file) override { first_.note_write_by_channel(file); }

    io::Task<Attributes> get_attributes(Caller caller, const FileHandle& handle) override {
        return backend_of(handle).get_attributes(caller, handle);
    }
    io::Task<Attributes> set_attributes(Caller caller, const FileHandle& handle,
                                        const AttributeChanges& changes, OpenContext* file) override {
        return backend_of(handle).set_attributes(caller, handle, changes, file);
    }
    io::Task<Granted> access(Caller caller, const FileHandle& handle) override {
        return backend_of(handle).access(caller, handle);
    }
    io::Task<std::string> read_link(Caller caller, const FileHandle& handle) override {
        return backend_of(handle).read_link(caller, handle);
    }
    io::Task<SpaceUsage> space_usage(Caller caller, const FileHandle& handle) override {
        return backend_of(handle).space_usage(caller, handle);
    }
    io::Task<Entry> make_node(Caller caller, const FileHandle& directory, const std::string& name,
                              const NewNode& node) override {
        return backend_of(directory).make_node(caller, directory, name, node);
    }
    io::Task<void> remove(Caller caller, const FileHandle& directory, const std::string& name,
                          bool is_directory, Victim victim) override {
        return backend_of(directory).remove(caller, directory, name, is_directory, victim);
    }
    io::Task<DirectoryPage> read_directory(Caller caller, const FileHandle& directory,
                                           const DirectoryCursor& cursor, bool with_details) override {
        return backend_of(directory).read_directory(caller, directory, cursor, with_details);
    }
    io::Task<Opened> open(rpc::SharedCredential credential, NfsInodeRef inode, OpenMode mode,
                          DelegationId permitted_under) override {
        Backend& backend = backend_of(inode->handle);
        return backend.open(std::move(credential), std::move(inode), mode, permitted_under);
    }
    std::shared_ptr<OpenContext> inherit_open(rpc::SharedCredential credential, NfsInodeRef inode,
                                              OpenMode mode) override {
        Backend& backend = backend_of(inode->handle);
        return backend.inherit_open(std::move(credential), std::move(inode), mode);
    }
    io::Task<Opened> create_new(rpc::SharedCredential credential, const FileHandle& directory,
                                const std::string& name, OpenMode mode, Creation creation) override {
        return backend_of(directory).create_new(std::move(credential), directory, name, mode, creation);
    }
    io::Task<std::optional<Attributes>> close(OpenContext& file) override {
        return backend_of(file.handle).close(file);
    }
    io::Task<Verifier> commit(OpenContext& file, ServerId server) override {
        return backend_of(file.handle).commit(file, server);
    }
    uint64_t stripe_left(const OpenContext& file, uint64_t offset) const override {
        return backend_of(file.handle).stripe_left(file, offset);
    }
    io::Task<ReadByName> read_by_name(Caller caller, const FileHandle& directory, NamedRead read) override {
        return backend_of(directory).read_by_name(caller, directory, read);
    }
    io::Task<void> set_lock(OpenContext& file, const FileLock& lock, bool will_wait) override {
        return backend_of(file.handle).set_lock(file, lock, will_wait);
    }
    io::Task<std::optional<FileLock>> test_lock(OpenContext& file, const FileLock& lock) override {
        return backend_of(file.handle).test_lock(file, lock);
    }
    bool holds_locks(const OpenContext& file, const LockOwner& owner) const override {
        return backend_of(file.handle).holds_locks(file, owner);
    }
    DelegationId delegation_of(const NfsInode& inode) override {
        return backend_of(inode.handle).delegation_of(inode);
    }
    io::Task<uint64_t> seek(OpenContext& file, uint64_t offset, Content content) override {
        return extensions_of(file.handle).seek(file, offset, content);
    }
    io::Task<void> set_space(OpenContext& file, uint64_t offset, uint64_t length, Content content) override {
        return extensions_of(file.handle).set_space(file, offset, length, content);
    }
    io::Task<std::string> get_xattr(Caller caller, const FileHandle& handle,
                                    const std::string& name) override {
        return extensions_of(handle).get_xattr(caller, handle, name);
    }
    io::Task<void> set_xattr(Caller caller, const FileHandle& handle, const std::string& name,
                             const std::string& value, XattrMode mode) override {
        return extensions_of(handle).set_xattr(caller, handle, name, value, mode);
    }
    io::Task<void> remove_xattr(Caller caller, const FileHandle& handle, const std::string& name) override {
        return extensions_of(handle).remove_xattr(caller, handle, name);
    }
    io::Task<std::vector<std::string>> list_xattrs(Caller caller, const FileHandle& handle) override {
        return extensions_of(handle).list_xattrs(caller, handle);
    }

private:
    // Referrals to one server share it, unless one lies below another. So no folder can lie below itself.
    struct Member {
        struct Key {
            std::string host;
            uint16_t port = 0;
            unsigned depth = 0;       // the junctions above it
            rpc::AuthFlavors offered; // empty for a referral
            bool operator==(const Key&) const = default;
        };
        Member(io::Loop& loop, Key of) : key(std::move(of)), turn(loop, 1) {}
        // Its server was never reached, so no handle has its number.
        bool is_vacant() const { return !is_attached && !is_inherited && turn.used() == 0; }

        Key key;            // of depth 0 while the number is only reserved
        io::Semaphore turn; // to attach it
        std::unique_ptr<Server> server;
        bool is_attached = false;
        bool is_inherited = false;
        stored::Record record;
    };

    struct Junction {
        Place place;
        FileHandle root;
        io::TimePoint expiry;
    };

    const Member& member_of(const FileHandle& handle) const {
        return members_[static_cast<size_t>(handle.server) - 1];
    }
    Server& server_of(const FileHandle& handle) const {
        return handle.server == ReferredServer::none ? mounted_ : *member_of(handle).server;
    }
    Backend& backend_of(const FileHandle& handle) const { return server_of(handle).backend(); }
    Extensions& extensions_of(const FileHandle& handle) const { return **backend_of(handle).extensions(); }

    io::Task<Entry> cross(Caller caller, const Place& place, bool is_referral);
    io::Task<void> cross_again(const stored::Junction& kept, rpc::SharedCredential user);
    io::Task<Entry> follow(Caller caller, const Place& referral, unsigned depth);
    io::Task<Entry> change_flavor(Caller caller, const Place& place, unsigned depth);
    io::Task<Entry> visit(Caller caller, const Options& options, unsigned depth, nfs4::Referred& referred);
    io::Task<Entry> entry_of(Caller caller, FileHandle handle);

    rpc::Environment& environment_;
    Server& mounted_;
    Backend& first_;
    rpc::SharedCredential credential_;
    std::deque<Member> members_; // by number, from 1
    std::vector<Junction> junctions_;
    const stored::Junction* inherited_ = nullptr; // what the next new member must be
    std::optional<Error> aborted_;
};

} // namespace nfsrdma
