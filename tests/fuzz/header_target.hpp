// The RPC-over-RDMA header, private data, and what the endpoint makes of replies. The input chooses a
// style of registration, and then gives each of the server's Sends after the key that it invalidates.
#pragma once

#include "tests/fuzz/script.hpp"

namespace nfsrdma::fuzz::header {

inline void check_codecs(Bytes message) {
    const auto found = rdma::PrivateData::find_in(message);
    require(found.send_size >= 1024 && found.receive_size >= 1024 &&
                rdma::PrivateData::find_in(found.encode()).encode() == found.encode(),
            "private data does not survive a round trip");

    xdr::Decoder decoder(message);
    rdma::Header header;
    if (!header.decode(decoder)) return;
    Blob again(decoder.position());
    xdr::Encoder encoder(again);
    header.encode(encoder);
    // Only a chunk with no segments has a shorter form.
    require(encoder.size() < again.size() ||
                (encoder.size() == again.size() && std::ranges::equal(again, message.first(again.size()))),
            "a header does not survive a round trip");
}

// Calls of every shape, all in flight at once.
class Calls {
public:
    Calls(Stack& stack, const FileHandle& file)
        : stack_(stack), file_(stack.files->inode_for({file, {}}), stack.credential, {true, true}) {}

    bool run() {
        Backend& backend = *stack_.backend;
        const std::array slices{io::Slice{first_.data(), first_.size()},
                                io::Slice{second_.data(), second_.size()}};
        const NewNode link{FileType::symlink, 0777, {}, std::string(2000, 'l')};
        const std::string name = "link";
        const DirectoryCursor start;
        launch(backend.read(file_, 0, io::Payload(slices)), first_);
        launch(backend.write(file_, 0, io::Slice{source_.data(), source_.size()}, Stability::unstable),
               source_);
        launch(backend.read_directory(stack_.caller(), stack_.root, start, false), {});
        launch(backend.make_node(stack_.caller(), stack_.root, name, link), {});
        launch(backend.get_attributes(stack_.caller(), stack_.root), {});
        require(stack_.world.run_until([this] { return running_ == 0; }, std::chrono::hours(1)),
                "a call hangs");
        require(source_ == Blob(source_.size()), "a WRITE's data was changed");
        return all_answered_;
    }

private:
    template <class T>
    void launch(io::Task<T> task, Bytes memory) {
        ++running_;
        io::start(std::move(task), [this, memory](const Result<T>& outcome) {
            require(running_-- > 0, "a call completed twice");
            require(memory.empty() || !stack_.fabric.exposes(memory),
                    "a call ended while the server could reach its memory");
            if constexpr (std::is_same_v<T, ReadReply>)
                require(!outcome || outcome->count <= first_.size() + second_.size(),
                        "a READ overran its buffer");
            const bool is_rdma_error =
                !outcome && outcome.error().layer() == Layer::transport && outcome.error().status() != 0;
            all_answered_ = all_answered_ && (outcome || is_rdma_error);
        });
    }

    Stack& stack_;
    OpenContext file_;
    Blob first_ = Blob(700), second_ = Blob(1001), source_ = Blob(1500);
    size_t running_ = 0;
    bool all_answered_ = true;
};

inline bool play(Script& script) {
    simulation::Setup setup = small_setup(false);
    const size_t style = script.choice();
    setup.devices[0].fast_registration = (style & 1) != 0;
    setup.devices[0].bounce_below = (style & 2) != 0 ? SIZE_MAX : 0;
    setup.server.invalidates = (style & 4) != 0;
    Stack stack(fresh_world(), setup);
    require(stack.mount().has_value(), "the mount failed");
    stack.responder.alter_send = [&script](Blob& message, std::optional<uint32_t>& invalidate) {
        Blob send = bytes_of({invalidate.value_or(0)});
        add(send, message);
        script.replace(send);
        Input parts(send);
        const auto handle = static_cast<uint32_t>(parts.byte());
        invalidate = handle != 0 ? std::optional(handle) : std::nullopt;
        const Bytes rest = parts.rest();
        message = Blob(rest.begin(), rest.end());
        check_codecs(message);
    };
    return Calls(stack, add_file(stack)).run();
}

inline bool run(Bytes input) {
    Script script(input);
    return play(script);
}

inline std::vector<Blob> seeds() {
    std::vector<Blob> made{record(play, {0}), record(play, {1}), record(play, {5}), record(play, {7})};
    // Past the style, the first Send's length and key, and three words of its header.
    constexpr size_t first_type_at = 1 + 2 + 1 + 3 * xdr::unit;
    for (const rdma::ErrorCode code : {rdma::ErrorCode::vers, rdma::ErrorCode::chunk}) {
        Blob& seed = made.emplace_back(record(play, {1}));
        std::ranges::copy(xdr::to_bytes(rdma::MessageType::error, code), seed.data() + first_type_at);
    }
    return made;
}

} // namespace nfsrdma::fuzz::header
