// An RDMA device in memory, which fails the test wherever a real one would fail or crash.
#pragma once

#include <deque>
#include <list>

#include "tests/unit/support.hpp"
#include "xprtrdma/provider.hpp"

namespace nfsrdma::test {

// How the device behaves and what it has seen, across all its connections.
struct FakeDevice {
    struct Key : rdma::Key {
        io::Bytes memory;
        bool mapped = false;
        bool valid = false;
    };

    bool fast_registration = true;
    bool is_iwarp = false;
    bool registers_aside = false;
    size_t bounce_below = 0;
    size_t max_send_depth = SIZE_MAX;
    size_t max_keys = SIZE_MAX;
    Blob private_data;
    std::optional<Error> open_error;
    bool answers_connect = true;
    std::function<int(const io::Slice&)> map_errno = [](const io::Slice&) { return 0; };
    int unmap_errno = 0;
    int register_errno = 0;
    size_t lockable_bytes = SIZE_MAX;
    size_t queue_bytes = 0;
    int stale_rejections = 0;
    io::Address local;
    bool stall_invalidations = false;
    bool withhold_completions = false;

    int opens = 0;
    int local_invalidations = 0;
    int empty_writes = 0;
    uint32_t last_handle = 0;
    Blob offered_private_data;

    // Of the current connection.
    rdma::Provider::Listener* listener = nullptr;
    std::list<Key> keys;
    std::deque<Blob> sends;
    std::deque<rdma::ReceiveRequest> receives;
    std::deque<rdma::Completion> arrivals;
    std::deque<std::function<rdma::KeyOutcome()>> key_jobs;
    size_t key_jobs_allowed = 0;

    Key* valid_key(uint32_t handle) {
        const auto key =
            std::ranges::find_if(keys, [&](const Key& k) { return k.valid && k.segment.handle == handle; });
        return key != keys.end() ? &*key : nullptr;
    }
    size_t valid_keys() const { return static_cast<size_t>(std::ranges::count(keys, true, &Key::valid)); }

    io::Bytes memory_of(const rdma::Segment& segment, rdma::Access access) {
        const Key* key = valid_key(segment.handle);
        if (key == nullptr || key->access != access || key->segment.offset != segment.offset ||
            key->memory.size() != segment.length)
            throw std::logic_error("a segment does not match a valid key");
        return key->memory;
    }

    // The server's Send.
    void deliver(const Blob& message, std::optional<uint32_t> invalidate = {}) {
        if (receives.empty() || message.size() > receives.front().buffer.size())
            throw std::logic_error("no Receive can take the reply");
        std::ranges::copy(message, receives.front().buffer.begin());
        if (Key* key = valid_key(invalidate.value_or(0))) key->valid = false;
        arrivals.push_back({receives.front().id, rdma::Status::success, 0,
                            static_cast<uint32_t>(message.size()), invalidate});
        receives.pop_front();
    }
};

class FakeProvider final : public rdma::Provider {
public:
    FakeProvider(io::Loop& loop, FakeDevice& device) : loop_(loop), device_(device) {}

    Result<void> open(const io::Address& /*peer*/, const io::Address& /*source*/, rdma::QueueDepths wanted,
                      Listener& listener) override {
        ++device_.opens;
        if (device_.open_error) return *device_.open_error;
        device_.listener = &listener;
        wanted.send = std::min(wanted.send, device_.max_send_depth);
        capabilities_ = {wanted,
                         device_.fast_registration,
                         device_.is_iwarp,
                         device_.bounce_below,
                         "fake",
                         device_.lockable_bytes,
                         false,
                         device_.queue_bytes,
                         device_.registers_aside};
        loop_.post(opened_);
        return {};
    }
    Result<void> connect(io::ConstBytes private_data) override {
        device_.offered_private_data = part(private_data, 0);
        if (device_.stale_rejections-- > 0) return Error(Layer::transport, ESTALE, "rejected");
        if (device_.answers_connect) loop_.post(established_);
        return {};
    }
    void close() override {
        opened_.unlink();
        established_.unlink();
        device_.listener = nullptr;
        device_.keys.clear();
        device_.sends.clear();
        device_.receives.clear();
        device_.arrivals.clear();
        device_.key_jobs.clear();
    }

