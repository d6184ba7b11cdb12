// Orders this client's lookups of a name against its own changes of that name.
#pragma once

#include <map>

#include "lib/proto/attributes.hpp"
#include "rpc/io/sync.hpp"

namespace nfsrdma::vfs {

class NameLocks : io::NonMovable {
public:
    struct Guard {
        std::shared_ptr<io::Semaphore> name;
        io::Semaphore::Permit permit;
    };

    explicit NameLocks(io::Loop& loop) : loop_(loop) {}

    // Any number may look at a name, or one may change it. They take turns in order of arrival.
    io::Task<Guard> to_look(const FileHandle& directory, const std::string& name);
    io::Task<Guard> to_change(const FileHandle& directory, const std::string& name);
    io::Task<std::pair<Guard, Guard>> to_rename(const FileHandle& from, const std::string& from_name,
                                                const FileHandle& to, const std::string& to_name);

private:
    io::Task<Guard> lock(std::string key, size_t shares);

    io::Loop& loop_;
    std::map<std::string, std::weak_ptr<io::Semaphore>> in_use_;
};

} // namespace nfsrdma::vfs
