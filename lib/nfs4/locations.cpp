// Finding an export from the server's top, and reading where referrals lead (RFC 8881, section 11).
#include <fmt/format.h>

#include "lib/config/text.hpp"
#include "lib/nfs4/operations.hpp"
#include "lib/nfs4/security.hpp"
#include "lib/proto/pathname.hpp"

namespace nfsrdma::nfs4 {
namespace {

constexpr size_t most_items = 256;
constexpr unsigned most_flavor_changes = 8;
constexpr size_t longest_reply = size_t{32} << 10;

using Pathname = xdr::Array<Name, most_items>;

struct WireLocation {
    xdr::Array<Name, most_items> servers;
    Pathname root;
    XDR_FIELDS { codec(self.servers, self.root); }
};

struct LocationsResult {
    Bitmap present;
    uint32_t length = 0;
    Pathname referred;
    xdr::Array<WireLocation, most_items> locations;
    XDR_FIELDS {
        codec(self.present, self.length);
        codec.when(self.present.has(Attribute::locations), self.referred, self.locations);
    }
    static void xdr_fields(const LocationsResult& /*self*/, xdr::Bound& /*bound*/) {}
};

// An absent file system has hardly any other attribute, so this one is asked for alone.
struct GetLocations : Operation<GetAttr::opcode, LocationsResult> {
    XDR_FIELDS { codec(Bitmap{Attribute::locations}); }
    static size_t allowed_in_reply() { return longest_reply; }
};

} // namespace

Location server_in(const std::string& text) {
    const size_t last = text.rfind('.');
    const size_t first =
        last > 0 && last != std::string::npos ? text.rfind('.', last - 1) : std::string::npos;
    if (first == std::string::npos || !io::Address::parse(text.substr(0, first))) return {text};
    const auto high = text::parse_number(text.substr(first + 1, last - first - 1), 0, UINT8_MAX);
    const auto low = text::parse_number(text.substr(last + 1), 0, UINT8_MAX);
    if (!high || !low) return {text};
    return {text.substr(0, first), static_cast<uint16_t>(*high << 8 | *low)};
}

bool is_moved(const Error& error) {
    return status_of(error) == Status::moved;
}

bool is_junction(const Error& error) {
    return is_moved(error) || status_of(error) == Status::wrong_security;
}

io::Task<Locations> Operations::read_referral(Caller caller, const Place& referral) {
    Op<PutFh> put(referral.directory);
    Op<Lookup> find(Name{referral.name});
    Op<GetLocations> get;
    Compound compound("GETATTR", caller, put, find, get);
    CO_TRY(co_await session_.run(compound));
    Locations locations;
    for (const WireLocation& told : get.result.locations.items) {
        std::string path;
        for (const Name& name : told.root.items) {
            if (!check_name(name.value)) co_return absurd_reply("an impossible path in a referral");
            path += "/" + name.value;
        }
        for (const Name& server : told.servers.items) {
            if (server.value.find('\0') != std::string::npos)
                co_return absurd_reply("an impossible server in a referral");
            locations.push_back(server_in(server.value));
            locations.back().path = path.empty() ? "/" : path;
        }
    }
    if (locations.empty())
        co_return Error(Layer::nfs, EREMOTE, "the server's referral names no other server");
    co_return locations;
}

io::Task<Entry> Operations::walk_to_export(Caller caller, std::string path, Locations& elsewhere,
                                           gss::Negotiation* security) {
    Trail trail;
    Entry from = top_;
    const Root server_root{this, &top_, "/", &from, &trail};
    Result<Entry> found = co_await resolve_source(server_root, caller, path);
    for (unsigned changes = 0; changes < most_flavor_changes; ++changes) {
        if (found || status_of(found.error()) != Status::wrong_security || !trail.place ||
            security == nullptr)
            break;
        const Place place = *trail.place;
        CO_ASSIGN(const Foothold told, co_await negotiate_at(caller, place, *security));
        found = co_await lookup(caller, place.directory, place.name);
        if (!found && status_of(found.error()) == Status::wrong_security) co_return shut_in(told);
        if (!found) break;
        from = *found;
        path = fmt::format("./{}", fmt::join(std::exchange(trail, {}).rest, "/"));
        found = co_await resolve_source(server_root, caller, path);
    }
    if (found || !trail.place) co_return found;
    if (is_moved(found.error())) {
        CO_ASSIGN(elsewhere, co_await read_referral(caller, *trail.place));
        for (Location& location : elsewhere) {
            for (const std::string& name : trail.rest)
                location.path += (location.path.ends_with('/') ? "" : "/") + name;
        }
    } else if (found.error().code() == ENOENT) {
        // One call looks up many names, and its error does not say which it is about.
        trail.rest.insert(trail.rest.begin(), trail.place->name);
        Entry above{trail.place->directory, top_.attributes};
        for (const std::string& name : trail.rest) {
            const Result<Entry> next = co_await lookup(caller, above.handle, name);
            // The folders that only lead to exports are one file system with the top.
            if (!next && above.attributes.fsid != top_.attributes.fsid) co_return missing_from_export(name);
            if (!next) break;
            above = *next;
        }
    }
    co_return found;
}

} // namespace nfsrdma::nfs4
