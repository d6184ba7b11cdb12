// A COMPOUND, built from operations that live in its caller's frame.
#pragma once

#include <functional>

#include "lib/nfs4/session_wire.hpp"
#include "rpc/xdr/bound.hpp"

namespace nfsrdma::nfs4 {

class Step : io::NonMovable {
public:
    bool succeeded() const { return status == Status::ok; }

    const uint32_t opcode;
    const bool modifies;
    std::optional<Status> status; // unset if the server did not get this far

protected:
    Step(uint32_t code, bool modifying) : opcode(code), modifies(modifying) {}
    ~Step() = default;

private:
    friend class Compound;
    virtual void encode(xdr::Encoder& encoder) const = 0;
    virtual void decode(xdr::Decoder& decoder, ReferredServer server) = 0;
    virtual size_t max_result() const = 0;
};

namespace detail {

template <class Arguments>
struct DenialOf {
    using Type = xdr::Void;
};

template <class Arguments>
    requires requires { typename Arguments::Denial; }
struct DenialOf<Arguments> {
    using Type = typename Arguments::Denial;
};

} // namespace detail

// An operation's arguments, with room for its result.
template <class Arguments>
class Op final : public Step {
public:
    using Denial = typename detail::DenialOf<Arguments>::Type;

    Op() : Step(Arguments::opcode, Arguments::modifies) {}
    // The leading fields of the arguments, in order.
    template <class... Fields>
    explicit Op(const Fields&... fields)
        : Step(Arguments::opcode, Arguments::modifies), arguments{{}, fields...} {}

    Arguments arguments;
    typename Arguments::Result result{};
    Denial denial;

private:
    void encode(xdr::Encoder& encoder) const override { encoder(arguments); }

    // Nothing follows a failure, so its body matters only if it is wanted.
    void decode(xdr::Decoder& decoder, [[maybe_unused]] ReferredServer server) override {
        decoder.when(status == Status::ok, result);
        decoder.when(status == Status::denied, denial);
        if constexpr (requires { result.set_server(server); }) result.set_server(server);
    }

    size_t max_result() const override {
        size_t size = std::max(xdr::Bound::of<typename Arguments::Result>(), xdr::Bound::of<Denial>());
        if constexpr (requires { arguments.allowed_in_reply(); }) size += arguments.allowed_in_reply();
        return size;
    }
};

// A session's slot makes it safe to send again. On NFSv4.0 that takes a Seqid, or the server's request cache.
class Compound final : public rpc::Call {
public:
    static constexpr size_t max_steps = 32;

    // `name` is for traces and messages.
    template <class... Steps>
    Compound(std::string_view name, Caller on_behalf_of, Steps&... steps) // NOLINT(*-member-init)
        : Call({program, version, 1, name}, rpc::Retry::freely, on_behalf_of) {
        (add(steps), ...);
    }

    void add(Step& step) { steps_.at(count_++) = &step; }
    bool is_empty() const { return count_ == 0; }
    bool modifies() const override;
    // Success once every step that modifies has succeeded: sending it again for the sake of a later
    // step would repeat them. So check succeeded() before using the results that follow those.
    Result<void> outcome() const;
    void rely_on_request_cache();

    uint32_t minor_version = 0;
    ReferredServer server{};
    bool was_repeated = false; // after an attempt that may have run
    // It only gives state back, which the machine may do for a user whose ticket has ended.
    bool gives_up_state = false;
    // Null for the operations that make and end a session.
    Op<Sequence>* sequence = nullptr;
    // Fills in stateids just before each fresh attempt, since a recovery may have replaced them.
    std::function<Result<void>()> prepare;
    // On NFSv4.0, it is told of the end of each attempt. True asks for another.
    std::function<bool(bool is_answered)> review;

private:
    std::span<Step* const> steps() const { return {steps_.data(), count_}; }
    void encode_arguments(xdr::Encoder& encoder) const override;
    void decode_results(xdr::Decoder& decoder) override;
    size_t max_results() const override;

    template <class Visit>
    void for_each_step(Visit&& visit) const {
        if (sequence != nullptr) visit(static_cast<Step&>(*sequence));
        for (Step* step : steps()) visit(*step);
    }

    std::array<Step*, max_steps> steps_; // only count_ of them are set
    size_t count_ = 0;
    Status status_ = Status::ok;
};

} // namespace nfsrdma::nfs4
