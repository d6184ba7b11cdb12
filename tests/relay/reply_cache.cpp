#include "tests/relay/reply_cache.hpp"

#include "rpc/io/endian.hpp"
#include "xprtrdma/iwarp/frame.hpp"

namespace nfsrdma::relay {
namespace {

constexpr size_t checksummed_bytes = 256;
constexpr size_t most_replies = 65536;

} // namespace

ReplyCache::Key ReplyCache::key_for(uint32_t source, const Procedure& procedure, io::ConstBytes call) {
    rdma::iwarp::Crc sum;
    sum.add(call.first(std::min(call.size(), checksummed_bytes)));
    return {io::load_big<uint32_t>(call.data()), source, procedure.number, sum.value()};
}

const Message* ReplyCache::find_or_begin(const Key& key) {
    const auto [entry, is_new] = replies_.try_emplace(key);
    return is_new ? nullptr : &entry->second;
}

void ReplyCache::finish(const Key& key, io::ConstBytes reply) {
    replies_[key].assign(reply.begin(), reply.end());
    finished_.push_back(key);
    if (finished_.size() <= most_replies) return;
    replies_.erase(finished_.front());
    finished_.pop_front();
}

} // namespace nfsrdma::relay
