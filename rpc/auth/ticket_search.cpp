#include "rpc/auth/ticket_search.hpp"

#include <boost/algorithm/string/predicate.hpp>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "rpc/auth/kerberos.hpp"
#include "rpc/auth/library.hpp"

namespace nfsrdma::gss {
namespace {

constexpr std::string_view no_ticket = "no Kerberos ticket";

template <class Pointer>
using Owned = Kerberos::Owned<Pointer>;

Error absence(const std::string& where) {
    return rpc::ticket_error(EACCES, fmt::format("{} in {}", no_ticket, where))
        .with_remedy("run kinit, or name a keytab with keytab=");
}

// A system's default may be KCM, though it has never had Kerberos set up.
bool means_no_cache(krb5_error_code code) {
    return code == KRB5_FCC_NOFILE || code == KRB5_CC_NOTFOUND || code == KRB5_KCM_NO_SERVER;
}

// Lower is better. The order is rpc.gssd's, and Active Directory's name for the machine comes first.
size_t rank_as_machine(const krb5_principal_data& principal) {
    const auto part = [&](int index) {
        return std::string_view(principal.data[index].data, principal.data[index].length);
    };
    const auto first_label = [](std::string_view name) { return name.substr(0, name.find('.')); };
    const std::string host(first_label(rpc::machine_name()));
    constexpr std::array<std::string_view, 3> services{"root", "nfs", "host"};
    if (principal.length == 1 && boost::iequals(part(0), host + "$")) return 0;
    const auto* service = principal.length == 2 ? std::ranges::find(services, part(0)) : services.end();
    if (service == services.end()) return SIZE_MAX - 1;
    return 1 + static_cast<size_t>(service - services.begin()) +
           (boost::iequals(first_label(part(1)), host) ? 0 : services.size());
}

// Tries one place after another, and remembers the failure that says most.
class Search {
public:
    Search(const Kerberos& kerberos, const Settings& settings, const std::string& host)
        : kerberos_(kerberos), settings_(settings), host_(host) {}

    void try_cache(const std::string& name, bool must_own = false) {
        if (!outcome_) note(from_cache(name, must_own));
    }
    void try_keytab(const std::string& name) {
        if (!outcome_)
            note(from_keytab(kerberos_.create<krb5_keytab>(krb5_kt_close, krb5_kt_resolve, name.c_str())));
    }
    void try_default_keytab(krb5_error_code (*resolve)(krb5_context, krb5_keytab*)) {
        if (outcome_) return;
        auto keytab = kerberos_.create<krb5_keytab>(krb5_kt_close, resolve);
        if (keytab && kerberos_.call(krb5_kt_have_content, keytab->get()))
            note(from_keytab(std::move(keytab)));
    }
    Result<Ticket> outcome() { return std::move(outcome_); }

private:
    void note(Result<Ticket> outcome) {
        if (outcome || !std::exchange(has_tried_, true) ||
            (is_absence(outcome_.error()) && !is_absence(outcome.error())))
            outcome_ = std::move(outcome);
    }

    Result<Owned<krb5_ccache>> open_cache(const std::string& name) const {
        if (!name.empty()) return kerberos_.create<krb5_ccache>(krb5_cc_close, krb5_cc_resolve, name.c_str());
        if (settings_.principal.empty()) return kerberos_.create<krb5_ccache>(krb5_cc_close, krb5_cc_default);
        TRY_ASSIGN(const auto client, kerberos_.parse(settings_.principal));
        auto cache = kerberos_.create<krb5_ccache>(krb5_cc_close, krb5_cc_cache_match, client.get());
        if (!cache) return absence("any cache for the principal " + settings_.principal);
        return cache;
    }

    // Anyone can put a file in /tmp, and so lure a user into working as somebody else, or into a FIFO.
    bool is_suspect(krb5_ccache cache) const {
        const std::string_view type = krb5_cc_get_type(kerberos_.context(), cache);
        const char* name = krb5_cc_get_name(kerberos_.context(), cache);
        struct stat status{};
        // A folder's cache is named by a colon and its file.
        return (type == "FILE" || type == "DIR") && stat(type == "DIR" ? name + 1 : name, &status) == 0 &&
               (status.st_uid != geteuid() || !S_ISREG(status.st_mode));
    }

