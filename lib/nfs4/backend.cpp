// Mounting and unmounting.
#include "lib/nfs4/backend.hpp"

#include "lib/nfs4/data_calls.hpp"
#include "lib/nfs4/operations.hpp"
#include "lib/nfs4/security.hpp"
#include "lib/proto/pathname.hpp"
#include "rpc/null_call.hpp"

namespace nfsrdma::nfs4 {
namespace {

constexpr std::chrono::seconds farewell_patience{3};

size_t transfer_limit(size_t asked, uint64_t of_file_system, uint32_t of_session) {
    const auto limit =
        std::min<size_t>({asked, of_file_system != 0 ? of_file_system : SIZE_MAX, room_for_data(of_session)});
    return limit - limit % (limit >= io::page_size ? io::page_size : 1);
}

} // namespace

Operations::Operations(rpc::Environment& environment, rpc::Client& client, const Options& options,
                       rpc::SharedCredential credential, uint32_t minor_version, ReferredServer server)
    : environment_(environment),
      client_(client),
      session_(environment, client, std::move(credential), minor_version, options.backchannel, server),
      idmap_(environment.loop, options.domain),
      state_(environment, session_, idmap_, *this),
      callbacks_(session_, state_),
      state_manager_(environment, client, session_, state_),
      trunking_(client, [this](rpc::Path& path) { return session_.detect_trunking(path); }),
      farewell_timer_(environment.loop, io::Callback::to<&Operations::check_farewell_progress>(this)) {
    // A layout that could not be recalled would be of no use.
    if (options.pnfs && options.backchannel) session_.role = nfs4::as_metadata_server;
}

io::Task<void> Operations::get_client_id(Caller caller) {
    client_.callbacks = &callbacks_;
    CO_TRY(co_await session_.establish(caller));
    session_.record();
    // There is nothing to reclaim, but the server grants no state before it is told so.
    session_.needs.reclaim = true;
    state_manager_.start();
    co_return {};
}

io::Task<void> Operations::learn_top(Caller caller) {
    Op<PutRootFh> put;
    Op<GetFh> handle;
    Op<GetAttr> attributes(file_attributes | Bitmap{Attribute::lease_time});
    Compound compound("PUTROOTFH", caller, put, handle, attributes);
    CO_TRY(co_await session_.run(compound));
    if (attributes.result.lease_seconds > 0)
        session_.lease = std::chrono::seconds(attributes.result.lease_seconds);
    session_.needs_changed.notify_all();

    top_.handle = handle.result;
    CO_ASSIGN(top_.attributes, co_await idmap_.complete(attributes.result));
    co_return {};
}

io::Task<Foothold> Operations::start_at_top(Caller caller, const std::string& path, Locations& elsewhere,
                                            gss::Negotiation* security) {
    CO_TRY(co_await get_client_id(caller));
    auto learning = security != nullptr ? negotiate_top(caller, path, *security) : learn_top(caller);
    CO_TRY(co_await learning);
    CO_ASSIGN(root_, co_await walk_to_export(caller, path, elsewhere, security));
    co_return Foothold{top_, session_.lease, root_, ".", {}, caller.credential};
}

io::Task<void> Operations::start_at(Caller caller, const Foothold& foothold) {
    session_.lease = foothold.lease;
    CO_TRY(co_await get_client_id(caller));
    top_ = foothold.top;
    caller.credential = foothold.user;
    const Root server_root{this, &top_, "/", &foothold.from};
    const Result<Entry> found = co_await resolve_source(server_root, caller, foothold.path);
    if (!found && status_of(found.error()) == Status::wrong_security) co_return shut_in(foothold);
    CO_ASSIGN(root_, found);
    co_return {};
}

io::Task<void> Operations::finish_start(Caller caller, const Options& options) {
    owners_by_name_ = client_.uses_kerberos();
    CO_TRY(co_await learn_limits(caller, options));
    co_return co_await trunking_.start();
}

io::Task<void> Operations::learn_limits(Caller caller, const Options& options) {
    Op<PutFh> put(root_.handle);
    Op<GetAttr> attributes(
        Bitmap{Attribute::supported, Attribute::max_name, Attribute::max_read, Attribute::max_write});
    if (session_.offers_layouts()) attributes.arguments.wanted.add(Attribute::layout_types);
    Compound compound("GETATTR", caller, put, attributes);
    CO_TRY(co_await session_.run(compound));
    const ReceivedAttributes& told = attributes.result;
    supported_ = told.supported;
    state_.usual_layout_type = told.layout_type();
    limits_.has_data_servers = state_.usual_layout_type != LayoutType::none;
    limits_.max_read = transfer_limit(options.rsize, told.max_read, session_.channel().max_reply);
    limits_.max_write = transfer_limit(options.wsize, told.max_write, session_.channel().max_request);
    if (told.max_name != 0) limits_.max_name = std::min<size_t>(told.max_name, max_name_length);
    if (limits_.max_read == 0 || limits_.max_write == 0)
        co_return absurd_reply("a transfer limit of 0 bytes");
    co_return {};
}

io::Task<void> Operations::unmount() {
    replies_seen_ = session_.replies();
    farewell_timer_.start_after(farewell_patience);
    if (state_.layouts != nullptr) (void)co_await state_.layouts->stop();
    state_.return_delegations(0);
    Result<void> outcome = co_await state_.await_returns();
    if (outcome) outcome = co_await state_manager_.stop();
    if (outcome) outcome = co_await trunking_.stop();
    if (outcome) outcome = co_await session_.destroy();
    farewell_timer_.stop();
    client_.callbacks = nullptr;
    co_return outcome;
}

// The server forgets us anyway when the lease ends.
void Operations::check_farewell_progress() {
    if (std::exchange(replies_seen_, session_.replies()) != session_.replies()) {
        farewell_timer_.start_after(farewell_patience);
    } else {
        const Error silence(Layer::rpc, ETIMEDOUT, "the server did not answer while unmounting");
        client_.close(silence);
        if (state_.layouts != nullptr) state_.layouts->abort(silence);
    }
}

// A client id belongs to the principal that made it. So if the way to the export changes the flavour, the
// client starts afresh there.
io::Task<std::unique_ptr<Backend>> mount(rpc::Environment& environment, rpc::Client& client,
                                         const Options& options, rpc::SharedCredential credential,
                                         uint32_t minor_version, io::TimePoint deadline, Referred* referred,
                                         gss::Negotiation* security) {
    Referred unheeded;
    if (referred == nullptr) referred = &unheeded;
    const Caller caller{credential.get(), deadline};
    rpc::NullCall ping({program, version, 0, "NULL"}, caller);
    CO_TRY(co_await client.call(ping));
    std::optional<Foothold> foothold = referred->foothold;
    if (security != nullptr) {
        auto choosing = choose_flavor(*security, foothold ? foothold->offered : security->unprompted());
        CO_TRY(co_await choosing);
    }

    const auto make = [&] {
        return std::make_unique<Operations>(environment, client, options, credential, minor_version,
                                            referred->as);
    };
    std::unique_ptr<Operations> backend = make();
    Result<void> started;
    if (!foothold) {
        const rpc::AuthFlavor first = security != nullptr ? security->flavor() : credential->flavor();
        const Result<Foothold> found =
            co_await backend->start_at_top(caller, options.path, referred->elsewhere, security);
        if (!found) started = found.error();
        if (security != nullptr && security->flavor() != first) {
            const rpc::AuthFlavor last = security->flavor();
            security->return_to(first);
            (void)co_await backend->unmount();
            CO_ASSIGN(foothold, found);
            security->return_to(last);
            backend = make();
        }
    }
    if (foothold) started = co_await backend->start_at(caller, *foothold);
    if (started) started = co_await backend->finish_start(caller, options);
    if (started) co_return std::unique_ptr<Backend>(std::move(backend));
    (void)co_await backend->unmount();
    co_return started.error();
}

} // namespace nfsrdma::nfs4
