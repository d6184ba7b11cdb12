#include "rpc/auth/context.hpp"

namespace nfsrdma::gss {
namespace {

std::array<std::byte, xdr::unit> bytes_of(uint32_t number) {
    std::array<std::byte, xdr::unit> bytes{};
    io::store_big(bytes.data(), number);
    return bytes;
}

} // namespace

class Context::Attempt final : public rpc::Seal {
public:
    Attempt(std::shared_ptr<Context> context, Control control)
        : context_(std::move(context)),
          mechanism_(*context_->mechanism_),
          control_(control),
          service_(control == Control::data ? context_->service_ : Service::none) {
        place_.sequence = context_->next_sequence_++;
        context_->unanswered_.push_back(place_);
    }
    ~Attempt() override {
        const bool was_full = !context_->has_room();
        place_.unlink();
        if (was_full && context_->has_room()) context_->on_room();
    }

    bool covers_body() const override { return service_ != Service::none; }

    void encode(xdr::Encoder& encoder, size_t start, const rpc::Call& call) const override {
        encode_credential(encoder, control_, place_.sequence, service_, context_->handle_);
        const io::ConstBytes header = encoder.encoded_since(start);
        encoder(rpc::AuthFlavor::gss);
        add_mic(encoder, header);
        if (service_ == Service::none) return call.encode_arguments(encoder);

        const size_t size = encode_body({}, call);
        if (service_ == Service::integrity) {
            const io::Bytes body = encoder.opaque_room(size);
            if (!body.empty()) encode_body(body, call);
            return add_mic(encoder, body);
        }
        // What is encrypted is a copy, since the caller's data may have to be sent again.
        const Mechanism::Wrapping layout = mechanism_.wrapping(size);
        const io::Bytes token = encoder.opaque_room(layout.total());
        if (token.empty()) return;
        encode_body(token.subspan(layout.header, size), call);
        mechanism_.wrap(token, layout);
    }

    bool verify(rpc::AuthFlavor flavor, io::ConstBytes verifier) override {
        if (flavor != rpc::AuthFlavor::gss || !mechanism_.verify_mic(bytes_of(place_.sequence), verifier))
            return false;
        context_->last_accepted_ = context_->loop_.recently();
        return true;
    }

    // The number inside ties the body to this attempt, so an earlier reply's is refused.
    std::optional<io::ConstBytes> open(io::Bytes body) const override {
        xdr::Decoder decoder(body);
        std::optional<io::ConstBytes> data = decoder.opaque(body.size());
        if (!decoder.ok()) return std::nullopt;
        if (service_ == Service::privacy) {
            data = mechanism_.unwrap(body.subspan(xdr::unit, data->size()));
        } else if (!mechanism_.verify_mic(*data, decoder.opaque(rpc::Credential::max_body))) {
            return std::nullopt;
        }
        if (!data || data->size() < xdr::unit || io::load_big<uint32_t>(data->data()) != place_.sequence)
            return std::nullopt;
        return data->subspan(xdr::unit);
    }

    bool renew() override {
        context_->note_refused();
        return control_ == Control::data;
    }

private:
    size_t encode_body(io::Bytes room, const rpc::Call& call) const {
        xdr::Encoder encoder(room);
        encoder(place_.sequence);
        call.encode_arguments(encoder);
        return encoder.size();
    }

    void add_mic(xdr::Encoder& encoder, io::ConstBytes message) const {
        const io::Bytes mic = encoder.opaque_room(mechanism_.mic_size());
        if (!mic.empty()) mechanism_.get_mic(message, mic);
    }

    const std::shared_ptr<Context> context_;
    const Mechanism& mechanism_;
    const Control control_;
    const Service service_;
    Unanswered place_;
};

Context::Context(io::Loop& loop, std::shared_ptr<Mechanism> mechanism, const InitResult& granted,
                 Service service, io::TimePoint expiry)
    : loop_(loop),
      mechanism_(std::move(mechanism)),
      handle_(granted.handle),
      window_(std::max(granted.window, 1U)),
      service_(service),
      expiry_(expiry) {}

bool Context::is_usable() const {
    return !was_refused_ && next_sequence_ < max_sequence && loop_.recently() < expiry_;
}

std::unique_ptr<rpc::Seal> Context::seal(Control control) {
    return std::make_unique<Attempt>(shared_from_this(), control);
}

} // namespace nfsrdma::gss
