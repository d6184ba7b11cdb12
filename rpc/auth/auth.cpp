#include "rpc/auth/auth.hpp"

#include "rpc/io/errand.hpp"

namespace nfsrdma::gss {
namespace {

constexpr size_t many_users = 1024;
constexpr size_t most_contexts = 8; // of one user on one path
constexpr unsigned max_hang_ups = 8;
constexpr std::chrono::seconds patience_with_restart{30};
constexpr std::chrono::minutes patience_with_slow_daemon{2};
constexpr std::chrono::seconds shunning_time{10};
// By Kerberos's default, clocks may differ by this much.
constexpr std::chrono::minutes tolerated_skew{5};
constexpr std::chrono::seconds farewell_patience{1};

Error hanging_up() {
    return rpc::ticket_error(EACCES, "the server hangs up on the Kerberos ticket")
        .with_remedy(
            "check that gssproxy or rpc.svcgssd runs there, that its keytab has its principal's current key, "
            "and its clock");
}

} // namespace

Auth::Auth(rpc::Client& client, std::shared_ptr<TicketStore> tickets)
    : client_(client),
      tickets_(std::move(tickets)),
      created_(client.environment().loop),
      stopping_(client.environment().loop, io::never),
      creating_(client.environment().loop) {
    use(flavor_);
}

void Auth::use(rpc::AuthFlavor flavor) {
    flavor_ = flavor;
    client_.authenticator = flavor == rpc::AuthFlavor::sys ? nullptr : this;
    client_.reconsider_held_calls();
}

Result<void> Auth::check_device_memory() const {
    if (service_of(flavor_) == Service::none) return {};
    return Error(Layer::usage, EOPNOTSUPP,
                 "under krb5i and krb5p the CPU reads every byte, which a dma-buf forbids");
}

Result<bool> Auth::prepare(rpc::Call& call, rpc::Path& path) {
    if (flavor_ == rpc::AuthFlavor::none) call.user = &anonymous_;
    if (call.user->flavor() == rpc::AuthFlavor::none) return true;
    if (call.has_device_memory()) TRY(check_device_memory());
    TRY_ASSIGN(Context* const context,
               context_for(*call.user, {client_, path, call.procedure}, call.awaited_context));
    if (context == nullptr) return false;
    call.awaited_context = 0;
    call.seal = context->seal();
    return true;
}

bool Auth::knows(const rpc::Credential& user) const {
    if (!rpc::is_kerberos(flavor_)) return true;
    const auto found = users_.find(user.identity().uid);
    return found != users_.end() && std::ranges::any_of(found->second.bindings, [this](const Binding& each) {
               return each.flavor == flavor_ && each.is_usable();
           });
}

// In an outage it leaves the waiting to the call.
io::Task<void> Auth::authenticate(rpc::Caller caller, rpc::Procedure procedure) {
    for (uint64_t awaited = 0; !knows(*caller.credential);) {
        CO_TRY(client_.check_open());
        const auto path = std::ranges::find_if(client_.paths(), &rpc::Path::is_usable);
        if (path == client_.paths().end()) break;
        const Peer peer{client_, *path, procedure};
        CO_ASSIGN(const Context* context, context_for(*caller.credential, peer, awaited));
        if (context != nullptr) break;
        if (client_.environment().loop.now() >= caller.deadline)
            co_return Error(Layer::rpc, ETIMEDOUT, "the Kerberos KDC or the server did not answer in time");
        CO_TRY(co_await created_.wait_unless_cancelled(caller.deadline));
    }
    co_return {};
}

// Null until one has room. No failure is remembered for later callers, so a kinit counts at once.
Result<Context*> Auth::context_for(const rpc::Credential& credential, const Peer& peer, uint64_t& awaited) {
    if (stopping_.is_requested()) return Error(Layer::rpc, ESHUTDOWN, "the export was unmounted");
    const uint32_t uid = credential.identity().uid;
    if (users_.size() >= many_users && !users_.contains(uid)) forget_idle_users();
    User& user = users_[uid];
    auto binding = std::ranges::find_if(user.bindings, [&](const Binding& each) {
        return &each.peer.path == &peer.path && each.flavor == flavor_;
    });
    if (binding == user.bindings.end()) binding = user.bindings.insert(binding, {peer, flavor_});
    // A server that has forgotten one has most likely restarted.
    if (std::ranges::any_of(binding->contexts, &Context::was_refused)) {
        for (const auto& context : binding->contexts) context->note_refused();
    }
    for (const auto& context : binding->contexts) {
        if (context->is_usable() && context->has_room()) return context.get();
    }
    const auto usable = static_cast<size_t>(std::ranges::count_if(binding->contexts, &Context::is_usable));
    if (usable >= (binding->may_grow ? most_contexts : 1)) return nullptr;
    if (usable == 0 && awaited != 0 && user.failed_creation >= awaited) return user.failure.error();

    const bool must_create = binding->creation == 0;
    if (must_create) binding->creation = ++creations_;
    if (awaited == 0) awaited = binding->creation;
    if (must_create) creating_.spawn(create(user, *binding, credential.identity()).under(&stopping_));
    return nullptr;
}

void Auth::forget_idle_users() {
    std::erase_if(users_, [](const auto& item) {
        return std::ranges::none_of(
            item.second.bindings, [](const Binding& each) { return each.creation != 0 || each.is_usable(); });
    });
}

io::Task<void> Auth::create(User& user, Binding& binding, rpc::Identity identity) {
    // The client may be walking its list of calls.
    co_await io::Yield(client_.environment().loop);
    // By the server's clock the ticket may have ended already, and the user have a newer one.
    const SharedTicket ticket = tickets_->find(identity.uid);
    if (ticket && std::ranges::any_of(binding.contexts, &Context::was_refused) &&
        ticket->time_left() < tolerated_skew)
        tickets_->forget(identity.uid);

    const Result<std::shared_ptr<Context>> made = co_await keep_trying(user, binding, identity);
    binding.may_grow = made.has_value();
    if (made && *made) {
        (*made)->on_room = [&client = client_] { client.reconsider_held_calls(); };
        std::erase_if(binding.contexts, std::not_fn(&Context::is_usable));
        binding.contexts.push_back(*made);
        has_ever_worked_ = true;
    } else if (!made && !binding.is_usable()) {
        user.failed_creation = std::max(user.failed_creation, binding.creation);
        // Written data must outlast a moment without threads or memory, too.
        const Error& error = made.error();
        user.failure =
            error.layer() == Layer::system ? rpc::ticket_error(error.code(), error.message()) : error;
    }
    binding.creation = 0;
    created_.notify_all();
    client_.reconsider_held_calls();
    co_return {};
}

bool Auth::has_accepted_any_since(io::TimePoint time) const {
    for (const auto& [uid, user] : users_) {
        for (const Binding& binding : user.bindings) {
            for (const auto& context : binding.contexts) {
                if (context->last_accepted() > time) return true;
            }
        }
    }
    return false;
}

// Null if the calls that wait had better take another path.
//
// Linux's server hangs up on a ticket that gssproxy refuses. But it hangs up on all of them while its
// Kerberos daemon is slow or not running, as it may be just after a restart.
io::Task<std::shared_ptr<Context>> Auth::keep_trying(User& user, const Binding& binding,
                                                     const rpc::Identity& identity) {
    io::Loop& loop = client_.environment().loop;
    unsigned hang_ups = 0;
    io::TimePoint first_hang_up;
    const io::TimePoint began = loop.now();
    for (unsigned round = 0;; ++round) {
        SharedTicket ticket = tickets_->find(identity.uid);
        const bool is_fresh = !ticket;
        if (is_fresh) {
            auto fetching = io::run_errand<SharedTicket>(
                loop, [tickets = tickets_, identity] { return tickets->fetch(identity); });
            CO_ASSIGN(ticket, co_await fetching);
        }
        if (loop.now() < user.shunned_until &&
            std::ranges::equal(ticket->credentials.bytes(), user.hung_up_on->credentials.bytes())) {
            tickets_->forget(identity.uid);
            co_return hanging_up();
        }
        Result<std::shared_ptr<Context>> made =
            co_await create_context(binding.peer, ticket, service_of(binding.flavor));
        if (made || stopping_.is_requested() || !client_.check_open()) co_return made;
        if (rpc::lacks_ticket(made)) {
            // The service may have a new key by now.
            tickets_->forget(identity.uid);
            if (is_fresh) co_return made;
            continue;
        }
        if (made.error().layer() != Layer::transport) co_return made;
        const int code = made.error().code();
        const bool may_be_refusal =
            code == ECONNABORTED || (code == ETIME && loop.now() > began + patience_with_slow_daemon);
        if (may_be_refusal && hang_ups++ == 0) first_hang_up = loop.now();
        if (may_be_refusal && hang_ups >= max_hang_ups &&
            (!has_ever_worked_ || has_accepted_any_since(first_hang_up) ||
             loop.now() > first_hang_up + patience_with_restart)) {
            tickets_->forget(identity.uid);
            if (!is_fresh) continue;
            user.hung_up_on = ticket;
            user.shunned_until = loop.now() + shunning_time;
            co_return hanging_up();
        }
        const rpc::Caller patient;
        CO_TRY(co_await client_.pause(patient, round));
        if (client_.has_several_paths() && !binding.peer.path.is_connected()) co_return nullptr;
    }
}

io::Task<void> Auth::stop() {
    if (stopping_.is_requested()) co_return {};
    stopping_.expire();
    (void)co_await creating_.join();
    const io::TimePoint deadline = client_.environment().loop.now() + farewell_patience;
    for (const auto& [uid, user] : users_) {
        for (const Binding& binding : user.bindings) {
            for (const auto& context : binding.contexts) {
                if (context->is_usable() && context->has_room() && binding.peer.path.is_connected())
                    creating_.spawn(destroy_context(binding.peer, context, deadline));
            }
        }
    }
    (void)co_await creating_.join();
    users_.clear();
    co_return {};
}

} // namespace nfsrdma::gss
