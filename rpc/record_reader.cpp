#include "rpc/record_reader.hpp"

#include "rpc/io/endian.hpp"

namespace nfsrdma::rpc {
namespace {

constexpr int max_reads_per_turn = 16;
constexpr size_t max_vectors = 64;

Error not_rpc(const char* what) {
    return {Layer::transport, EPROTO, std::string("the server sent ") + what};
}

} // namespace

void RecordReader::reset() {
    message_.clear();
    record_ = {};
    mark_size_ = fragment_left_ = 0;
}

Result<void> RecordReader::read_from(io::Stream& stream) {
    for (int reads = 0; reads < max_reads_per_turn; ++reads) {
        TRY_ASSIGN(const bool more, receive(stream));
        if (!more) break;
    }
    return {};
}

// True if the socket may hold more.
Result<bool> RecordReader::receive(io::Stream& stream) {
    vectors_.clear();
    size_t direct = 0;
    record_.unfilled.sub(0, std::min(fragment_left_, record_.unfilled.size()))
        .for_each([&](const io::Slice& slice) {
            if (vectors_.size() == max_vectors) return;
            vectors_.push_back({slice.data, slice.size});
            direct += slice.size;
        });
    // What follows one large payload is probably the head of another, which should not be staged.
    const size_t staged = direct > 0 ? probe_size + 64 : staging_.size();
    vectors_.push_back({staging_.data(), staged});

    TRY_ASSIGN(const size_t count, stream.receive(vectors_));
    const size_t placed = std::min(count, direct);
    if (placed > 0) {
        record_.unfilled = record_.unfilled.after(placed);
        fragment_left_ -= placed;
        if (fragment_left_ == 0) TRY(end_fragment());
    }
    TRY(consume(io::ConstBytes(staging_).first(count - placed)));
    return count == direct + staged;
}

Result<void> RecordReader::consume(io::ConstBytes bytes) {
    while (!bytes.empty()) {
        TRY_ASSIGN(const size_t taken, mark_size_ < mark_.size() ? take_mark(bytes) : take_body(bytes));
        bytes = bytes.subspan(taken);
        if (mark_size_ == mark_.size() && fragment_left_ == 0) TRY(end_fragment());
    }
    return {};
}

Result<size_t> RecordReader::take_mark(io::ConstBytes bytes) {
    const size_t taken = std::min(bytes.size(), mark_.size() - mark_size_);
    std::copy_n(bytes.begin(), taken, mark_.data() + mark_size_);
    mark_size_ += taken;
    if (mark_size_ == mark_.size()) {
        const auto mark = io::load_big<uint32_t>(mark_.data());
        fragment_is_last_ = (mark & last_fragment_bit) != 0;
        fragment_left_ = mark & ~last_fragment_bit;
        if (fragment_left_ > max_record)
            return not_rpc("something other than RPC, or a record of over 4 MiB");
    }
    return taken;
}

Result<size_t> RecordReader::take_body(io::ConstBytes bytes) {
    bytes = bytes.first(std::min(bytes.size(), fragment_left_));
    size_t taken = place(bytes);
    if (taken == 0) {
        taken = record_.probed ? bytes.size() : std::min(bytes.size(), probe_size - message_.size());
        if (message_.size() + taken > max_record) return not_rpc("a record of over 4 MiB");
        message_.insert(message_.end(), bytes.data(), bytes.data() + taken);
        if (!record_.probed && message_.size() == probe_size) probe();
    }
    fragment_left_ -= taken;
    return taken;
}

// Returns how many of the bytes belong to the payload and its pad.
size_t RecordReader::place(io::ConstBytes bytes) {
    const size_t data = std::min(bytes.size(), record_.unfilled.size());
    record_.unfilled.copy_from(bytes);
    record_.unfilled = record_.unfilled.after(data);
    const size_t pad = std::min(bytes.size() - data, record_.pad_left);
    record_.pad_left -= pad;
    return data + pad;
}

void RecordReader::probe() {
    record_.probed = true;
    const auto destination = handler_.find_payload(message_);
    if (!destination || destination->position + destination->memory.size() <= message_.size()) return;
    record_.unfilled = destination->memory;
    record_.placed = destination->memory.size();
    record_.pad_left = xdr::padded(record_.placed) - record_.placed;
    place(io::ConstBytes(message_).subspan(destination->position));
    message_.resize(destination->position);
}

Result<void> RecordReader::end_fragment() {
    mark_size_ = 0;
    if (!fragment_is_last_) return {};
    if (!record_.unfilled.empty() || record_.pad_left > 0)
        return not_rpc("a record that ends inside its payload");
    TRY(handler_.on_record(message_, record_.placed));
    reset();
    return {};
}

} // namespace nfsrdma::rpc
