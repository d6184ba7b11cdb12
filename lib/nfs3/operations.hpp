// The backend's operations, each in terms of NFSv3's procedures.
#pragma once

#include "lib/nfs3/convert.hpp"
#include "lib/nfs3/locks.hpp"
#include "lib/nfs3/procedure_call.hpp"
#include "rpc/trunking_detector.hpp"

namespace nfsrdma::nfs3 {

// Version 3 has no name for a server, so it is known by its answer for the root's handle. `path` may be null.
io::Task<rpc::TrunkingDetector::Verdict> detect_trunking_by_root(rpc::Client& client, rpc::Path* path,
                                                                 Caller mounter, const Entry& root);

struct GetAcl;

class Operations final : public Backend {
public:
    Operations(rpc::Environment& environment, rpc::Client& client, const Options& options)
        : environment_(environment),
          client_(client),
          locks_(environment, client, options, *this),
          trunking_(
              client,
              [this](rpc::Path& path) { return detect_trunking_by_root(client_, &path, {mounter_}, root_); }),
          acl_support_(options.acl ? AclSupport::unknown : AclSupport::unwanted),
          probing_acls_(environment.loop, 1) {}

    // Makes `path`, below the export, the root.
    io::Task<void> start(Caller caller, const Options& options, const FileHandle& exported,
                         std::string_view exported_path);
    void free_locks_of_dead_clients() { locks_.free_those_of_dead_clients(); }
    // `farewell` may block.
    void on_unmount(std::function<void()> farewell) { farewell_ = std::move(farewell); }

    const Entry& root() const override { return root_; }
    const Limits& limits() const override { return limits_; }
    std::string version() const override { return "3"; }
    bool needs_ticket(const FileHandle& /*handle*/) const override { return client_.uses_kerberos(); }
    io::Task<void> unmount() override;

    io::Task<Attributes> get_attributes(Caller caller, const FileHandle& handle) override;
    io::Task<Attributes> set_attributes(Caller caller, const FileHandle& handle,
                                        const AttributeChanges& changes, OpenContext* file) override;
    io::Task<Granted> access(Caller caller, const FileHandle& handle) override;
    io::Task<std::string> read_link(Caller caller, const FileHandle& handle) override;
    io::Task<SpaceUsage> space_usage(Caller caller, const FileHandle& handle) override;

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

    io::Task<Opened> open(rpc::SharedCredential credential, NfsInodeRef inode, OpenMode mode,
                          DelegationId permitted_under) override;
    io::Task<Opened> create_new(rpc::SharedCredential credential, const FileHandle& directory,
                                const std::string& name, OpenMode mode, Creation creation) override;
    io::Task<std::optional<Attributes>> close(OpenContext& file) override;
    io::Task<Verifier> commit(OpenContext& file, ServerId server) override;

    // acls.cpp
    Result<void> check_posix_acls() const override;
    io::Task<FoundAcls> get_posix_acls(Caller caller, const FileHandle& handle, bool is_directory) override;
    io::Task<Attributes> set_posix_acls(Caller caller, const Entry& file, const PosixAcls& acls) override;

    // read_write.cpp
    io::Task<ReadReply> read(OpenContext& file, uint64_t offset, io::Payload destination) override;
    io::Task<WriteReply> write(OpenContext& file, uint64_t offset, io::Payload source,
                               Stability stability) override;
    io::Task<ReadByName> read_by_name(Caller caller, const FileHandle& directory, NamedRead read) override;
    std::unique_ptr<ChannelOps> make_channel_ops(rpc::Client& client) override;
    std::optional<IoTarget> target_for(const OpenContext& file) const override;

    io::Task<void> set_lock(OpenContext& file, const FileLock& lock, bool will_wait) override {
        return locks_.set(file, lock, will_wait);
    }
    io::Task<std::optional<FileLock>> test_lock(OpenContext& file, const FileLock& lock) override {
        return locks_.test(file, lock);
    }
    bool holds_locks(const OpenContext& file, const LockOwner& owner) const override {
        return locks_.holds(file, owner);
    }
    Result<void> take_over(const Takeover& takeover) override { return locks_.take_over(takeover); }

private:
    enum class AclSupport : uint8_t { unwanted, unknown, absent, present };

    // The mode to create a file with, and the ACLs to give it then.
    struct Inheritance {
        uint32_t permissions = 0;
        PosixAcls acls;
    };

    io::Task<Attributes> attributes_or_ask(Caller caller, const FileHandle& handle,
                                           const PostOpAttributes& given);
    template <class Called>
    io::Task<Entry> make(ProcedureCall<Called>& request, const FileHandle& directory,
                         const std::string& name);
    template <class Called>
    io::Task<void> remove_with(Caller caller, const FileHandle& directory, const std::string& name);
    template <bool plus>
    io::Task<DirectoryPage> list(Caller caller, const FileHandle& directory, const DirectoryCursor& cursor);
    io::Task<Entry> make_file(Caller caller, const FileHandle& directory, const std::string& name,
                              uint32_t permissions, const Creation& creation);
    io::Task<Entry> make_other(Caller caller, const FileHandle& directory, const std::string& name,
                               const NewNode& node, uint32_t permissions);

    void follow_entries(const FileHandle& directory, const CacheData& changed) const;

    // acls.cpp
    io::Task<void> ask_for_acls(ProcedureCall<GetAcl>& request);
    template <class Called>
    io::Task<void> run_acl_call(ProcedureCall<Called>& request);
    io::Task<Inheritance> inheritance_in(Caller caller, const FileHandle& directory, NewMode mode,
                                         FileType type);
    io::Task<Entry> hand_down(Caller caller, Entry made, const Inheritance& inheritance);
    // These keep or drop the directory's known ACLs.
    void note_directory(const FileHandle& directory, const PostOpAttributes& seen) const;
    static void follow_acls(NfsInode& directory, const CacheData& changed);

    rpc::Environment& environment_;
    rpc::Client& client_;
    Locks locks_;
    rpc::TrunkingDetector trunking_;
    AclSupport acl_support_;
    io::Semaphore probing_acls_;

    const rpc::Credential* mounter_ = nullptr;
    Entry root_;
    Limits limits_{.earliest_second = 0, .latest_second = UINT32_MAX};
    bool has_readdirplus_ = true;
    std::function<void()> farewell_;
};

} // namespace nfsrdma::nfs3
