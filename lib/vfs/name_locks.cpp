#include "lib/vfs/name_locks.hpp"

namespace nfsrdma::vfs {
namespace {

// No name holds a slash.
std::string key_for(const FileHandle& directory, const std::string& name) {
    const auto [server, bytes] = directory.key();
    return (name + '/' + std::to_string(static_cast<unsigned>(server)) + '/').append(bytes);
}

} // namespace

io::Task<NameLocks::Guard> NameLocks::lock(std::string key, size_t shares) {
    const auto known = in_use_.try_emplace(std::move(key)).first;
    Guard guard{known->second.lock(), {}};
    if (!guard.name) {
        const auto forget = [this, known](const io::Semaphore* unused) {
            in_use_.erase(known);
            delete unused;
        };
        guard.name =
            std::shared_ptr<io::Semaphore>(new io::Semaphore(loop_, io::Semaphore::everything), forget);
        known->second = guard.name;
    }
    CO_ASSIGN(guard.permit, co_await guard.name->acquire_unless_cancelled(shares));
    co_return guard;
}

io::Task<NameLocks::Guard> NameLocks::to_look(const FileHandle& directory, const std::string& name) {
    return lock(key_for(directory, name), 1);
}

io::Task<NameLocks::Guard> NameLocks::to_change(const FileHandle& directory, const std::string& name) {
    return lock(key_for(directory, name), io::Semaphore::everything);
}

// Always in the same order, so that two renames cannot wait for each other.
io::Task<std::pair<NameLocks::Guard, NameLocks::Guard>> NameLocks::to_rename(const FileHandle& from,
                                                                             const std::string& from_name,
                                                                             const FileHandle& to,
                                                                             const std::string& to_name) {
    std::string first = key_for(from, from_name);
    std::string second = key_for(to, to_name);
    if (second < first) first.swap(second);
    std::pair<Guard, Guard> guards;
    CO_ASSIGN(guards.first, co_await lock(first, io::Semaphore::everything));
    if (second == first) co_return guards;
    CO_ASSIGN(guards.second, co_await lock(second, io::Semaphore::everything));
    co_return guards;
}

} // namespace nfsrdma::vfs