    // When the last of its tickets ends, by the KDC's clock. 0 if it has none.
    int64_t end_of(krb5_ccache cache) const {
        int64_t end = 0;
        krb5_cc_cursor cursor = nullptr;
        if (!kerberos_.call(krb5_cc_start_seq_get, cache, &cursor)) return end;
        for (krb5_creds each{}; kerberos_.call(krb5_cc_next_cred, cache, &cursor, &each);) {
            end = std::max<int64_t>(end, static_cast<uint32_t>(each.times.endtime));
            krb5_free_cred_contents(kerberos_.context(), &each);
        }
        (void)kerberos_.call(krb5_cc_end_seq_get, cache, &cursor);
        return end;
    }

    int32_t clock_offset() const {
        krb5_timestamp seconds = 0;
        krb5_int32 microseconds = 0;
        (void)kerberos_.call(krb5_get_time_offsets, &seconds, &microseconds);
        return seconds;
    }

    Result<Ticket> from_cache(const std::string& name, bool must_own) const {
        TRY_ASSIGN(const auto cache, open_cache(name));
        TRY_ASSIGN(const auto full_name,
                   kerberos_.create<char*>(krb5_free_string, krb5_cc_get_full_name, cache.get()));
        if (must_own && is_suspect(cache.get())) return absence(full_name.get());
        krb5_error_code code = 0;
        const auto client = kerberos_.create<krb5_principal>(
            krb5_free_principal, [&](krb5_context context, krb5_principal* out) {
                return code = krb5_cc_get_principal(context, cache.get(), out);
            });
        if (!client && !means_no_cache(code)) {
            return client.error()
                .prefixed(fmt::format("cannot read the Kerberos tickets in {}", full_name.get()))
                .with_remedy("run kdestroy and kinit");
        }
        const int64_t end = client ? end_of(cache.get()) : 0;
        if (end == 0) return absence(full_name.get());
        if (!settings_.principal.empty()) {
            TRY_ASSIGN(const auto wanted, kerberos_.parse(settings_.principal));
            if (krb5_principal_compare(kerberos_.context(), wanted.get(), client->get()) == 0)
                return absence(fmt::format("{} for the principal {}", full_name.get(), settings_.principal));
        }
        if (end <= time(nullptr) + clock_offset()) return kerberos_.expiry_of(client->get());
        return for_server(cache.get(), client->get());
    }

    Result<Owned<krb5_principal>> principal_in(krb5_keytab keytab) const {
        if (!settings_.principal.empty()) return kerberos_.parse(settings_.principal);
        krb5_kt_cursor cursor = nullptr;
        if (const Result<void> opened = kerberos_.call(krb5_kt_start_seq_get, keytab, &cursor); !opened)
            return opened.error().prefixed("cannot read the Kerberos keytab" +
                                           (settings_.keytab.empty() ? "" : " " + settings_.keytab));
        std::string best;
        size_t best_rank = SIZE_MAX;
        for (krb5_keytab_entry entry{}; kerberos_.call(krb5_kt_next_entry, keytab, &entry, &cursor);) {
            if (const size_t rank = rank_as_machine(*entry.principal); rank < best_rank) {
                best = kerberos_.name_of(entry.principal);
                best_rank = rank;
            }
            krb5_free_keytab_entry_contents(kerberos_.context(), &entry);
        }
        (void)kerberos_.call(krb5_kt_end_seq_get, keytab, &cursor);
        if (best.empty()) return rpc::ticket_error(EACCES, "the Kerberos keytab has no key");
        return kerberos_.parse(best);
    }

    Result<Ticket> from_keytab(Result<Owned<krb5_keytab>> keytab) const {
        if (!keytab) return keytab.error().prefixed("cannot open the Kerberos keytab");
        TRY_ASSIGN(const auto client, principal_in(keytab->get()));
        krb5_creds granting{};
        const Result<void> logged_in = kerberos_.call(krb5_get_init_creds_keytab, &granting, client.get(),
                                                      keytab->get(), 0, nullptr, nullptr);
        if (!logged_in) {
            return logged_in.error().prefixed(
                fmt::format("cannot get a Kerberos ticket with the key of the principal {}",
                            kerberos_.name_of(client.get())));
        }
        auto cache = kerberos_.scratch_cache(granting.client);
        const Result<void> stored =
            cache ? kerberos_.call(krb5_cc_store_cred, cache->get(), &granting) : cache.error();
        Result<Ticket> ticket = stored ? for_server(cache->get(), granting.client) : stored.error();
        krb5_free_cred_contents(kerberos_.context(), &granting);
        return ticket;
    }

