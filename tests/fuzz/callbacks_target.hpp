// Callbacks to a client that holds a delegation. The input says how much unwritten data it has, and then
// gives a row of RPC calls.
#pragma once

#include "tests/fuzz/script.hpp"

namespace nfsrdma::fuzz::callbacks {

// True if every operation succeeded.
inline bool check_reply(Bytes call, Bytes reply) {
    xdr::Decoder decoder(reply);
    const auto header = decoder.read<rpc::ReplyHeader>();
    require(decoder.ok() && header.xid == xdr::Decoder(call).read<uint32_t>(),
            "a callback's reply is not its own");
    if (header.accepted.status != rpc::AcceptStatus::success || decoder.rest().empty()) return false;
    const auto status = decoder.read<nfs4::Status>();
    decoder.read<nfs4::Name>();
    const auto count = decoder.read<uint32_t>();
    require(decoder.ok() && count <= decoder.rest().size() / (2 * xdr::unit),
            "a callback's reply is malformed");
    return status == nfs4::Status::ok;
}

inline bool call_back(Stack& stack, const Blob& call) {
    Blob message = xdr::to_bytes(xdr::Decoder(call).read<uint32_t>(), 1U, 2U, rdma::MessageType::msg, false,
                                 false, false);
    add(message, call);
    if (!rpc::is_call(call) || stack.fabric.open_links.empty()) return false;
    stack.fabric.to_client(stack.fabric.open_links.front(), [message](simulation::Adapter& adapter) {
        adapter.receive(message, std::nullopt);
    });
    std::vector<Blob>& replies = stack.responder.callback_replies;
    replies.clear();
    stack.world.run_until([&replies] { return !replies.empty(); }, std::chrono::milliseconds(5));
    require(replies.size() <= 1, "a callback was answered twice");
    return !replies.empty() && check_reply(call, replies.front());
}

inline bool run(Bytes bytes) {
    simulation::Setup setup = small_setup(true);
    setup.delegates = true;
    Stack stack(fresh_world(), setup);
    require(stack.mount().has_value(), "the mount failed");
    const FileHandle handle = add_file(stack);
    const auto file = std::move(
        stack.world.finish(vfs::open(*stack.files->inode_for({handle, {}}), stack.credential, O_RDWR))
            .value());
    Input input(bytes);
    Blob data(input.byte(), std::byte{'w'});
    require(stack.backend->delegation_of(file->inode()) != DelegationId::none &&
                stack.world.finish(file->write(0, io::Slice{data.data(), data.size()})),
            "the file was not delegated and written");

    constexpr size_t max_calls = 16;
    bool all_succeeded = true;
    for (size_t count = 0; count < max_calls && !input.empty(); ++count)
        all_succeeded = call_back(stack, input.piece()) && all_succeeded;

    require(stack.world.finish(file->close()).has_value(), "callbacks made a close fail");
    const Bytes stable = stack.storage.nodes.at(stack.storage.names.at("file")).stable;
    require(std::ranges::equal(stable.first(data.size()), data), "callbacks made the client lose data");
    return all_succeeded;
}

// Operations are numbered as in RFC 8881, section 20. The server's second number is its first session.
inline std::vector<Blob> seeds() {
    const auto session = simulation::Nfs4Service::session_id(2);
    const FileHandle handle = simulation::Storage::handle_of(2);
    const std::array operations{
        xdr::to_bytes(3U, handle, nfs4::Bitmap{nfs4::Attribute::change, nfs4::Attribute::size}),
        xdr::to_bytes(13U, handle, nfs4::StateOwner{1, {"owner"}}),
        xdr::to_bytes(10U, 1U),
        xdr::to_bytes(14U, 1U, nfs4::Bitmap{nfs4::device_deleted}, 20U, nfs4::LayoutType::files,
                      nfs4::DeviceId{}),
        xdr::to_bytes(4U, simulation::Nfs4Files::stateid_of(1, 2, true), false, handle),
        xdr::to_bytes(8U, 0U, nfs4::Bitmap{nfs4::Attribute::type})};
    const auto add_call = [&session](Blob& seed, uint32_t sequence, const Blob& operation) {
        Blob call = xdr::to_bytes(sequence, rpc::Direction::call, rpc::rpc_version, nfs4::callback_program,
                                  1U, 1U, rpc::IgnoredAuth{}, rpc::IgnoredAuth{});
        simulation::append(call, nfs4::Name{"tag"}, 2U, 0U, 2U);
        simulation::append(call, 11U, nfs4::SlotUse{session, sequence}, true, 1U, session, 1U, 5U, 0U);
        add(call, operation);
        add_piece(seed, call);
    };
    // Only a client with nothing unwritten answers CB_GETATTR, which comes first.
    std::vector<Blob> made{bytes_of({0})};
    for (uint32_t index = 0; index < operations.size(); ++index) {
        add_call(made.front(), index + 1, operations.at(index));
        add_call(made.emplace_back(bytes_of({index})), 1, operations.at(index));
    }
    add_call(made.back(), 1, operations.back()); // a replay
    return made;
}

} // namespace nfsrdma::fuzz::callbacks
