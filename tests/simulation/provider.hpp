// An RDMA device that does everything late, and ends the run wherever the client breaks its contract.
#pragma once

#include <list>
#include <set>

#include "rpc/callback.hpp"
#include "tests/simulation/fabric.hpp"

namespace nfsrdma::simulation {

class StrictProvider final : public rdma::Provider, Adapter {
public:
    StrictProvider(Fabric& fabric, size_t route)
        : fabric_(fabric), world_(fabric.world), route_(fabric.routes.at(route)) {
        link_->number = ++fabric.links_made;
        link_->route = route;
    }
    ~StrictProvider() override { require(link_->adapter == nullptr, "a provider was destroyed while open"); }

    // A client that names no source gets any of the host's addresses, as after a change of routes.
    Result<void> open(const io::Address& /*peer*/, const io::Address& source, rdma::QueueDepths wanted,
                      Listener& listener) override {
        if (world_.now() < route_.removed_until) return Error(Layer::transport, ENODEV);
        const Device& device = route_.device;
        listener_ = &listener;
        local_ = source ? source : address_of(static_cast<uint32_t>(world_.dice.between(101, 103)));
        local_ = local_.with_port(static_cast<uint16_t>(1024 + link_->number % 60000));
        link_->source = local_.host();
        link_->adapter = this;
        link_->is_silent = world_.now() < route_.silent_until;
        fabric_.open_links.push_back(link_);
        capabilities_ = {
            {std::min(wanted.send, device.depths.send), std::min(wanted.receive, device.depths.receive)},
            device.fast_registration,
            device.is_iwarp,
            device.bounce_below,
            "simulated"};
        later(world_.now(), [this] {
            if (!link_->is_broken) listener_->on_opened();
        });
        return {};
    }

    Result<void> connect(io::ConstBytes private_data) override {
        fabric_.to_client(link_, [this, offer = Blob(private_data.begin(), private_data.end())](Adapter&) {
            if (world_.now() < route_.refuses_until) {
                world_.note("connections refused", link_->number);
                listener_->on_failed(Error(Layer::transport, ECONNREFUSED));
                return;
            }
            world_.note("connections", link_->number, link_->route);
            listener_->on_established(fabric_.server->accept(*link_, offer));
        });
        return {};
    }

    void close() override {
        if (std::exchange(link_->adapter, nullptr) != nullptr)
            world_.note("connections closed", link_->number);
        std::erase(fabric_.open_links, link_);
        for (const Key& key : keys_) check_unchanged(key);
        keys_.clear();
    }

    const rdma::Capabilities& capabilities() const override { return capabilities_; }
    io::Address local_address() const override { return local_; }
    void arm() override {}
    Result<void> register_messages(io::Bytes memory) override {
        messages_ = memory;
        return {};
    }

    Result<rdma::Key*> create_key() override {
        check_open();
        if (keys_.size() == route_.device.max_keys) return Error(Layer::system, ENOSPC);
        return &keys_.emplace_back();
    }

    // It fails only where the client has a way out: a copy, or memory that other calls will unpin.
    Result<void> map(rdma::Key& base, const io::Slice& memory, rdma::Access access) override {
        check_open();
        auto& key = static_cast<Key&>(base);
        require(key.memory.empty() && memory.size > 0, "a key was mapped twice, or to nothing");
        if ((memory.region == nullptr || unanswered_ > 0) &&
            world_.dice.percent(world_.weather.map_failure)) {
            world_.note("map failures", link_->number);
            return Error(Layer::system, memory.region == nullptr ? EFAULT : ENOMEM);
        }
        require(access == rdma::Access::remote_read || !fabric_.exposes(memory.bytes()),
                "memory was reused while an earlier key still reached it");
        key.memory = memory.bytes();
        key.rights = access;
        if (access == rdma::Access::remote_read) key.contents.assign(key.memory.begin(), key.memory.end());
        key.is_valid = !capabilities_.fast_registration;
        key.is_known_invalid = false;
        const uint32_t handle = ++fabric_.last_handle;
        key.segment = {handle, static_cast<uint32_t>(memory.size), uint64_t{handle} << 32};
        return {};
    }

    Result<void> unmap(rdma::Key& base) override {
        check_open();
        auto& key = static_cast<Key&>(base);
        require(!key.memory.empty(), "a key was unmapped twice");
        require(!capabilities_.fast_registration || (!key.is_valid && key.requests_pending == 0),
                "a key was unmapped before its fence");
        check_unchanged(key);
        key.memory = {};
        key.contents.clear();
        key.is_valid = false;
        return {};
    }

