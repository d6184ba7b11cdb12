// Between uids and gids and NFSv4's owner strings, which are numbers or user@domain.
#pragma once

#include <map>

#include "lib/nfs4/attributes.hpp"
#include "rpc/io/loop.hpp"

namespace nfsrdma::nfs4 {

class Idmap {
public:
    enum class Kind : uint8_t { user, group };

    // An empty `domain` means this host's, which is looked up when an owner first has a name.
    Idmap(io::Loop& loop, std::string domain);

    // A name that this host does not know, or from another domain, is nobody.
    io::Task<Attributes> complete(const ReceivedAttributes& received);
    io::Task<SentAttributes> encode(const AttributeChanges& changes, bool by_name);
    io::Task<uint32_t> id_of(Kind kind, const std::string& owner);

private:
    struct Known {
        uint32_t id;
        io::TimePoint expiry;
    };

    io::Task<std::string> domain();
    io::Task<std::string> name_of(Kind kind, uint32_t id);

    io::Loop& loop_;
    std::string domain_;
    std::map<std::pair<Kind, std::string>, Known> known_;
};

} // namespace nfsrdma::nfs4
