// Users with and without rights share one client's caches. Each must get just what the server would allow.
#include "lib/config/text.hpp"
#include "tests/simulation/cluster/scenarios/scenario.hpp"

namespace nfsrdma::simulation::cluster {
namespace {

constexpr uint32_t file_owner = Cluster::first_user;
constexpr uint32_t outsider = file_owner + 2;
constexpr uint32_t team = 2000;
constexpr size_t file_size = 100;
constexpr size_t most_visits = 8;

class Access final : public Scenario {
public:
    Access(Cluster& cluster, std::string directory)
        : Scenario(cluster, std::move(directory)),
          site_(cluster.any_site()),
          contents_(dice_.bytes(file_size)) {
        add_tree("/acl", 0755).shut_out = outsider;
        add_tree("/private", 0700);
        add_tree("/team", 0770).attributes.gid = team;
        disk_.add(directory_ + "/read-only", S_IFREG | 0444, file_owner, contents_);
        disk_.add(directory_ + "/secret", S_IFREG | 0600, file_owner, contents_);
        disk_.add(directory_ + "/fifo", S_IFIFO | dice_.pick<uint32_t>({0600, 0644}), file_owner);
        for (uint32_t user = file_owner; user <= outsider; ++user) {
            cluster.spawn_series(dice_.between(1, 2), [this, user]() -> Process& {
                return cluster_.spawn(site_, user, true, std::bind_front(&Access::visit, this));
            });
        }
    }

    void check_outcome() override {
        check("promise: a read-only file keeps its data",
              disk_.at(directory_ + "/read-only")->stable == contents_, "a read-only file was truncated");
    }

private:
    DiskFile& add_tree(const std::string& name, uint32_t permissions) {
        const std::string top = directory_ + name;
        DiskFile& gate = disk_.add(top, S_IFDIR | permissions, file_owner);
        disk_.add(top + "/inner", S_IFDIR | 0777, file_owner);
        disk_.add(top + "/inner/file", S_IFREG | 0666, file_owner, contents_);
        return gate;
    }

    // As the server would judge a walk from the root, and then these rights to what it leads to.
    bool allows(const rpc::Identity& user, std::string_view path, uint32_t needed) {
        const DiskFile* file = &disk_.root();
        for (const std::string_view name : text::split(path, "/")) {
            if ((Disk::rights_of(*file, user) & rights::lookup) == 0) return false;
            file = disk_.child(*file, std::string(name));
        }
        return (Disk::rights_of(*file, user) & needed) == needed;
    }

    // `kind` says in a complaint what stood in the way.
    io::Task<void> attempt(Process& process, std::string_view kind, std::string path, uint32_t needed,
                           io::Task<void> call) {
        const bool is_allowed = allows(process.thread.user, path, needed);
        const Result<void> outcome = co_await call;
        if (process.thread.is_killed) co_return failure(EINTR);
        if (is_allowed) {
            world_.note("promise: what the server allows succeeds");
            co_return outcome;
        }
        check("promise: what the server would refuse fails", !outcome,
              fmt::format("a user got past {}", kind));
        co_return outcome.error().code() == EACCES ? Result<void>() : outcome;
    }

    io::Task<void> visit(Process& process) {
        const std::string name = dice_.pick<std::string>({"/acl", "/acl", "/private", "/team"});
        for (size_t left = dice_.between(2, most_visits); left > 0; --left) {
            CO_TRY(co_await process.rest(100us, 2ms, 30ms));
            if (dice_.percent(40)) process.thread.user.groups.assign(dice_.below(2), team);
            auto visiting = dice_.percent(70) ? visit_tree(process, name) : visit_file(process);
            CO_TRY(co_await visiting);
        }
        co_return {};
    }

    io::Task<void> visit_tree(Process& process, std::string name) {
        const std::string_view kind = name == "/acl"    ? "a directory's ACL"
                                      : name == "/team" ? "a directory's group"
                                                        : "a directory's mode";
        const std::string inner = directory_ + name + "/inner";
        const std::string file = inner + "/file";
        switch (dice_.below(5)) {
        case 0: return attempt(process, kind, file, 0, stat(process, file, name == "/acl"));
        case 1: return attempt(process, kind, file, rights::read, read(process, file));
        case 2: return attempt(process, kind, file, rights::modify, process.truncate(file, file_size));
        case 3: return attempt(process, kind, inner, rights::read, process.list(inner));
        default: return attempt(process, kind, inner, rights::modify, create_or_remove(process, inner));
        }
    }

    io::Task<void> visit_file(Process& process) {
        const std::string read_only = directory_ + "/read-only";
        const std::string secret = directory_ + "/secret";
        const std::string fifo = directory_ + "/fifo";
        const bool writes = dice_.percent(50);
        const int flags = writes ? O_WRONLY : O_RDONLY;
        switch (dice_.below(process.host.has_kernel() ? 5 : 3)) {
        case 0:
            return attempt(process, "a read-only file's mode", read_only, rights::modify,
                           process.truncate(read_only, 0));
        case 1:
            return attempt(process, "a read-only file's mode", read_only, rights::modify,
                           open(process, read_only, flags | O_TRUNC));
        case 2: return attempt(process, "a file's mode", secret, rights::read, read(process, secret));
        default:
            return attempt(process, "a FIFO's mode", fifo, writes ? rights::modify : rights::read,
                           open(process, fifo, flags | O_NONBLOCK));
        }
    }

    static io::Task<void> open(Process& process, std::string path, int flags) {
        CO_ASSIGN(const int fd, co_await process.open(path, flags));
        co_return co_await process.close(fd);
    }

    // Behind an ACL alone, the kernel answers it by itself for 10 ms after another's read.
    io::Task<void> stat(Process& process, std::string path, bool is_behind_acl) {
        const io::TimePoint start = world_.now();
        CO_TRY(co_await process.stat(path));
        const bool is_excused = is_behind_acl && (reads_ > 0 || start <= last_read_ + 10ms);
        if (is_excused && !allows(process.thread.user, path, 0)) co_return failure(EACCES);
        co_return {};
    }

    io::Task<void> read(Process& process, std::string path) {
        CO_ASSIGN(const int fd, co_await process.open(path, O_RDONLY));
        ++reads_;
        const Result<Blob> found = co_await process.read(fd, 0, file_size);
        --reads_;
        last_read_ = world_.now();
        CO_TRY(found);
        require(*found == contents_, "a file that nobody writes has changed");
        co_return co_await process.close(fd);
    }

    io::Task<void> create_or_remove(Process& process, std::string inner) {
        const std::string path = fmt::format("{}/new{}", inner, ++files_made_);
        if (dice_.percent(50)) co_return co_await open(process, path, O_WRONLY | O_CREAT);
        disk_.add(path, S_IFREG | 0666, file_owner);
        const size_t restarts = disk_.restarts;
        const Result<void> removed = co_await process.unlink(path);
        co_return excuse_repeat(removed, restarts);
    }

    Site& site_;
    const Blob contents_;
    size_t files_made_ = 0;
    size_t reads_ = 0; // in progress
    io::TimePoint last_read_;
};

} // namespace

std::unique_ptr<Scenario> start_access(Cluster& cluster, std::string directory) {
    return std::make_unique<Access>(cluster, std::move(directory));
}

} // namespace nfsrdma::simulation::cluster
