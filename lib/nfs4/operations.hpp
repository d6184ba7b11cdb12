// The backend's operations as COMPOUNDs. Each group names its source file.
#pragma once

#include "lib/nfs4/backend.hpp"
#include "lib/nfs4/callbacks.hpp"
#include "lib/nfs4/state_manager.hpp"

namespace nfsrdma::nfs4 {

class Operations final : public ReferringBackend, Extensions, MetadataServer {
public:
    Operations(rpc::Environment& environment, rpc::Client& client, const Options& options,
               rpc::SharedCredential credential, uint32_t minor_version, ReferredServer server);

    // backend.cpp
    // Either of the first two, and then the third.
    io::Task<Foothold> start_at_top(Caller caller, const std::string& path, Locations& elsewhere,
                                    gss::Negotiation* security);
    io::Task<void> start_at(Caller caller, const Foothold& foothold);
    io::Task<void> finish_start(Caller caller, const Options& options);
    const Entry& root() const override { return root_; }
    const Limits& limits() const override { return limits_; }
    std::string version() const override { return "4." + std::to_string(session_.minor_version()); }
    bool keeps_opens() const override { return true; }
    bool needs_ticket(const FileHandle& /*handle*/) const override { return client_.uses_kerberos(); }
    io::Task<void> unmount() override;
    Result<Extensions*> extensions() override { return static_cast<Extensions*>(this); }
    MetadataServer* as_metadata_server() override { return session_.offers_layouts() ? this : nullptr; }

    // locations.cpp
    io::Task<Locations> read_referral(Caller caller, const Place& referral) override;
    io::Task<Entry> find_export(Caller caller, const std::string& path, Locations& elsewhere) override {
        return walk_to_export(caller, path, elsewhere, nullptr);
    }

    // security.cpp
    io::Task<Foothold> read_security(Caller caller, const Place& place) override;

    // metadata.cpp
    io::Task<Attributes> get_attributes(Caller caller, const FileHandle& handle) override;
    io::Task<Attributes> set_attributes(Caller caller, const FileHandle& handle,
                                        const AttributeChanges& changes, OpenContext* file) override;
    io::Task<Granted> access(Caller caller, const FileHandle& handle) override;
    io::Task<std::string> read_link(Caller caller, const FileHandle& handle) override;
    io::Task<SpaceUsage> space_usage(Caller caller, const FileHandle& handle) override;

    // names.cpp
    io::Task<Entry> lookup_parent(Caller caller, const FileHandle& directory) override;
    io::Task<Walked> walk(Caller caller, const FileHandle& directory,
                          std::span<const std::string> names) override;
    io::Task<Entry> make_node(Caller caller, const FileHandle& directory, const std::string& name,
                              const NewNode& node) override;
    io::Task<void> remove(Caller caller, const FileHandle& directory, const std::string& name,
                          bool is_directory, Victim victim) override;
    io::Task<void> rename(Caller caller, const FileHandle& from_directory, const std::string& from_name,
                          const FileHandle& to_directory, const std::string& to_name, Victim victim) override;
    io::Task<Attributes> link(Caller caller, const FileHandle& handle, const FileHandle& directory,
                              const std::string& name) override;
    io::Task<DirectoryPage> read_directory(Caller caller, const FileHandle& directory,
                                           const DirectoryCursor& cursor, bool with_details) override;

    // data.cpp
    io::Task<Opened> open(rpc::SharedCredential credential, NfsInodeRef inode, OpenMode mode,
                          DelegationId permitted_under) override {
        return state_.open(std::move(credential), std::move(inode), mode, permitted_under);
    }
    io::Task<Opened> create_new(rpc::SharedCredential credential, const FileHandle& directory,
                                const std::string& name, OpenMode mode, Creation creation) override;
    io::Task<std::optional<Attributes>> close(OpenContext& file) override { return state_.close(file); }
    DelegationId delegation_of(const NfsInode& inode) override { return state_.usable_delegation(inode); }
    io::Task<Verifier> commit(OpenContext& file, ServerId server) override;
    io::Task<WriteReply> copy(OpenContext& from, OpenContext& to, CopyRange range) override;
    io::Task<void> clone(OpenContext& from, OpenContext& to, CopyRange range) override;
    io::Task<uint64_t> seek(OpenContext& file, uint64_t offset, Content content) override;
    io::Task<void> set_space(OpenContext& file, uint64_t offset, uint64_t length, Content content) override;

    io::Task<void> set_lock(OpenContext& file, const FileLock& lock, bool will_wait) override {
        return state_.set_lock(file, lock, will_wait);
    }
    io::Task<std::optional<FileLock>> test_lock(OpenContext& file, const FileLock& lock) override {
        return state_.test_lock(file, lock);
    }
    bool holds_locks(const OpenContext& file, const LockOwner& owner) const override {
        return State::holds_locks(file, owner);
    }