    Result<void> post(std::span<const rdma::WorkRequest> batch) override {
        check_open();
        for (const rdma::WorkRequest& work : batch) {
            if (work.kind == Kind::send) check_send(work.message);
            if (auto* key = static_cast<Key*>(work.key)) {
                require(capabilities_.fast_registration && !key->memory.empty(),
                        "a work request has a bad key");
                require(!key->is_known_invalid, "a key was used after the server had invalidated it");
                ++key->requests_pending;
            }
            unretired_.push_back({work.id, work.message, Blob(work.message.begin(), work.message.end())});
            last_executed_ = later(last_executed_, [this, work] { execute(work); });
        }
        require(unretired_.size() <= capabilities_.depths.send, "the send queue overflowed");
        return {};
    }

    Result<void> post(std::span<const rdma::ReceiveRequest> batch) override {
        check_open();
        for (const rdma::ReceiveRequest& request : batch) {
            require(lies_in_messages(request.buffer), "a Receive lies outside the registered memory");
            require(receive_ids_.insert(request.id).second, "a Receive was posted twice");
            receives_.push_back(request);
        }
        require(receive_ids_.size() <= capabilities_.depths.receive, "the receive queue overflowed");
        return {};
    }

    size_t poll(std::span<rdma::Completion> completions) override {
        check_open();
        size_t count = 0;
        for (; count < completions.size() && !(sent_.empty() && arrived_.empty()); ++count) {
            const bool takes_send = arrived_.empty() || (!sent_.empty() && world_.dice.percent(50));
            completions[count] = takes_send ? take_send_completion() : take_arrival();
        }
        return count;
    }

private:
    using Kind = rdma::WorkRequest::Kind;

    struct Key : rdma::Key {
        io::Bytes memory; // empty unless mapped
        rdma::Access rights = rdma::Access::remote_read;
        Blob contents; // of memory that the server may read
        bool is_valid = false;
        bool is_known_invalid = false;
        size_t requests_pending = 0;
    };
    struct Posted {
        uint64_t id;
        io::ConstBytes message;
        Blob contents;
    };
    struct Arrival {
        rdma::Completion completion;
        std::optional<uint32_t> grant; // of a reply
    };

    // Gives the time, which is no earlier than `earliest`. Closing the provider cancels the event.
    io::TimePoint later(io::TimePoint earliest, std::function<void()> event) {
        const io::TimePoint time = std::max(earliest, world_.now() + world_.latency());
        world_.at(time, [link = link_, event = std::move(event)] {
            if (link->adapter != nullptr) event();
        });
        return time;
    }

    void check_open() const { require(link_->adapter != nullptr, "a closed provider was used"); }

    static bool starts_with(io::ConstBytes memory, const Blob& contents) {
        return contents.empty() || std::memcmp(memory.data(), contents.data(), contents.size()) == 0;
    }
    static void check_unchanged(const Key& key) {
        require(starts_with(key.memory, key.contents), "memory changed while the server could read it");
    }

    bool lies_in_messages(io::ConstBytes bytes) const {
        return bytes.data() >= messages_.data() &&
               bytes.data() + bytes.size() <= messages_.data() + messages_.size();
    }

    // RFC 8166, section 3.3.1: the latest grant bounds the calls without a reply.
    void check_send(io::ConstBytes message) {
        require(lies_in_messages(message), "a Send lies outside the registered memory");
        xdr::Decoder decoder(message);
        rdma::Header header;
        require(header.decode(decoder).has_value(), "the client sent a malformed header");
        if (header.type == rdma::MessageType::msg && !rpc::is_call(decoder.rest())) return;
        require(xids_.insert(header.xid).second, "a call was sent twice on one connection");
        world_.require_if_honest(++unanswered_ <= granted_, "the client exceeded its credits");
    }

    void execute(const rdma::WorkRequest& work) {
        // iWARP's Send completes once TCP has it. InfiniBand's waits for the peer, and holds up the queue.
        is_stuck_ = is_stuck_ || (link_->is_silent && work.kind == Kind::send && !capabilities_.is_iwarp);
        if (link_->is_broken || is_stuck_) return;
        if (auto* key = static_cast<Key*>(work.key)) {
            --key->requests_pending;
            const bool registers = work.kind == Kind::register_key;
            if (std::exchange(key->is_valid, registers) == registers) {
                world_.require_if_honest(false, "a key was registered or invalidated twice");
                break_off(ECONNRESET);
                return;
            }
            if (!registers) world_.note("keys invalidated locally", key->segment.handle);
        }
        if (work.kind == Kind::send) fabric_.to_server(link_, Blob(work.message.begin(), work.message.end()));
        if (work.signaled) last_sent_ = later(last_sent_, [this, id = work.id] { sent_.push_back(id); });
    }