    void start_map(rdma::Key& key, const io::Slice& memory, rdma::Access access) override {
        device_.key_jobs.emplace_back(
            [=, this, &key] { return rdma::KeyOutcome{&key, map(key, memory, access).has_value()}; });
    }
    void start_unmap(rdma::Key& key) override {
        device_.key_jobs.emplace_back([&key] {
            static_cast<FakeDevice::Key&>(key).valid = false;
            return rdma::KeyOutcome{&key, true};
        });
    }
    std::optional<rdma::KeyOutcome> poll_keys() override {
        if (device_.key_jobs.empty() || device_.key_jobs_allowed == 0) return std::nullopt;
        --device_.key_jobs_allowed;
        const rdma::KeyOutcome outcome = device_.key_jobs.front()();
        device_.key_jobs.pop_front();
        return outcome;
    }

    const rdma::Capabilities& capabilities() const override { return capabilities_; }
    Result<void> register_messages(io::Bytes /*memory*/) override {
        if (device_.register_errno != 0) return Error(Layer::system, device_.register_errno);
        return {};
    }
    io::Address local_address() const override { return device_.local; }
    void arm() override {}

    Result<rdma::Key*> create_key() override {
        if (device_.keys.size() == device_.max_keys) return Error(Layer::system, ENOSPC);
        return &device_.keys.emplace_back();
    }
    Result<void> map(rdma::Key& key, const io::Slice& memory, rdma::Access /*access*/) override {
        if (const int code = device_.map_errno(memory); code != 0) return Error(Layer::system, code);
        auto& fake = static_cast<FakeDevice::Key&>(key);
        EXPECT_FALSE(std::exchange(fake.mapped, true)) << "a key was mapped twice";
        fake.memory = memory.bytes();
        fake.valid = !device_.fast_registration;
        ++device_.last_handle;
        key.segment = {device_.last_handle, static_cast<uint32_t>(memory.size),
                       uint64_t{device_.last_handle} << 32};
        return {};
    }
    Result<void> unmap(rdma::Key& key) override {
        if (device_.unmap_errno != 0) return Error(Layer::system, device_.unmap_errno);
        auto& fake = static_cast<FakeDevice::Key&>(key);
        EXPECT_FALSE(device_.fast_registration && fake.valid) << "a valid key was unmapped";
        fake.mapped = fake.valid = false;
        return {};
    }

    Result<void> post(std::span<const rdma::WorkRequest> batch) override {
        work_.insert(work_.end(), batch.begin(), batch.end());
        EXPECT_LE(work_.size() + executed_.size(), capabilities_.depths.send) << "the send queue overflowed";
        return {};
    }
    Result<void> post(std::span<const rdma::ReceiveRequest> batch) override {
        device_.receives.insert(device_.receives.end(), batch.begin(), batch.end());
        EXPECT_LE(device_.receives.size(), capabilities_.depths.receive) << "the receive queue overflowed";
        return {};
    }

    size_t poll(std::span<rdma::Completion> completions) override {
        while (!work_.empty() && execute(work_.front())) {
            executed_.push_back(work_.front());
            work_.pop_front();
        }
        size_t count = 0;
        for (; count < completions.size() && !device_.arrivals.empty(); device_.arrivals.pop_front())
            completions[count++] = device_.arrivals.front();
        // An unsignaled request keeps its slot until a later completion is polled.
        while (count < completions.size() && !device_.withhold_completions) {
            const auto signaled = std::ranges::find(executed_, true, &rdma::WorkRequest::signaled);
            if (signaled == executed_.end()) break;
            completions[count++] = {.id = signaled->id};
            executed_.erase(executed_.begin(), signaled + 1);
        }
        return count;
    }

private:
    bool execute(const rdma::WorkRequest& work) {
        using enum rdma::WorkRequest::Kind;
        auto* key = static_cast<FakeDevice::Key*>(work.key);
        EXPECT_TRUE(key == nullptr || (device_.fast_registration && key->mapped));
        switch (work.kind) {
        case register_key:
            EXPECT_FALSE(std::exchange(key->valid, true)) << "a key was registered twice";
            break;
        case invalidate_key:
            if (device_.stall_invalidations) return false;
            EXPECT_TRUE(std::exchange(key->valid, false)) << "a key was invalidated twice";
            ++device_.local_invalidations;
            break;
        case send: device_.sends.push_back(part(work.message, 0)); break;
        case empty_write: ++device_.empty_writes; break;
        }
        return true;
    }
    void report_opened() { device_.listener->on_opened(); }
    void report_established() { device_.listener->on_established(device_.private_data); }

    io::Loop& loop_;
    FakeDevice& device_;
    rdma::Capabilities capabilities_;
    std::deque<rdma::WorkRequest> work_;
    std::deque<rdma::WorkRequest> executed_;
    io::Work opened_{io::Callback::to<&FakeProvider::report_opened>(this)};
    io::Work established_{io::Callback::to<&FakeProvider::report_established>(this)};
};

} // namespace nfsrdma::test