    // takeover.cpp
    io::Task<void> prepare_takeover(Takeover& takeover) override;
    std::shared_ptr<OpenContext> inherit_open(rpc::SharedCredential credential, NfsInodeRef inode,
                                              OpenMode mode) override;
    Result<void> take_over(const Takeover& takeover) override;

    // read_write.cpp
    io::Task<ReadReply> read(OpenContext& file, uint64_t offset, io::Payload destination) override;
    io::Task<WriteReply> write(OpenContext& file, uint64_t offset, io::Payload source,
                               Stability stability) override;
    io::Task<ReadByName> read_by_name(Caller caller, const FileHandle& directory, NamedRead read) override;
    uint64_t stripe_left(const OpenContext& file, uint64_t offset) const override;
    std::unique_ptr<ChannelOps> make_channel_ops(rpc::Client& client) override;
    std::optional<IoTarget> target_for(const OpenContext& file) const override;
    void note_write_by_channel(const OpenContext& file) override { state_.note_change(file.handle); }

    // xattrs.cpp
    io::Task<std::string> get_xattr(Caller caller, const FileHandle& handle,
                                    const std::string& name) override;
    io::Task<void> set_xattr(Caller caller, const FileHandle& handle, const std::string& name,
                             const std::string& value, XattrMode mode) override;
    io::Task<void> remove_xattr(Caller caller, const FileHandle& handle, const std::string& name) override;
    io::Task<std::vector<std::string>> list_xattrs(Caller caller, const FileHandle& handle) override;

private:
    // The LOOKUPs of as many names as one COMPOUND has room for, beside five other operations.
    class Lookups {
    public:
        Lookups(Compound& compound, std::span<const std::string> names, const ChannelAttrs& channel,
                Step* before_last = nullptr);
        size_t count() const { return steps_.size(); }
        size_t succeeded() const;

    private:
        std::deque<Op<Lookup>> steps_;
    };

    Session& session() override { return session_; }
    State& state() override { return state_; }
    Idmap& idmap() override { return idmap_; }
    io::Task<ReadReply> read_here(OpenContext& file, uint64_t offset, io::Payload destination) override;
    io::Task<WriteReply> write_here(OpenContext& file, uint64_t offset, io::Payload source,
                                    Stability stability) override;
    State::FileRef file_with_layout(const FileHandle& handle) const;
    // Null unless the file's data may go by a layout.
    LayoutDriver* layouts_of(const OpenContext& file) const {
        return state_of(file).layout_type != LayoutType::none ? state_.layouts : nullptr;
    }

    io::Task<void> get_client_id(Caller caller);
    io::Task<void> learn_top(Caller caller);
    io::Task<void> negotiate_top(Caller caller, const std::string& path, gss::Negotiation& security);
    io::Task<rpc::AuthFlavors> flavors_of_top(Caller caller, const std::string& path);
    io::Task<Foothold> negotiate_at(Caller caller, const Place& place, gss::Negotiation& security);
    io::Task<Entry> walk_to_export(Caller caller, std::string path, Locations& elsewhere,
                                   gss::Negotiation* security);
    io::Task<void> learn_limits(Caller caller, const Options& options);
    void check_farewell_progress();
    // For a GETATTR that followed a change, and so may have failed by itself.
    io::Task<Attributes> attributes_or_ask(Caller caller, const FileHandle& handle, const Op<GetAttr>& given);
    io::Task<void> send_attributes(Caller caller, const FileHandle& handle, const SentAttributes& values,
                                   OpenContext* file, Op<GetAttr>& after, Op<GetAttr>* before = nullptr);
    // Runs a COMPOUND that changes the file's data or attributes.
    io::Task<void> change(const FileHandle& handle, Compound& compound, std::span<const StateUse> uses = {});
    void add_if_cacheable(Compound& compound, Op<GetAttr>& attributes) const;
    NewMode as_understood(NewMode mode) const;
    io::Task<void> prepare_removal(Caller caller, const FileHandle& directory, const std::string& name,
                                   Victim victim);
    // Null unless it is enough for I/O to name this stateid, with no care for locks or a recovery.
    const StateId* settled_stateid(const OpenContext& file) const;
    template <class Arguments>
    io::Task<void> run_between(std::string_view name, OpenContext& from, OpenContext& to,
                               Op<Arguments>& operation);
    Result<void> check_minor_version_2() const;
    Result<Name> user_xattr(const std::string& name) const;

    rpc::Environment& environment_;
    rpc::Client& client_;
    Session session_;
    Idmap idmap_;
    State state_;
    Callbacks callbacks_;
    StateManager state_manager_;
    rpc::TrunkingDetector trunking_;
    Entry top_; // of the server's name space
    Entry root_;
    Limits limits_;
    Bitmap supported_;
    bool owners_by_name_ = false;
    io::Timer farewell_timer_;
    uint64_t replies_seen_ = 0;
};

} // namespace nfsrdma::nfs4
