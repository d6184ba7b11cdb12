// One user on one mount: a thread with its own identity, descriptors, umask and working directory.
#pragma once

#include <semaphore.h>
#include <sys/types.h>

#include <array>
#include <functional>
#include <thread>

#include "tests/differential/outcome.hpp"

namespace nfsrdma::differential {

struct User {
    const char* name;
    uid_t uid;
    gid_t gid;
    std::array<gid_t, 2> groups;
};

inline constexpr gid_t team = 2100;
inline constexpr size_t root = 0;
inline constexpr std::array<User, 4> users{{{"root", 0, 0, {0, 0}},
                                            {"ann", 1001, 2001, {2001, team}},
                                            {"bob", 1002, 2002, {2001, team}},
                                            {"cyd", 1003, 2003, {2003, 2003}}}};

// A descriptor's, mapping's or working directory's hold on a file.
struct Hold {
    ino_t inode = 0; // 0 for nothing
    mode_t type = 0;
    int flags = 0;
    std::string rights; // at the open
    // The server checks each READ and WRITE, so what works after a change of rights depends on the cache.
    bool may_be_refused = false;
    // The server no longer has it, so any answer about it comes from the cache.
    bool is_gone = false;
};

struct Descriptor : Hold {
    int fd = -1;
    off_t written_end = 0; // since its last fsync, at most
};

struct Mapping : Hold {
    char* start = nullptr;
    size_t size = 0;
    bool is_shared = false;
    bool is_writable = false;
    bool is_dirty = false;
};

struct Side;

class Actor {
public:
    using Work = std::function<Outcome(Actor&)>;

    Actor(Side& own_side, const User& own_user);
    Actor(const Actor&) = delete;
    Actor& operator=(const Actor&) = delete;
    ~Actor();

    // `work` must live until `finish` returns.
    void start(const Work& work);
    // Nothing if the call hangs.
    std::optional<Outcome> finish();

    int fd(size_t slot) const { return descriptors.at(slot).fd; }
    Outcome close(size_t slot);
    // With msync, since nothing else says when a mapping's stores reach the server.
    Outcome unmap(size_t slot);
    std::vector<Hold*> holds();

    Side& side;
    const User& user;
    std::array<Descriptor, 4> descriptors;
    std::array<Mapping, 2> mappings;
    Hold directory; // nothing while it is the episode's folder

private:
    void serve();

    sem_t started_{};
    sem_t finished_{};
    const Work* work_ = nullptr;
    Outcome outcome_;
    std::thread thread_;
};

// It asks the file system nothing.
Hold hold_on(int fd, int flags);

} // namespace nfsrdma::differential
