#include "fuse/control.hpp"

#include "fuse/polling.hpp"
#include "lib/base/daemon_link.hpp"
#include "lib/config/settings.hpp"

namespace nfsrdma::fuse {
namespace {

using namespace std::chrono_literals;
namespace request = base::daemon_request;

constexpr io::Duration look_again_after = 5ms;
constexpr io::Duration patience_for_request = 2s;
constexpr io::Duration patience_for_server = 3s;
constexpr io::Duration pause_without_descriptors = 1s;
// Other users cannot use up the daemon's descriptors, nor keep root out.
constexpr size_t most_strangers = 32;

std::string draft_in(const std::string& folder) {
    return base::record_file_in(folder) + ".new";
}

bool is_own_folder(const std::string& folder) {
    struct stat status{};
    return lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

void remove_folder(const std::string& folder) {
    unlink(draft_in(folder).c_str());
    unlink(base::record_file_in(folder).c_str());
    unlink(base::socket_in(folder).c_str());
    rmdir(folder.c_str());
}

// Those of this user's dead daemons whose mounts have gone. A daemon listens before it writes its record.
void remove_stale_folders(const std::vector<base::MountInfo>& mounts, dev_t reused) {
    std::vector<std::string> in_use;
    for (const base::MountInfo& mount : mounts) {
        if (mount.is_fuse() && mount.device != reused)
            in_use.push_back(base::mount_folder_stem(mount.device));
    }
    for (const std::string& folder : base::matching(std::string(base::mount_folder_prefix) + "*")) {
        if (is_own_folder(folder) &&
            std::ranges::count(in_use, folder.substr(0, folder.rfind('.') + 1)) == 0 &&
            access(base::record_file_in(folder).c_str(), F_OK) == 0 &&
            base::DaemonLink(folder).silence() == base::DaemonLink::Silence::dead)
            remove_folder(folder);
    }
}

// A predecessor's is replaced in one step.
Result<void> write_record(const std::string& folder, const std::string& text) {
    const std::string path = draft_in(folder);
    unlink(path.c_str());
    TRY_ASSIGN(
        const io::Descriptor file,
        io::Descriptor::adopt(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644), "open"));
    errno = ENOSPC; // for a short write
    if (fchmod(file.get(), 0644) != 0 || write(file.get(), text.data(), text.size()) != std::ssize(text))
        return Error::from_errno("write");
    if (rename(path.c_str(), base::record_file_in(folder).c_str()) != 0) return Error::from_errno("rename");
    return {};
}

// Whether the first process sees the mount, as its neighbours then do, but has another /dev/shm.
bool hides_ring(const std::vector<base::MountInfo>& own, dev_t mounted) {
    const std::vector<base::MountInfo> outer = base::read_mountinfo(std::ifstream("/proc/1/mountinfo"));
    const auto shared_memory = [](const std::vector<base::MountInfo>& mounts) {
        const base::MountInfo* mount = base::topmost_at(mounts, "/dev/shm");
        return mount != nullptr ? std::pair(mount->device, mount->root) : std::pair<dev_t, std::string>();
    };
    return std::ranges::count(outer, mounted, &base::MountInfo::device) > 0 &&
           shared_memory(outer) != shared_memory(own);
}

bool is_stranger(int peer) {
    ucred who{};
    socklen_t size = sizeof who;
    return getsockopt(peer, SOL_SOCKET, SO_PEERCRED, &who, &size) != 0 ||
           (who.uid != 0 && who.uid != geteuid());
}

// Empty if none has come.
std::string request_from(int peer) {
    std::array<char, 256> text{};
    const ssize_t size = std::max<ssize_t>(recv(peer, text.data(), text.size(), 0), 0);
    return base::Fields::decode({text.data(), static_cast<size_t>(size)})
        .value_or(base::Fields())
        .first("request");
}

void tell(int peer, const base::Fields& fields) {
    const std::string text = fields.encode();
    send(peer, text.data(), text.size(), MSG_NOSIGNAL);
}

} // namespace

Control::Control(Mount& mount, Device& device, Handover& handover)
    : mount_(mount),
      device_(device),
      handover_(handover),
      loop_(mount.superblock().loop()),
      watch_(loop_, io::Callback::to<&Control::on_connection>(this)),
      pause_timer_(loop_, io::Callback::to<&Control::on_connection>(this)),
      conversations_(loop_),
      strangers_(loop_) {}

Control::~Control() {
    if (!folder_.empty() &&
        std::ranges::count(base::read_mountinfo(), mounted_, &base::MountInfo::device) == 0)
        remove_folder(folder_);
}

Result<void> Control::make_folder(const std::vector<base::MountInfo>& mounts) {
    remove_stale_folders(mounts, mounted_);
    std::string folder = base::mount_folder_stem(mounted_) + "XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) return Error::from_errno("cannot make a folder in /dev/shm");
    folder_ = folder;
    return {};
}

Result<void> Control::start(dev_t mounted, const std::string& asked, const std::string& former_folder) {
    const bool is_shared = device_.is_shared();
    mounted_ = mounted;
    const std::vector<base::MountInfo> mounts = base::read_mountinfo();
    const auto listed = std::ranges::find(mounts, mounted, &base::MountInfo::device);
    const rpc::Environment& environment = mount_.superblock().environment;
    const trace::Tracer& tracer = environment.tracer;
    if (!tracer.obstacle().empty()) {
        environment.warn("nfsrdma-stat cannot see this mount: " + tracer.obstacle());
    } else if (hides_ring(mounts, mounted)) {
        environment.warn(
            "nfsrdma-stat sees this mount only from the daemon's namespace, which has its own /dev/shm");
    }
    if (is_own_folder(former_folder)) {
        folder_ = former_folder;
        unlink(base::socket_in(folder_).c_str());
    } else {
        TRY(make_folder(mounts));
    }

    Options agreed = mount_.agreed_options();
    agreed.mount.allow_other = is_shared;
    // Only on an inherited mount is it the daemon that refuses changes.
    const std::string access = agreed.read_only ? "ro," : "";
    const base::MountRecord record{agreed.source(),
                                   access + asked,
                                   access + list_settings(agreed),
                                   mount_.addresses(),
                                   listed != mounts.end() ? base::listing_of(*listed) : "",
                                   tracer.path(),
                                   tracer.obstacle()};
    Result<void> published = listen_in_folder();
    if (published) published = write_record(folder_, record.encode());
    if (!published) {
        remove_folder(std::exchange(folder_, ""));
        return published.error().prefixed("cannot write to /dev/shm");
    }
    if (is_shared) chmod(folder_.c_str(), 0755);
    return watch_.start(listener_.get(), EPOLLIN);
}

Result<void> Control::listen_in_folder() {
    TRY_ASSIGN(listener_, io::Descriptor::adopt(
                              socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"));
    const sockaddr_un address = base::socket_address_in(folder_);
    if (bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
        chmod(base::socket_in(folder_).c_str(), 0666) != 0 || listen(listener_.get(), SOMAXCONN) != 0)
        return Error::from_errno("listen");
    return {};
}

io::Task<void> Control::stop() {
    is_stopping_ = true;
    watch_.stop();
    pause_timer_.stop();
    listener_ = {};
    (void)co_await strangers_.join();
    co_return co_await conversations_.join();
}

void Control::on_connection() {
    io::Descriptor peer(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    // The connection stays queued, and the loop would spin on it.
    const bool lacks_means = !peer && errno != EAGAIN && errno != ECONNABORTED && errno != EINTR;
    watch_.change(lacks_means ? 0 : uint32_t{EPOLLIN});
    if (lacks_means) pause_timer_.start_after(pause_without_descriptors);
    if (!peer) return;
    if (!is_stranger(peer.get())) return conversations_.spawn(converse(std::move(peer)));
    if (strangers_.running() < most_strangers) strangers_.spawn(converse(std::move(peer)));
}

io::Task<void> Control::converse(io::Descriptor peer) {
    const io::TimePoint deadline = loop_.now() + patience_for_request;
    std::string asked;
    while ((asked = request_from(peer.get())).empty()) {
        if (is_stopping_ || has_hung_up(peer.get()) || loop_.now() > deadline) co_return {};
        co_await io::Sleep(loop_, look_again_after);
    }
    tell(peer.get(), {});
    auto answered = co_await answer(asked, peer.get());
    if (!answered) answered = base::Fields{{{"error", answered.error().message()}}};
    tell(peer.get(), *answered);
    co_return {};
}

io::Task<base::Fields> Control::answer(std::string asked, int peer) {
    if (asked == request::status) co_return co_await report_status();
    if (is_stranger(peer))
        co_return Error(Layer::usage, EPERM, "the daemon takes that only from root and its own user");
    if (asked == request::flush || asked == request::settle) {
        CO_TRY(co_await await_stable(peer, asked == request::settle));
    } else if (asked == request::sync || asked == request::async) {
        device_.connection().set_synchronous(asked == request::sync);
    } else if (asked == request::upgrade) {
        CO_TRY(co_await upgrade(peer));
    } else {
        co_return Error(Layer::usage, ENOTSUP, "the daemon is of another version");
    }
    co_return base::Fields();
}

// Whatever a destructor would give up is the new daemon's by now.
io::Task<void> Control::upgrade(int peer) {
    rpc::Environment& environment = mount_.superblock().environment;
    const Result<base::Fields> done = co_await handover_.run();
    if (!done) {
        environment.warn("not upgraded: " + done.error().message());
        co_return done.error();
    }
    listener_ = {};
    environment.tracer.remove_file();
    tell(peer, *done);
    _exit(0);
}

io::Task<base::Fields> Control::report_status() {
    io::Cancellation patience(loop_, loop_.now() + patience_for_server);
    auto calling = mount_.server_answers().under(&patience);
    CO_ASSIGN(const bool answers, co_await calling);
    base::Fields fields;
    fields.values.emplace("server_answers", answers ? "1" : "0");
    for (const std::string& path : mount_.describe_paths()) fields.values.emplace("path", path);
    co_return fields;
}

// The kernel sends a mapping's last pages, and then its RELEASE, in the background, even after it has made
// the mount read-only. As with syncfs(2), a loss is reported once, unless it was earlier and an fsync has
// told of it.
io::Task<void> Control::await_stable(int peer, bool outlasts_writers) {
    vfs::WriteBackSet& write_backs = mount_.superblock().write_backs;
    const uint64_t errors_before =
        write_backs.has_unseen_errors() ? errors_reported_ : write_backs.error_count();
    while (device_.has_writers() ? outlasts_writers : write_backs.bytes_held() > 0) {
        if (is_stopping_ || has_hung_up(peer))
            co_return Error(Layer::usage, ESHUTDOWN, "the daemon is ending");
        write_backs.sync_dirty_files();
        co_await io::Sleep(loop_, look_again_after);
    }
    if (device_.has_writers()) {
        errors_reported_ = errors_before;
        co_return {};
    }
    errors_reported_ = write_backs.error_count();
    if (errors_reported_ == errors_before) co_return {};
    co_return Error(Layer::nfs, EIO, "some written data did not reach the server")
        .with_remedy("the daemon's log says why; a second remount accepts the loss");
}

} // namespace nfsrdma::fuse
