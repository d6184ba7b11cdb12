// Calls from the server, and our replies. A call that has chunks is refused, as RFC 8167, section 5.3 allows.
#include "rpc/callback.hpp"
#include "rpc/io/endian.hpp"
#include "xprtrdma/endpoint.hpp"

namespace nfsrdma::rdma {

// A Long Call shows only in its Read list, which no reply has.
bool Endpoint::is_callback(const Header& header, io::ConstBytes message) const {
    if (settings_.callback_credits == 0) return false;
    return header.type == MessageType::msg ? rpc::is_call(message)
                                           : header.type == MessageType::nomsg && !header.read.empty();
}

// Its credit value is the server's request for the other direction, and grants us nothing.
Result<void> Endpoint::on_callback(Reply& received, const Header& header, io::ConstBytes message,
                                   const Completion& completion) {
    if (completion.invalidated) return violation("a key invalidated by a callback");
    if (callback_replies_.size() >= settings_.callback_credits)
        return violation("more callbacks than it had credits for");
    // The two XIDs must agree (RFC 8166, section 4.5.2).
    const bool is_servable = header.read.empty() && header.write.empty() && header.reply.empty() &&
                             io::load_big<uint32_t>(message.data()) == header.xid;
    CallbackReply reply{header.xid, is_servable ? observer_.on_callback(message) : std::vector<std::byte>()};
    messages_.give_back(received);
    if (is_servable && reply.message.empty()) return {};
    if (Header::size_with(0, 0, 0) + reply.message.size() > limits_.send_threshold) reply.message.clear();
    callback_replies_.push_back(std::move(reply));
    return {};
}

// These go before waiting calls, which may be waiting for what the server is calling about.
void Endpoint::send_callback_replies() {
    while (!callback_replies_.empty() && messages_.has_request() && send_queue_.has_room(1)) {
        const CallbackReply& reply = callback_replies_.front();
        Request& request = messages_.take_request();
        Header header;
        header.xid = reply.xid;
        if (reply.message.empty()) header.type = MessageType::error;
        header.credits = static_cast<uint32_t>(settings_.callback_credits);
        xdr::Encoder encoder(request.buffer);
        header.encode(encoder);
        encoder.raw(reply.message);
        send_queue_.reserve(1);
        send_queue_.add_send(request.buffer.first(encoder.size()));
        request.send_sequence = send_queue_.last_added();
        sending_.push_back(request);
        callback_replies_.erase(callback_replies_.begin());
    }
}

} // namespace nfsrdma::rdma
