// The duplicate request cache, by default with the key of Linux's: the source port is no part of it.
#pragma once

#include <deque>

#include "tests/relay/nfs.hpp"

namespace nfsrdma::relay {

class ReplyCache {
public:
    struct Key {
        uint32_t xid;
        uint32_t source;
        uint32_t procedure;
        uint32_t checksum; // of the call's start, which tells apart two clients on one address
        uint16_t port = 0;
        auto operator<=>(const Key&) const = default;
    };

    static Key key_for(uint32_t source, const Procedure& procedure, io::ConstBytes call);

    // Null for a new call, which now counts as executing. An empty reply means that it still does.
    const Message* find_or_begin(const Key& key);
    void finish(const Key& key, io::ConstBytes reply);
    void abandon(const Key& key) { replies_.erase(key); }

private:
    std::map<Key, Message> replies_;
    std::deque<Key> finished_;
};

} // namespace nfsrdma::relay
