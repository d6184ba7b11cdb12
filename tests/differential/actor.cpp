#include "tests/differential/actor.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>

namespace nfsrdma::differential {

Actor::Actor(Side& own_side, const User& own_user) : side(own_side), user(own_user) {
    sem_init(&started_, 0, 0);
    sem_init(&finished_, 0, 0);
    thread_ = std::thread(&Actor::serve, this);
    sem_wait(&finished_);
}

Actor::~Actor() {
    work_ = nullptr;
    sem_post(&started_);
    thread_.join();
}

// The C library's wrappers would change every thread. A table of descriptors is also an owner of fcntl locks.
void Actor::serve() {
    if (unshare(CLONE_FILES | CLONE_FS) != 0 ||
        syscall(SYS_setgroups, user.groups.size(), user.groups.data()) != 0 ||
        syscall(SYS_setresgid, user.gid, user.gid, user.gid) != 0 ||
        syscall(SYS_setresuid, user.uid, user.uid, user.uid) != 0) {
        std::perror("differential: cannot become another user");
        _exit(2);
    }
    sem_post(&finished_);
    while (sem_wait(&started_) == 0 && work_ != nullptr) {
        outcome_ = (*work_)(*this);
        sem_post(&finished_);
    }
}

void Actor::start(const Work& work) {
    work_ = &work;
    sem_post(&started_);
}

std::optional<Outcome> Actor::finish() {
    constexpr time_t patience = 120;
    timespec deadline{};
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += patience;
    if (sem_timedwait(&finished_, &deadline) != 0) return std::nullopt;
    return std::move(outcome_);
}

Outcome Actor::close(size_t slot) {
    return status_of(::close(std::exchange(descriptors.at(slot), {}).fd));
}

Outcome Actor::unmap(size_t slot) {
    const Mapping mapping = std::exchange(mappings.at(slot), {});
    if (mapping.start == nullptr) return {EBADF, {}};
    Outcome synced = status_of(mapping.is_dirty ? msync(mapping.start, mapping.size, MS_SYNC) : 0);
    munmap(mapping.start, mapping.size);
    return synced;
}

std::vector<Hold*> Actor::holds() {
    std::vector<Hold*> all{&directory};
    for (Hold& hold : descriptors) all.push_back(&hold);
    for (Hold& hold : mappings) all.push_back(&hold);
    std::erase_if(all, [](const Hold* hold) { return hold->inode == 0; });
    return all;
}

Hold hold_on(int fd, int flags) {
    struct statx status{};
    statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_TYPE, &status);
    return {.inode = status.stx_ino, .type = static_cast<mode_t>(status.stx_mode & S_IFMT), .flags = flags};
}

} // namespace nfsrdma::differential