    Result<Ticket> for_server(krb5_ccache cache, krb5_principal client) const {
        // GSS-API's name for a host's service is nfs@HOST.
        constexpr std::string_view service = "nfs@";
        const bool names_host = settings_.server_principal.starts_with(service);
        const std::string named = names_host ? "" : settings_.server_principal;
        const std::string host = names_host ? settings_.server_principal.substr(service.size()) : host_;
        TRY_ASSIGN(const auto server, !named.empty() ? kerberos_.parse(named)
                                                     : kerberos_.create<krb5_principal>(
                                                           krb5_free_principal, krb5_sname_to_principal,
                                                           host.c_str(), "nfs", KRB5_NT_SRV_HST));
        krb5_creds wanted{.client = client, .server = server.get()};
        const auto found =
            kerberos_.create<krb5_creds*>(krb5_free_creds, krb5_get_credentials, 0, cache, &wanted);
        if (!found) {
            return found.error().prefixed(fmt::format("cannot get a Kerberos ticket for the principal {}",
                                                      named.empty() ? "nfs/" + host : named));
        }
        // The name that was asked for may lack its realm, and a context would then ask the KDC for it.
        TRY_ASSIGN(const auto issued, kerberos_.create<krb5_ticket*>(
                                          krb5_free_ticket,
                                          [](krb5_context, krb5_data* bytes, krb5_ticket** out) {
                                              return krb5_decode_ticket(bytes, out);
                                          },
                                          &(*found)->ticket));
        krb5_creds resolved = **found;
        resolved.server = issued->server;
        TRY_ASSIGN(const auto bytes,
                   kerberos_.create<krb5_data*>(krb5_free_data, krb5_marshal_credentials, &resolved));
        Result<io::Secret> secret = io::Secret::allocate(bytes->length);
        if (secret) std::memcpy(secret->bytes().data(), bytes->data, bytes->length);
        explicit_bzero(bytes->data, bytes->length);
        if (!secret) return secret.error();
        Ticket ticket{std::move(*secret),
                      int64_t{static_cast<uint32_t>(resolved.times.endtime)} - clock_offset(),
                      clock_offset()};
        if (ticket.time_left().count() <= 0) return kerberos_.expiry_of(client);
        return ticket;
    }

    const Kerberos& kerberos_;
    const Settings& settings_;
    const std::string& host_;
    Result<Ticket> outcome_ = absence("any cache");
    bool has_tried_ = false;
};

} // namespace

bool is_absence(const Error& error) {
    return error.message().starts_with(no_ticket);
}

Result<Ticket> OwnTickets::find(const Settings& settings, const std::string& host, Preference preference) {
    InsideLibrary inside;
    TRY_ASSIGN(const auto kerberos, Kerberos::start());
    inside.except_at_kdc(kerberos->context());
    Search search(*kerberos, settings, host);
    if (!settings.ticket_cache.empty()) search.try_cache(settings.ticket_cache);
    if (!settings.keytab.empty()) search.try_keytab(settings.keytab);
    if (!settings.ticket_cache.empty() || !settings.keytab.empty()) return search.outcome();
    if (preference == Preference::machine) search.try_default_keytab(krb5_kt_default);
    search.try_cache("");
    search.try_default_keytab(krb5_kt_client_default);
    // A user whose ticket has failed must not go on as the machine. Nor must one whose cache has gone, as a
    // keyring's does when its tickets expire.
    Result<Ticket> found = search.outcome();
    if (found) has_found_users_ = true;
    if (has_found_users_ || preference == Preference::machine || !is_absence(found.error())) return found;
    Search as_machine(*kerberos, settings, host);
    as_machine.try_default_keytab(krb5_kt_default);
    Result<Ticket> machines = as_machine.outcome();
    return machines || !is_absence(machines.error()) ? std::move(machines) : std::move(found);
}

Result<Ticket> find_users_ticket(const std::vector<std::string>& caches, const Settings& settings,
                                 const std::string& host) {
    TRY_ASSIGN(const auto kerberos, Kerberos::start());
    Search search(*kerberos, settings, host);
    for (const std::string& cache : caches) search.try_cache(cache, true);
    search.try_default_keytab(krb5_kt_client_default);
    return search.outcome();
}

} // namespace nfsrdma::gss
