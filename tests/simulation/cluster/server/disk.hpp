// The file system that the server exports: names, owners, rights, and data that is stable or not yet.
#pragma once

#include <set>

#include "lib/proto/attributes.hpp"
#include "rpc/credential.hpp"
#include "tests/simulation/world.hpp"

namespace nfsrdma::simulation::cluster {

// Both versions number these alike, as far as both have them.
enum class Code : uint32_t {
    ok = 0,
    not_owner = 1,
    no_entry = 2,
    no_access = 13,
    exists = 17,
    not_directory = 20,
    is_directory = 21,
    no_space = 28,
    not_empty = 66,
    over_quota = 69,
    stale = 70,
    delay = 10008,
    same = 10009,
    denied = 10010,
    grace = 10013,
    stale_client_id = 10022,
    old_stateid = 10024,
    bad_stateid = 10025,
    not_same = 10027,
    no_grace = 10033,
    locks_held = 10037,
    open_mode = 10038,
    bad_session = 10052,
    complete_already = 10054,
    misordered = 10063,
    retry_uncached = 10068,
};

// Whom a call is from.
struct Origin {
    size_t client = 0;
    rpc::Identity user;
    io::TimePoint sent; // this copy of it
};

struct DiskFile {
    uint32_t number = 0;
    Attributes attributes;
    std::optional<uint32_t> shut_out; // a user to whom an ACL gives nothing, whatever the mode says
    std::map<std::string, uint32_t> entries;
    Blob cached, stable;
    io::TimePoint stale_from = io::never;
    std::optional<Verifier> created_with;
    bool may_run_out = false;                    // of space. The others have theirs reserved.
    std::map<uint32_t, size_t> refusals_by_user; // of WRITE and COMMIT
    size_t refusals = 0;
};

class Disk : io::NonMovable {
public:
    static constexpr uint32_t max_transfer = 1 << 20;

    // File times advance in steps of `tick`. A removed file's handle works for up to `linger`, as it does
    // while Linux's server has the file in its cache.
    Disk(World& world, io::Duration tick, io::Duration linger);

    static FileHandle handle_of(const DiskFile& file);
    // Null for a stale handle.
    DiskFile* find(io::ConstBytes handle);
    DiskFile* find(uint32_t number);
    DiskFile* child(const DiskFile& directory, const std::string& name);
    // Null if there is none. It checks no rights.
    DiskFile* at(std::string_view path);
    DiskFile& root() { return files_.begin()->second; }
    // For setting the scene. The file may have been there for a while.
    DiskFile& add(std::string_view path, uint32_t mode, uint32_t owner = 0, const Blob& contents = {});

    static uint32_t rights_of(const DiskFile& file, const rpc::Identity& user);
    // As Linux's nfsd_permission(), which lets an owner through.
    static Code check_io(const DiskFile& file, const rpc::Identity& user, uint32_t right);

    Code look_up(const Origin& origin, const DiskFile& directory, const std::string& name, DiskFile*& found);
    // With a verifier it is an exclusive create, which may be repeated.
    Code make(const Origin& origin, DiskFile& directory, const std::string& name, uint32_t mode,
              const std::optional<Verifier>& verifier, DiskFile*& made);
    Code link(const Origin& origin, DiskFile& file, DiskFile& directory, const std::string& name);
    Code remove(const Origin& origin, DiskFile& directory, const std::string& name);
    Code rename(const Origin& origin, DiskFile& from, const std::string& from_name, DiskFile& to,
                const std::string& to_name);
    Code set_attributes(const Origin& origin, DiskFile& file, std::optional<uint32_t> permissions,
                        std::optional<uint64_t> size);

    // Gives whether the data reaches the end of the file.
    bool read(const DiskFile& file, uint64_t offset, size_t count, Blob& data);
    // It may shorten `data`.
    Code write(const Origin& origin, DiskFile& file, uint64_t offset, io::ConstBytes& data, bool is_stable);
    Code commit(const Origin& origin, DiskFile& file);
    Verifier verifier() const;
    Time time_of_day() const;

    // Until then it refuses the WRITEs of everyone, or of one user.
    void fill(io::TimePoint until, std::optional<uint32_t> user = {});
    void refuse_next_commit() { refuses_commit_ = true; }
    void make_room();
    // A client has lost data, which its programs must hear of as they would of a refusal.
    void count_loss_by_client(std::span<const uint32_t> users);
    void restart();

    // Told of each change before it is made. `name` is empty unless one is made or removed.
    std::vector<std::function<void(const Origin&, const DiskFile& changed, std::string_view name)>> observers;
    size_t restarts = 0;

private:
    DiskFile& add_entry(DiskFile& directory, const std::string& name, uint32_t mode, uint32_t uid,
                        uint32_t gid);
    void drop_entry(DiskFile& directory, const std::string& name);
    static Code check_may_change(const DiskFile& directory, const rpc::Identity& user);
    void announce(const Origin& origin, const DiskFile& changed, std::string_view name = {}) const;
    void touch(DiskFile& file, bool is_modified);
    void lose_unstable_data(DiskFile& file);
    static Code refuse(const Origin& origin, DiskFile& file, Code code);
    size_t perhaps_fewer(size_t count);

    World& world_;
    const io::TimePoint start_;
    const io::Duration tick_, linger_;
    io::Duration last_stamp_{};
    std::map<uint32_t, DiskFile> files_;
    uint32_t last_number_ = 1;
    uint64_t verifier_ = 1;
    io::TimePoint full_until_;
    std::optional<uint32_t> full_for_;
    bool refuses_commit_ = false;
};

} // namespace nfsrdma::simulation::cluster
