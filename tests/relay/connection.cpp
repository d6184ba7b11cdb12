#include "tests/relay/connection.hpp"

#include "rpc/callback.hpp"

namespace nfsrdma::relay {
namespace {

// Record marking (RFC 5531, section 11).
constexpr uint32_t last_fragment = 0x8000'0000;
constexpr size_t mark_size = 4;
constexpr size_t largest_call = size_t{2} << 20;

} // namespace

Connection::Connection(Shared& shared, io::Descriptor client, io::Descriptor server, std::string address,
                       const io::Address& source)
    : shared_(shared),
      address_(std::move(address)),
      source_(reinterpret_cast<const sockaddr_in*>(source.get())->sin_addr.s_addr),
      source_port_(source.port()),
      record_(&shared.statistics.connections.emplace_back(ConnectionRecord{address_, source.host()})),
      link_(shared.loop, std::move(client), *this, shared.sends_private_data),
      server_(
          shared.loop, std::move(server), [this](io::Bytes input) { return take_fragment(input); },
          [this] { on_server_lost(); }) {
    count("accepted");
}

void Connection::on_link_lost(const char* why) {
    if (record_ == nullptr) return;
    count(why);
    std::exchange(record_, nullptr)->is_open = false;
    link_.socket().close();
    std::erase_if(calls_, [](const auto& entry) { return !entry.second.is_executing; });
}

void Connection::on_server_lost() {
    on_link_lost("server_lost");
    for (const auto& [xid, call] : calls_) {
        if (call.cache_key) shared_.cache.abandon(*call.cache_key);
        if (!call.held_reply.empty()) --shared_.statistics.held;
    }
    calls_.clear();
}

void Connection::on_send(io::ConstBytes message) {
    xdr::Decoder decoder(message);
    rdma::Header header;
    if (!header.decode(decoder) || header.type == rdma::MessageType::error) return on_link_lost("violation");
    if (header.type == rdma::MessageType::msg && !rpc::is_call(decoder.rest())) {
        count("callback_replies");
        if (header.xid != own_callback_xid) pass_to_server(decoder.rest());
        return;
    }
    if (stale_segment_) write_garbage(*std::exchange(stale_segment_, std::nullopt));

    // A call is only ever sent again on a new connection.
    const auto [entry, is_new] = calls_.try_emplace(header.xid, *this);
    if (!is_new) return on_link_lost("violation");
    record_->most_outstanding = std::max(record_->most_outstanding, calls_.size());
    entry->second.header = header;
    fetch(entry->second, decoder.rest());
}

// Puts the call together again, with the pad that its Read chunk leaves out (RFC 8166, section 3.4.5).
void Connection::fetch(Call& call, io::ConstBytes inline_part) {
    const rdma::Header& header = call.header;
    const size_t length = capacity_of(header.read);
    const size_t position = header.read_position;
    const bool is_long_call = !header.read.empty() && position == 0;
    if (position > inline_part.size() || length > largest_call ||
        is_long_call != (header.type == rdma::MessageType::nomsg)) {
        return on_link_lost("violation");
    }
    call.message.resize(inline_part.size() + xdr::padded(length));
    copy(inline_part.first(position), call.message.data());
    copy(inline_part.subspan(position), call.message.data() + position + xdr::padded(length));
    if (header.read.empty()) return execute(call);

    count(is_long_call ? "long_calls" : "read_chunks");
    call.reads_left = header.read.segments().size();
    std::byte* destination = call.message.data() + position;
    for (const rdma::Segment& segment : header.read.segments()) {
        link_.read(segment, destination, header.xid);
        destination += segment.length;
    }
}

void Connection::on_read(uint64_t tag) {
    if (tag == forbidden_read) {
        forbidden_reads_.pop_front();
        return count("forbidden_reads_answered");
    }
    Call& call = calls_.at(static_cast<uint32_t>(tag));
    if (--call.reads_left == 0) execute(call);
}

void Connection::execute(Call& call) {
    const uint32_t xid = call.header.xid;
    if (!rpc::is_call(call.message) || io::load_big<uint32_t>(call.message.data()) != xid)
        return on_link_lost("violation");
    call.procedure = Procedure::of(call.message);
    call.faults = shared_.script.faults_for(address_, call.procedure.name);
    ++record_->calls[call.procedure.name];
    for (const auto& [fault, value] : call.faults) ++shared_.statistics.faults[name_of(fault)];
    if (call.faults.contains(Fault::disconnect_before)) return disconnect();

    if (call.procedure.is_cached()) {
        ReplyCache::Key key = ReplyCache::key_for(source_, call.procedure, call.message);
        if (call.faults.contains(Fault::cached_by_port)) key.port = source_port_;
        if (const Message* cached = shared_.cache.find_or_begin(key)) {
            count(cached->empty() ? "duplicates_dropped" : "duplicates_answered");
            Message reply = *cached;
            if (reply.empty()) call.faults[Fault::drop_reply] = 0;
            return finish(call, reply);
        }
        call.cache_key = key;
    }
    ++shared_.statistics.executed[call.procedure.name];
    call.is_executing = true;
    pass_to_server(std::exchange(call.message, {}));
}

void Connection::pass_to_server(io::ConstBytes message) {
    const io::Bytes record = server_.queue(mark_size + message.size());
    io::store_big(record.data(), last_fragment | static_cast<uint32_t>(message.size()));
    copy(message, record.subspan(mark_size).data());
}

size_t Connection::take_fragment(io::Bytes input) {
    if (input.size() < mark_size) return 0;
    const auto mark = io::load_big<uint32_t>(input.data());
    const size_t size = mark & ~last_fragment;
    if (input.size() < mark_size + size) return 0;
    const io::Bytes fragment = input.subspan(mark_size, size);
    const bool is_last = (mark & last_fragment) != 0;
    if (is_last && fragments_.empty()) {
        on_server_message(fragment);
    } else {
        fragments_.insert(fragments_.end(), fragment.begin(), fragment.end());
        if (is_last) {
            on_server_message(fragments_);
            fragments_.clear();
        }
    }
    return mark_size + size;
}

void Connection::on_server_message(io::Bytes message) {
    if (rpc::is_call(message)) return send_callback(message);
    const auto found =
        message.size() < 8 ? calls_.end() : calls_.find(io::load_big<uint32_t>(message.data()));
    if (found == calls_.end() || !found->second.is_executing) return;
    Call& call = found->second;

    if (call.faults.contains(Fault::fresh_verifier)) ++shared_.verifier_salt;
    salt_verifier(call.procedure, message, shared_.verifier_salt);
    Message forged = forge_listing(call.procedure, message, call.faults, shared_.last_forged_cookie);
    if (!forged.empty()) message = forged;

    const auto delay = call.faults.find(Fault::delay);
    if (delay == call.faults.end() && !call.faults.contains(Fault::hold)) return finish(call, message);
    call.held_reply.assign(message.begin(), message.end());
    ++shared_.statistics.held;
    if (!call.faults.contains(Fault::hold)) call.timer.start_after(std::chrono::milliseconds(delay->second));
}

void Connection::Call::release() {
    --owner.shared_.statistics.held;
    Message reply = std::move(held_reply);
    owner.finish(*this, reply);
}

// Also those that the server has yet to answer, which would otherwise be held after the release.
void Connection::release_held() {
    for (auto& [xid, call] : calls_) {
        call.faults.erase(Fault::hold);
        call.faults.erase(Fault::delay);
        if (!call.held_reply.empty()) call.timer.start_after({});
    }
}

void Connection::finish(Call& call, io::Bytes reply) {
    const auto node = calls_.extract(call.header.xid);
    if (call.cache_key) shared_.cache.finish(*call.cache_key, reply);
    if (call.faults.contains(Fault::disconnect_after)) disconnect();
    if (record_ != nullptr && !call.faults.contains(Fault::drop_reply)) answer(call, reply);
}

} // namespace nfsrdma::relay
