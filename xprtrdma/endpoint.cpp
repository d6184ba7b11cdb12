#include "xprtrdma/endpoint.hpp"

#include <fmt/core.h>

namespace nfsrdma::rdma {
namespace {

using trace::Event;

// Linux's server ignores the size that we advertise, and may send this much.
constexpr size_t least_receive_size = 4096;
// With 4 KiB of data, any READ or WRITE fits.
constexpr size_t page_inline_size = 5120;
constexpr size_t receive_batch = 8;
constexpr size_t least_send_depth = 16;

// A call may pin a whole pool buffer each way.
size_t least_payload_memory() {
    return (size_t{2} << 20) + 4 * static_cast<size_t>(getpagesize());
}

size_t receive_count(const Settings& settings) {
    return settings.credits + settings.callback_credits;
}

size_t request_count(const Settings& settings) {
    return receive_count(settings) + SendQueue::sends_per_signal;
}

MessagePool::Sizes sizes_for(const Settings& settings) {
    return {request_count(settings), settings.inline_size, receive_count(settings),
            std::max(settings.inline_size, least_receive_size)};
}

// Messages and queues may take a quarter of what can be locked, and more if one credit needs it.
Result<void> fit_into(const Capabilities& device, Settings& settings) {
    const size_t limit = device.lockable_bytes;
    const size_t lockable_bytes = limit / settings.threads;
    const auto messages = [&] {
        return settings.connections * (sizes_for(settings).total() + device.queue_bytes);
    };
    const size_t least_credits = std::min<size_t>(settings.credits, settings.reserves_probe_credit ? 2 : 1);
    const size_t share =
        std::min(lockable_bytes / 4, lockable_bytes - std::min(lockable_bytes, least_payload_memory()));
    while (settings.credits > least_credits && messages() > share) --settings.credits;
    size_t needed = messages() + least_payload_memory();
    if (needed <= lockable_bytes) return {};
    if (device.queue_bytes > 0) needed += needed / 8; // the queues grow with the limit
    return Error(
        Layer::system, ENOMEM,
        fmt::format("RLIMIT_MEMLOCK is {} KiB, and this client needs {} KiB of locked memory; raise it "
                    "with ulimit -l",
                    limit / 1024, (needed + 1023) / 1024 * settings.threads));
}

Error completion_error(Status status) {
    switch (status) {
    case Status::local_length: return violation("a reply too long for its Receive");
    case Status::flushed: return {Layer::transport, ECONNRESET, "the RDMA connection was closed"};
    case Status::retries_exceeded:
        return {Layer::transport, ETIMEDOUT, "the server's adapter stopped answering"};
        // Such as a route that has gone, which is no fault of the server's or of the calls in flight.
    case Status::other: return {Layer::transport, ECONNABORTED, "the device failed a work request"};
    default: return {Layer::transport, EPROTO, "an RDMA work request failed; the xprtrdma_wc events say how"};
    }
}

} // namespace

QueueDepths Endpoint::depths_for(const Settings& settings) {
    return {.send = request_count(settings) + 2 * settings.keys + least_send_depth,
            .receive = receive_count(settings),
            .connections = settings.connections};
}

Result<std::unique_ptr<Endpoint>> Endpoint::create(rpc::Environment& environment, Provider& provider,
                                                   rpc::Transport::Observer& observer, uint16_t path,
                                                   Settings settings, Failure on_failure) {
    const Capabilities& device = provider.capabilities();
    if (device.depths.send < least_send_depth || device.depths.receive <= settings.callback_credits) {
        return Error(Layer::transport, ENOSPC, "the queues of " + device.description + " are too short");
    }
    settings.credits = std::min(settings.credits, device.depths.receive - settings.callback_credits);
    // The server would invalidate an ordinary registration too, which breaks the connection on rxe.
    settings.remote_invalidation = settings.remote_invalidation && device.fast_registration;
    if (device.registers_aside && settings.chooses_inline_size) settings.inline_size = page_inline_size;

    TRY(fit_into(device, settings));
    const MessagePool::Sizes sizes = sizes_for(settings);
    TRY_ASSIGN(std::unique_ptr<io::Pages> pages, io::Pages::allocate(sizes.total()));
    const io::Bytes memory = pages->slice().bytes();
    std::unique_ptr<Endpoint> endpoint(new Endpoint(environment, provider, observer, path, settings,
                                                    std::move(on_failure), std::move(pages), sizes));

    auto ready = provider.register_messages(memory);
    if (!ready)
        environment.tracer.emit<Event::xprtrdma_dma_maperr>({path}, 0, memory.size(), ready.error().code());
    if (ready) ready = endpoint->post_receives();
    if (!ready) {
        provider.close(); // before its memory goes
        return ready.error();
    }
    return endpoint;
}

Endpoint::Endpoint(rpc::Environment& environment, Provider& provider, rpc::Transport::Observer& observer,
                   uint16_t path, const Settings& settings, Failure on_failure,
                   std::unique_ptr<io::Pages> pages, const MessagePool::Sizes& sizes)
    : environment_(environment),
      tracer_(environment.tracer),
      provider_(provider),
      observer_(observer),
      origin_{path},
      counters_(tracer_.counters().paths.at(path)),
      settings_(settings),
      on_failure_(std::move(on_failure)),
      registers_aside_(provider.capabilities().registers_aside),
      messages_(std::move(pages), sizes),
      keys_(provider, environment.tracer, counters_, settings.keys),
      send_queue_(provider.capabilities().depths.send),
      flush_(io::Callback::to<&Endpoint::flush>(this)),
      nudge_timer_(environment.loop, io::Callback::to<&Endpoint::nudge>(this)),
      starvation_timer_(environment.loop, io::Callback::to<&Endpoint::flush>(this)) {
    counters_.keys_limit.set(settings.keys);
    counters_.requests_pooled.set(sizes.requests);
    counters_.credits_requested.set(settings.credits);
    receive_batch_.reserve(sizes.replies);
}

PrivateData Endpoint::offer() const {
    return {settings_.remote_invalidation, settings_.inline_size, settings_.inline_size};
}

void Endpoint::establish(const PrivateData& peer) {
    // A call may have a chunk each way, and each key takes two slots.
    const size_t keys_per_call = std::min(settings_.keys, (send_queue_.largest_reservation() - 1) / 2);
    limits_ = {.send_threshold = std::min(settings_.inline_size, peer.receive_size),
               .receive_threshold = std::min(settings_.inline_size, peer.send_size),
               .max_segments = std::min(max_segments, keys_per_call / 2),
               .bounce_below = provider_.capabilities().bounce_below,
               .pads_sinks = !peer.was_sent};
    environment_.loop.add(*this);
}

void Endpoint::flush() {
    send_callback_replies();
    if (const Result<void> launched = launch_registered(); !launched) return on_failure_(launched.error());
    admit_waiting();
    if (!is_linked()) return;
    Result<void> posted = post_receives();
    if (posted) posted = send_queue_.flush(provider_);
    publish_levels();
    if (!posted) on_failure_(posted.error());
}

void Endpoint::publish_levels() {
    counters_.requests_in_use.set(requests_held_);
    counters_.receives_posted.set(receives_posted_);
    counters_.credits_granted.set(granted_);
    counters_.credits_in_use.set(unanswered_.size());
}

Result<void> Endpoint::post_receives() {
    const bool needed = receives_posted_ <= receives_awaited();
    if (messages_.free_replies() < (needed ? 1 : receive_batch)) return {};
    receive_batch_.clear();
    while (messages_.free_replies() > 0) {
        const Reply& reply = messages_.take_reply();
        receive_batch_.push_back({WorkId::of_receive(reply.index), reply.buffer});
    }
    receives_posted_ += receive_batch_.size();
    assert(receives_posted_ >= unanswered_.size()); // invariant 2
    tracer_.emit<Event::xprtrdma_post_recvs>(origin_, receive_batch_.size(), receives_posted_);
    return provider_.post(receive_batch_);
}

bool Endpoint::poll() {
    const size_t count = provider_.poll(completions_);
    for (const Completion& completion : std::span(completions_).first(count)) {
        if (const auto handled = on_completion(completion); !handled) {
            on_failure_(handled.error());
            return true;
        }
    }
    bool has_found = count > 0;
    if (requests_held_ > 0 && registers_aside_) {
        const Result<bool> polled = poll_keys();
        if (!polled) {
            on_failure_(polled.error());
            return true;
        }
        has_found = has_found || *polled;
    }
    if (has_found) environment_.loop.post_flush(flush_);
    return has_found;
}

Result<void> Endpoint::on_completion(const Completion& completion) {
    const Status status = completion.status;
    const uint64_t number = WorkId::number(completion.id);
    if (WorkId::is_receive(completion.id)) {
        tracer_.emit<Event::xprtrdma_wc_receive>(origin_, number, completion.length, status,
                                                 completion.vendor_error);
        if (status != Status::success) return completion_error(status);
        --receives_posted_;
        return on_receive(messages_.reply(number), completion);
    }
    switch (WorkId::kind(completion.id)) {
    case WorkRequest::Kind::register_key:
        tracer_.emit<Event::xprtrdma_wc_fastreg>(origin_, status, completion.vendor_error);
        break;
    case WorkRequest::Kind::invalidate_key:
        if (!fencing_.empty() && fencing_.front().fence_sequence == number) {
            tracer_.emit<Event::xprtrdma_wc_li_wake>(fencing_.front().call->origin, status,
                                                     completion.vendor_error);
        } else {
            tracer_.emit<Event::xprtrdma_wc_li>(origin_, status, completion.vendor_error);
        }
        break;
    case WorkRequest::Kind::send:
    case WorkRequest::Kind::empty_write:
        tracer_.emit<Event::xprtrdma_wc_send>(origin_, status, completion.vendor_error);
        break;
    }
    if (status != Status::success) return completion_error(status);
    return retire_through(number);
}

Result<void> Endpoint::retire_through(uint64_t sequence) {
    send_queue_.retire_through(sequence);
    while (!sending_.empty() && send_queue_.is_retired(sending_.front().send_sequence)) {
        Request& request = io::take_front(sending_);
        if (request.call == nullptr) messages_.give_back(request);
    }
    while (!fencing_.empty() && send_queue_.is_retired(fencing_.front().fence_sequence)) {
        TRY(complete(io::take_front(fencing_)));
    }
    return {};
}

void Endpoint::release(Request& request) {
    assert(request.outgoing_keys.empty() && request.incoming_keys.empty()); // invariant 3
    if (request.call != nullptr)
        tracer_.emit<Event::xprtrdma_op_free>(request.call->origin, request.index,
                                              request.reply != nullptr ? request.reply->index : 0);
    if (request.reply != nullptr) messages_.give_back(*std::exchange(request.reply, nullptr));
    request.call = nullptr;
    --requests_held_;
    request.outgoing_buffer = {};
    request.incoming_buffer = {};
    if (!request.send_is_pending()) messages_.give_back(request); // invariant 5
}

void Endpoint::close() {
    io::Poller::unlink();
    flush_.unlink();
    nudge_timer_.stop();
    starvation_timer_.stop();
    fencing_.clear();
    registered_.clear();
    waiting_.splice(waiting_.begin(), registering_);
    unanswered_.clear([](rpc::Call&) {});
    for (Request& request : messages_.requests()) {
        if (request.call == nullptr || request.is_registering) continue;
        const trace::Origin& origin = request.call->origin;
        request.for_each_key([&](const Key& key) {
            counters_.keys_recycled.add();
            keys_.emit<Event::xprtrdma_mr_recycle>(key, origin);
            keys_.emit<Event::xprtrdma_mr_unmap>(key, origin);
        });
        if (request.reply != nullptr)
            tracer_.emit<Event::xprtrdma_leaked_rep>(origin, request.index, request.reply->index);
    }
    provider_.close(); // destroys the keys, which leave their lists

    for (Request& request : messages_.requests()) {
        if (request.call == nullptr) continue;
        rpc::Call& call = *request.call;
        release(request);
        if (call.sent) observer_.on_lost(call, rpc::Loss::possibly_executed);
    }
    waiting_.clear_and_dispose([this](rpc::Call* call) { observer_.on_lost(*call, rpc::Loss::never_sent); });
    for (trace::Counter* level : {&counters_.keys_in_use, &counters_.keys_pooled, &counters_.requests_in_use,
                                  &counters_.requests_pooled, &counters_.receives_posted,
                                  &counters_.credits_granted, &counters_.credits_in_use}) {
        level->set(0);
    }
}

} // namespace nfsrdma::rdma