    // An unsignaled request keeps its slot and its buffer until a later completion is polled.
    rdma::Completion take_send_completion() {
        const uint64_t id = sent_.front();
        sent_.pop_front();
        for (bool found = false; !found && !unretired_.empty(); unretired_.pop_front()) {
            const Posted& posted = unretired_.front();
            require(starts_with(posted.message, posted.contents), "a Send's buffer was reused too soon");
            found = posted.id == id;
        }
        return {.id = id};
    }

    rdma::Completion take_arrival() {
        const Arrival arrival = arrived_.front();
        arrived_.pop_front();
        receive_ids_.erase(arrival.completion.id);
        if (arrival.grant && unanswered_ > 0) {
            --unanswered_;
            granted_ = *arrival.grant;
        }
        for (Key& key : keys_) key.is_known_invalid |= key.segment.handle == arrival.completion.invalidated;
        return arrival.completion;
    }

    Key* valid_key(uint32_t handle) {
        const auto key = std::ranges::find_if(
            keys_, [handle](const Key& each) { return each.is_valid && each.segment.handle == handle; });
        return key != keys_.end() ? &*key : nullptr;
    }

    std::optional<io::Bytes> reach(const rdma::Segment& segment, rdma::Access access) override {
        const Key* key = valid_key(segment.handle);
        if (key == nullptr || key->rights != access) return std::nullopt;
        const uint64_t start = segment.offset - key->segment.offset;
        if (start > key->memory.size() || segment.length > key->memory.size() - start) return std::nullopt;
        return key->memory.subspan(start, segment.length);
    }

    void receive(const Blob& message, std::optional<uint32_t> invalidate) override {
        Key* key = invalidate && capabilities_.fast_registration ? valid_key(*invalidate) : nullptr;
        const bool fits = !receives_.empty() && message.size() <= receives_.front().buffer.size();
        if (!fits || (invalidate && key == nullptr)) {
            world_.require_if_honest(false, fits ? "the server could not invalidate its call's key"
                                                 : "no Receive could take the server's Send");
            break_off(ECONNRESET);
            return;
        }
        if (key != nullptr) key->is_valid = false;
        std::ranges::copy(message, receives_.front().buffer.begin());
        Arrival arrival{{receives_.front().id, rdma::Status::success, 0,
                         static_cast<uint32_t>(message.size()), invalidate},
                        {}};
        receives_.pop_front();
        // A callback's credits are those of the other direction (RFC 8167, section 4.1).
        xdr::Decoder decoder(message);
        rdma::Header header;
        const bool is_callback =
            header.decode(decoder) && header.type == rdma::MessageType::msg && rpc::is_call(decoder.rest());
        if (message.size() >= rdma::Header::fixed_size && !is_callback)
            arrival.grant = io::load_big<uint32_t>(&message[8]);
        last_arrived_ = later(last_arrived_, [this, arrival] { arrived_.push_back(arrival); });
    }

    // The client may hear of it first from a flushed Receive, or from the connection manager.
    void break_off(int code) override {
        if (std::exchange(link_->is_broken, true)) return;
        if (!receives_.empty() && world_.dice.percent(50)) {
            later(last_arrived_, [this, id = receives_.front().id] {
                arrived_.push_back({{.id = id, .status = rdma::Status::flushed}, {}});
            });
        }
        later(world_.now(), [this, code] { listener_->on_failed(Error(Layer::transport, code)); });
    }

    bool exposes(io::ConstBytes memory) const override {
        return std::ranges::any_of(keys_, [memory](const Key& key) {
            return (key.is_valid || key.requests_pending > 0) &&
                   std::less()(key.memory.data(), memory.data() + memory.size()) &&
                   std::less<const std::byte*>()(memory.data(), key.memory.data() + key.memory.size());
        });
    }

    Fabric& fabric_;
    World& world_;
    Route& route_;
    SharedLink link_ = std::make_shared<Link>();
    Listener* listener_ = nullptr;
    rdma::Capabilities capabilities_;
    io::Address local_;
    io::ConstBytes messages_;
    std::list<Key> keys_;

    std::deque<Posted> unretired_;
    std::deque<rdma::ReceiveRequest> receives_;
    std::set<uint64_t> receive_ids_; // posted, and not yet polled
    std::deque<uint64_t> sent_;
    std::deque<Arrival> arrived_;
    io::TimePoint last_executed_, last_sent_, last_arrived_;
    bool is_stuck_ = false;

    std::set<uint32_t> xids_;
    size_t unanswered_ = 0;
    size_t granted_ = 1;
};

} // namespace nfsrdma::simulation
