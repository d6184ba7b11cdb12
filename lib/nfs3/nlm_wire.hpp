// Version 4 of the Network Lock Manager protocol (RFC 1813, appendix II), without its callbacks.
#pragma once

#include "lib/nfs3/wire.hpp"
#include "rpc/xdr/bound.hpp"

namespace nfsrdma::nfs3::nlm {

inline constexpr uint32_t program = 100021;
inline constexpr uint32_t version = 4;

enum class Status : uint32_t {
    granted = 0,
    denied = 1,
    no_locks = 2,
    blocked = 3,
    grace_period = 4,
    deadlock = 5,
    read_only = 6,
    stale_handle = 7,
    too_big = 8,
};

// The XID matches replies already.
using Cookie = xdr::Ignored<1024>;

struct Range {
    // The whole file.
    static Range of(const std::string& host, const Handle& file, int32_t process) {
        return {{host}, file, {std::to_string(process) + "@" + host}, process};
    }

    xdr::String<1024> host;
    Handle file;
    xdr::String<1024> owner;
    int32_t process = 0;
    uint64_t offset = 0, length = 0;
    XDR_FIELDS { codec(self.host, self.file, self.owner, self.process, self.offset, self.length); }
};

struct Holder {
    bool exclusive = false;
    int32_t process = 0;
    xdr::Ignored<1024> owner;
    uint64_t offset = 0, length = 0;
    XDR_FIELDS { codec(self.exclusive, self.process, self.owner, self.offset, self.length); }
};

enum class Action : uint32_t { ping = 0, test = 1, lock = 2, unlock = 4 };

struct Question {
    Action action = Action::ping;
    bool exclusive = false;
    bool reclaim = false;
    Range range;
};

struct Answer {
    Status status = Status::granted;
    Holder holder; // if a test is denied
};

// The number by which the status monitor tells this boot of the host from others.
int32_t host_state();

// Never sent twice by itself: after a lost connection, the locks that were held come first.
class LockCall final : public rpc::Call {
public:
    LockCall(const Question& question, Caller on_behalf_of)
        : Call({program, version, static_cast<uint32_t>(question.action), name_of(question.action)},
               rpc::Retry::never, on_behalf_of),
          question_(question) {}

    bool modifies() const override {
        return question_.action == Action::lock || question_.action == Action::unlock;
    }

    Answer answer;

private:
    static std::string_view name_of(Action action) {
        return action == Action::ping   ? "NLM_NULL"
               : action == Action::test ? "NLM_TEST"
               : action == Action::lock ? "NLM_LOCK"
                                        : "NLM_UNLOCK";
    }

    void encode_arguments(xdr::Encoder& encoder) const override {
        constexpr bool blocks = false;
        const Action action = question_.action;
        if (action == Action::ping) return;
        encoder(Cookie{});
        encoder.when(action == Action::lock, blocks);
        encoder.when(action != Action::unlock, question_.exclusive);
        encoder(question_.range);
        encoder.when(action == Action::lock, question_.reclaim, host_state());
    }

    void decode_results(xdr::Decoder& decoder) override {
        Cookie cookie;
        decoder.when(question_.action != Action::ping, cookie, answer.status);
        decoder.when(question_.action == Action::test && answer.status == Status::denied, answer.holder);
    }

    size_t max_results() const override {
        return xdr::Bound::of<Cookie>() + xdr::unit + xdr::Bound::of<Holder>();
    }

    const Question& question_;
};

} // namespace nfsrdma::nfs3::nlm
