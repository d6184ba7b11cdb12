// One client of the library, and the folder that it has mounted, as a Tree.
#pragma once

#include <atomic>
#include <mutex>

#include "cli/interruption.hpp"
#include "cli/output.hpp"
#include "cli/tree.hpp"

namespace nfsrdma::cli {

class Remote;

// It must not outlive its Remote.
class RemoteFile final : public File {
public:
    RemoteFile(const Remote& remote, const std::string& path, int flags, uint32_t mode);
    RemoteFile(const RemoteFile&) = delete;
    RemoteFile& operator=(const RemoteFile&) = delete;
    ~RemoteFile() override;

    nfsrdma_file* handle() const { return file_.native(); }
    // For what a C function has just returned on this thread.
    int64_t check(int64_t result, const char* action) const;

    size_t read(std::span<char> buffer, uint64_t offset) override;
    void write(std::span<const char> data, uint64_t offset) override;
    void resize(uint64_t size) override;
    Attributes attributes() override;
    bool set_owner(uint32_t uid, uint32_t gid) override;
    void set_mode(uint32_t mode) override;
    void set_times(const Attributes& like) override;
    void sync() override;
    void sync_and_close() override;

private:
    const Remote& remote_;
    std::string path_;
    nfsrdma::File file_;
};

// Its paths start with a slash, at the mounted folder.
class Remote final : public Tree, public std::enable_shared_from_this<Remote> {
public:
    // Sends nothing yet. A bad URL or option is a UsageError.
    Remote(const std::string& url, const std::string& options);
    Remote(const Remote&) = delete;
    Remote& operator=(const Remote&) = delete;
    ~Remote() override;

    void mount(const std::string& folder);
    const Client& client() const { return client_; }
    std::string setting(const char* name) const;
    // What was negotiated, for people.
    std::string summary() const;
    std::vector<Export> exports() const;
    Space space(const std::string& path) const;
    // No umask is added to `mode`.
    void make_folder_with(const std::string& path, uint32_t mode) const;
    // Nothing if a link leads out of the mounted folder.
    std::optional<std::string> real_path(const std::string& path) const;

    // The folder from which a path's last name is reached, and the way from there.
    struct Start {
        std::shared_ptr<const Directory> folder;
        std::string rest;
    };
    Start start_of(const std::string& path) const;
    // Gives the value, or throws a Failure.
    template <class T>
    auto check(Result<T> result, const char* action, const std::string& path) const {
        if (!result) throw failure(result.error(), action, path);
        return *std::move(result);
    }

    // Registered memory, which is kept for the next borrower. It must be let go before the Remote is.
    using Memory = std::unique_ptr<char, std::function<void(char*)>>;
    Memory borrow(size_t size);

    std::string describe(const std::string& path) const override;
    std::string absolute(const std::string& path) const override;
    std::shared_ptr<void> hold_folder(const std::string& path) override;
    std::optional<Attributes> find(const std::string& path) override;
    // The library keeps no attributes.
    std::optional<Attributes> find_afresh(const std::string& path) override { return find(path); }
    bool may_renumber(const std::string& /*path*/) override { return false; }
    std::vector<Entry> list(const std::string& path) override;
    std::string read_link(const std::string& path) override;
    void check_writable(const std::string& path) override;
    std::unique_ptr<File> open(const std::string& path, Follow follow) override;
    std::unique_ptr<File> open_to_write(const std::string& path) override;
    std::optional<Xattrs> xattrs(const std::string& path) override;
    Xattrs visible_xattrs(const std::string& path) override;
    Xattrs user_xattrs(const std::string& path) override;
    std::optional<std::string> read_acl(const std::string& path, const char* name) override;
    bool set_xattr(const std::string& path, const std::string& name, const std::string& value) override;
    bool remove_xattr(const std::string& path, const std::string& name) override;
    std::unique_ptr<File> create(const std::string& path, uint32_t mode, Umask umask) override;
    void make_folder(const std::string& path, uint32_t mode) override;
    void make_link(const std::string& path, const std::string& target) override;
    void make_special(const std::string& path, const Attributes& like) override;
    void make_hard_link(const std::string& path, const std::string& existing) override;
    void rename(const std::string& from, const std::string& to) override;
    void unlink(const std::string& path) override;
    void remove_folder(const std::string& path) override;
    bool set_owner(const std::string& path, uint32_t uid, uint32_t gid) override;
    void set_mode(const std::string& path, uint32_t mode) override;
    void set_times(const std::string& path, const Attributes& like) override;
    // A server makes each change of a name stable before it answers.
    void sync_folder(const std::string& /*path*/) override {}

private:
    static void log(const char* line, void* self);
    Failure failure(const Error& error, const char* action, const std::string& path) const;

    Client client_;
    std::optional<OnSignal> cancellation_;
    std::string host_;
    std::string folder_;
    std::atomic<bool> is_mounted_ = false;
    std::shared_ptr<const Directory> root_;
    mutable std::mutex held_mutex_;
    std::map<std::string, std::shared_ptr<const Directory>, std::less<>> held_;
    std::mutex memory_mutex_;
    std::vector<Buffer> all_memory_;
    std::vector<std::pair<size_t, char*>> idle_memory_;
};

// Of two places, one of which must be remote.
inline Remote& remote_of(const Place& one, const Place& other) {
    auto* first = dynamic_cast<Remote*>(one.tree.get());
    return first != nullptr ? *first : dynamic_cast<Remote&>(*other.tree);
}

// Gives the value, or throws a Failure in the library's own words.
template <class T>
auto check_plainly(Result<T> result) {
    if (!result) throw Failure(result.error().code, result.error().message);
    return *std::move(result);
}

// How long tidying up after a failure waits for a server.
constexpr std::chrono::seconds patience_for_tidying{10};

} // namespace nfsrdma::cli
