// The server's side of RPC-over-RDMA (RFC 8166), one step at a time, with room for a fault between any two.
#pragma once

#include "rpc/callback.hpp"
#include "tests/simulation/fabric.hpp"
#include "tests/simulation/service.hpp"
#include "xprtrdma/private_data.hpp"

namespace nfsrdma::simulation {

struct ServerSettings {
    size_t inline_size = 4096;
    uint32_t credits = 32;
    bool invalidates = true;
    bool always_uses_reply_chunk = true; // as Linux does
    // Within a second of a call's arrival, which is what writefailover asks of an NFSv3 server. Any other may
    // run a call long after its connection has ended, and after its duplicate.
    bool starts_promptly = false;
};

class Responder final : public Peer {
public:
    Responder(Fabric& fabric, Storage& storage, Service& service, const ServerSettings& settings)
        : fabric_(fabric),
          world_(fabric.world),
          storage_(storage),
          service_(service),
          settings_(settings),
          credits_(settings.credits) {
        fabric.server = this;
    }

    // For a server that lies: they may change an RPC reply, and the Send that carries it.
    std::function<void(Blob& reply)> alter_reply;
    std::function<void(Blob& message, std::optional<uint32_t>& invalidate)> alter_send;
    std::vector<Blob> callback_replies;

private:
    struct Job {
        SharedLink link;
        rdma::Header header;
        Blob message;
        Blob pulled;
    };
    using SharedJob = std::shared_ptr<Job>;

    Blob accept(Link& link, io::ConstBytes private_data) override {
        const auto offer = rdma::PrivateData::find_in(private_data);
        link.boot = storage_.boot;
        link.client_receive_size = std::min(offer.receive_size, settings_.inline_size);
        link.may_invalidate = offer.accepts_remote_invalidation && settings_.invalidates;
        const auto answer = rdma::PrivateData{false, settings_.inline_size, settings_.inline_size}.encode();
        return {answer.begin(), answer.end()};
    }

    void on_message(const SharedLink& link, const Blob& message) override {
        require(message.size() <= settings_.inline_size, "a Send is too long for the server's Receive");
        const auto job = std::make_shared<Job>();
        job->link = link;
        xdr::Decoder decoder(message);
        require(job->header.decode(decoder).has_value(), "a Send changed after it was posted");
        job->message.assign(decoder.rest().begin(), decoder.rest().end());
        if (job->header.type == rdma::MessageType::msg && !rpc::is_call(job->message)) {
            callback_replies.push_back(job->message);
            return;
        }
        world_.note("calls", job->header.xid, link->number);
        pull(job, 0);
    }

    io::Duration thinking_time() {
        if (!world_.dice.percent(world_.weather.slow)) return world_.latency();
        world_.note("slow steps in the server");
        return world_.up_to(world_.dice.percent(20) ? io::Duration(8s) : 300ms);
    }

    std::optional<io::Bytes> reach(Adapter& adapter, const rdma::Segment& segment, rdma::Access access) {
        const auto memory = adapter.reach(segment, access);
        world_.require_if_honest(memory.has_value(), "a chunk was out of reach before its call's reply");
        if (!memory) adapter.break_off(ECONNRESET);
        return memory;
    }

    // A stranded call loses its route, and runs a little after its duplicate, if one comes in time.
    void execute_or_strand(const SharedJob& job) {
        const uint32_t xid = job->header.xid;
        if (stranded_.contains(xid)) {
            world_.note("calls overtaken by their duplicate", xid);
            release_stranded(xid, world_.up_to(world_.dice.pick<io::Duration>({1ms, 10ms, 100ms})));
        } else if (!settings_.starts_promptly && job->link->carries() &&
                   world_.dice.percent(world_.weather.stranded)) {
            world_.note("calls stranded", xid);
            stranded_[xid] = job;
            release_stranded(xid, world_.up_to(20s));
            fabric_.routes.at(job->link->route).refuses_until = world_.now() + world_.up_to(5s);
            job->link->adapter->break_off(ECONNRESET);
            return;
        }
        execute(job);
    }

    void release_stranded(uint32_t xid, io::Duration delay) {
        world_.after(delay, [this, xid] {
            if (const auto stranded = stranded_.extract(xid)) execute(stranded.mapped());
        });
    }

    void pull(const SharedJob& job, size_t index) {
        if (index == job->header.read.segments().size()) {
            const io::Duration longest = settings_.starts_promptly ? 900ms : io::Duration::max();
            world_.after(std::min(thinking_time(), longest), [this, job] { execute_or_strand(job); });
            return;
        }
        fabric_.to_client(job->link, [this, job, index](Adapter& adapter) {
            const auto memory = reach(adapter, job->header.read.segments()[index], rdma::Access::remote_read);
            if (!memory) return;
            world_.note(job->header.read_position == 0 ? "RDMA Reads of long calls" : "RDMA Reads",
                        job->header.xid);
            job->pulled.insert(job->pulled.end(), memory->begin(), memory->end());
            pull(job, index + 1);
        });
    }

