// The backend's operations, each in terms of NFSv3's procedures.
#pragma once

#include "lib/nfs3/data_calls.hpp"
#include "lib/nfs3/locks.hpp"
#include "rpc/path_vetter.hpp"

namespace nfsrdma::nfs3 {

class Operations final : public Backend {
public:
    Operations(rpc::Environment& environment, rpc::Client& client, const Options& options)
        : environment_(environment),
          client_(client),
          locks_(environment, client, options, *this),
          vetter_(client,
                  [this](rpc::Path& path) { return vet_by_root(client_, &path, {mounter_}, root_); }) {}

    // Makes `path`, below the export, the root.
    io::Task<void> start(Caller caller, const Options& options, const FileHandle& exported,
                         std::string_view exported_path);
    void free_locks_of_dead_clients() { locks_.free_those_of_dead_clients(); }
    // `farewell` may block.
    void on_unmount(std::function<void()> farewell) { farewell_ = std::move(farewell); }

    const Entry& root() const override { return root_; }
    const Limits& limits() const override { return limits_; }
    std::string version() const override { return "3"; }
    io::Task<void> unmount() override;

    io::Task<Attributes> get_attributes(Caller caller, const FileHandle& handle) override;
    io::Task<Attributes> set_attributes(Caller caller, const FileHandle& handle,
                                        const AttributeChanges& changes, OpenFile* file) override;
    io::Task<Granted> access(Caller caller, const FileHandle& handle) override;
    io::Task<std::string> read_link(Caller caller, const FileHandle& handle) override;
    io::Task<SpaceUsage> space_usage(Caller caller, const FileHandle& handle) override;

    io::Task<Walked> walk(Caller caller, const FileHandle& directory,
                          std::span<const std::string> names) override;
    io::Task<Entry> make_node(Caller caller, const FileHandle& directory, const std::string& name,
                              const NewNode& node) override;
    io::Task<void> remove(Caller caller, const FileHandle& directory, const std::string& name,
                          bool is_directory) override;
    io::Task<void> rename(Caller caller, const FileHandle& from_directory, const std::string& from_name,
                          const FileHandle& to_directory, const std::string& to_name) override;
    io::Task<Attributes> link(Caller caller, const FileHandle& handle, const FileHandle& directory,
                              const std::string& name) override;
    io::Task<DirectoryPage> read_directory(Caller caller, const FileHandle& directory,
                                           const DirectoryCursor& cursor, bool with_details) override;

    io::Task<Opened> open(rpc::SharedCredential credential, const FileHandle& handle, OpenMode mode) override;
    io::Task<Opened> create_new(rpc::SharedCredential credential, const FileHandle& directory,
                                const std::string& name, OpenMode mode, Creation creation) override;
    io::Task<void> close(OpenFile& file) override;

    io::Task<ReadReply> read(OpenFile& file, uint64_t offset, io::Payload destination) override;
    io::Task<WriteReply> write(OpenFile& file, uint64_t offset, io::Payload source,
                               Stability stability) override;
    io::Task<Verifier> commit(OpenFile& file) override;
    io::Task<ReadByName> read_by_name(Caller caller, const FileHandle& directory,
                                      std::span<const std::string> names, io::Payload destination) override;

    // carrier.cpp
    std::unique_ptr<Carrier> make_carrier(rpc::Client& client) const override;
    std::optional<Ticket> ticket_for(const OpenFile& file) const override;

    io::Task<void> set_lock(OpenFile& file, const Lock& lock, bool will_wait) override {
        return locks_.set(file, lock, will_wait);
    }
    io::Task<std::optional<Lock>> test_lock(OpenFile& file, const Lock& lock) override {
        return locks_.test(file, lock);
    }
    bool holds_locks(const OpenFile& file, const LockOwner& owner) const override {
        return locks_.holds(file, owner);
    }

private:
    io::Task<Attributes> attributes_or_ask(Caller caller, const FileHandle& handle,
                                           const PostOpAttributes& given);
    template <class Called>
    io::Task<Entry> make(Request<Called>& request, const FileHandle& directory, const std::string& name);
    template <class Called>
    io::Task<void> remove_with(Caller caller, const FileHandle& directory, const std::string& name);
    template <bool plus>
    io::Task<DirectoryPage> list(Caller caller, const FileHandle& directory, const DirectoryCursor& cursor);
    io::Task<Entry> make_file(Caller caller, const FileHandle& directory, const std::string& name,
                              Creation creation);

    rpc::Environment& environment_;
    rpc::Client& client_;
    Locks locks_;
    rpc::PathVetter vetter_;

    const rpc::Credential* mounter_ = nullptr;
    Entry root_;
    Limits limits_;
    bool has_readdirplus_ = true;
    std::function<void()> farewell_;
};

} // namespace nfsrdma::nfs3