    // A call that has arrived whole runs even if its connection has gone.
    void execute(const SharedJob& job) {
        if (job->link->boot != storage_.boot) return;
        require(job->header.read_position <= job->message.size(), "a Read chunk lies beyond its message");
        job->pulled.resize(xdr::padded(job->pulled.size()));
        job->message.insert(job->message.begin() + job->header.read_position, job->pulled.begin(),
                            job->pulled.end());
        xdr::Decoder in(job->message);
        const auto words = in.read<std::array<uint32_t, 6>>();
        in.read<std::array<rpc::IgnoredAuth, 2>>();
        require(in.ok() && words[0] == job->header.xid, "the client sent a malformed call");

        const Invocation call{words[0], words[5], job->link->source, world_.now() + thinking_time(),
                              words[3]};
        world_.note(call.procedure == 0 ? "NULL calls run" : "NFS calls run", call.xid, call.procedure);
        if (!job->link->carries()) world_.note("calls run after their connection ended", call.xid);
        std::optional<Answer> answer = call.procedure == 0 ? Answer() : service_.run(call, in);
        if (answer) world_.at(call.ends, [this, job, ready = std::move(*answer)] { reply(*job, ready); });
    }

    static size_t room_in(const rdma::Chunk& chunk) {
        size_t room = 0;
        for (const rdma::Segment& segment : chunk.segments()) room += segment.length;
        return room;
    }

    // Gives the chunk with the lengths that were used.
    rdma::Chunk push(const Job& job, const rdma::Chunk& offered, io::ConstBytes data) {
        rdma::Chunk used;
        for (rdma::Segment segment : offered.segments()) {
            segment.length = static_cast<uint32_t>(std::min<size_t>(segment.length, data.size()));
            used.add(segment);
            if (segment.length == 0) continue;
            const Blob piece(data.begin(), data.begin() + segment.length);
            data = data.subspan(segment.length);
            world_.note("RDMA Writes", job.header.xid);
            fabric_.to_client(job.link, [this, segment, piece](Adapter& adapter) {
                if (const auto memory = reach(adapter, segment, rdma::Access::remote_write))
                    std::ranges::copy(piece, memory->begin());
            });
        }
        return used;
    }

    void reply(const Job& job, const Answer& answer) {
        if (!job.link->carries()) return;
        const rdma::Header& asked = job.header;
        Blob body = xdr::to_bytes(rpc::ReplyHeader{.xid = asked.xid});
        body.insert(body.end(), answer.results.begin(), answer.results.end());
        if (asked.write.empty()) body.insert(body.end(), answer.data.begin(), answer.data.end());
        body.resize(xdr::padded(body.size()));
        if (alter_reply) alter_reply(body);

        if (world_.dice.percent(world_.weather.new_credits)) {
            credits_ = static_cast<uint32_t>(world_.dice.between(1, settings_.credits));
            world_.note("changes of credit", credits_);
        }
        rdma::Header header;
        header.xid = asked.xid;
        header.credits = credits_;
        header.write = push(job, asked.write, answer.data);
        const bool fits_inline = rdma::Header::size_with(0, asked.write.segments().size(), 0) + body.size() <=
                                 job.link->client_receive_size;
        if (body.size() <= room_in(asked.reply) && !asked.reply.empty() &&
            (settings_.always_uses_reply_chunk || !fits_inline)) {
            world_.note("Reply chunks", asked.xid);
            header.type = rdma::MessageType::nomsg;
            header.reply = push(job, asked.reply, std::exchange(body, {}));
        } else if (!fits_inline) {
            world_.require_if_honest(false, "the client left no room for a reply");
            header.type = rdma::MessageType::error;
            body.clear();
        }
        send(job, header, body);
    }

    void send(const Job& job, const rdma::Header& header, const Blob& body) {
        std::vector<std::pair<rdma::Segment, rdma::Access>> offered;
        for (const rdma::Chunk* chunk : {&job.header.read, &job.header.write, &job.header.reply}) {
            const auto access =
                chunk == &job.header.read ? rdma::Access::remote_read : rdma::Access::remote_write;
            for (const rdma::Segment& segment : chunk->segments()) offered.emplace_back(segment, access);
        }
        // RFC 8797 lets the server choose any one of the call's keys.
        std::optional<uint32_t> invalidate;
        if (job.link->may_invalidate && !offered.empty()) {
            invalidate = offered[world_.dice.below(offered.size())].first.handle;
            world_.note("keys invalidated remotely", *invalidate);
        }
        xdr::Encoder measure;
        header.encode(measure);
        Blob message(measure.size() + body.size());
        xdr::Encoder encoder(message);
        header.encode(encoder);
        std::ranges::copy(body, message.data() + measure.size());
        if (alter_send) alter_send(message, invalidate);
        world_.note("replies", header.xid, job.link->number);
        fabric_.to_client(job.link,
                          [message, invalidate](Adapter& adapter) { adapter.receive(message, invalidate); });
        if (offered.empty() || !world_.dice.percent(world_.weather.stray)) return;
        const auto& [segment, access] = offered[world_.dice.below(offered.size())];
        stray(job.link, segment, access);
    }

    // Until the fence the memory is the server's to spoil, so a Write that gets through only touches it,
    // for a sanitizer to see. After the fence, the adapter refuses and ends the connection.
    void stray(const SharedLink& link, const rdma::Segment& segment, rdma::Access access) {
        fabric_.to_client(link, [this, segment, access](Adapter& adapter) {
            const auto memory = adapter.reach(segment, access);
            world_.note(memory ? "late accesses before the fence" : "late accesses refused", segment.handle);
            if (!memory) {
                adapter.break_off(ECONNRESET);
                return;
            }
            const Blob seen(memory->begin(), memory->end());
            if (access == rdma::Access::remote_write) std::ranges::copy(seen, memory->begin());
        });
    }

    Fabric& fabric_;
    World& world_;
    Storage& storage_;
    Service& service_;
    ServerSettings settings_;
    uint32_t credits_;
    std::map<uint32_t, SharedJob> stranded_; // by XID
};

} // namespace nfsrdma::simulation
