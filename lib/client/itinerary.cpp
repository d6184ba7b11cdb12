#include "lib/client/itinerary.hpp"

namespace nfsrdma {
namespace {

constexpr size_t most_locations = 16;

Options options_for(Options options, const nfs4::Location& location) {
    options.path = location.path;
    std::erase(options.versions, Version::v3);
    if (location.host.empty()) return options;
    options.host = location.host;
    options.port = location.port;
    options.names_protocol = true;
    options.remote_addresses.clear();
    options.tls.server_name.clear();
    options.kerberos.server_principal.clear();
    return options;
}

} // namespace

void Itinerary::add(const Options& from, const nfs4::Locations& locations) {
    for (size_t left = std::min(locations.size(), most_locations); left > 0; --left)
        ahead_.push_front(options_for(from, locations[left - 1]));
}

std::optional<Options> Itinerary::next() {
    while (!ahead_.empty() && seen_.size() < most_locations) {
        Options options = std::move(ahead_.front());
        ahead_.pop_front();
        nfs4::Location location{options.host, options.port, options.path};
        if (std::ranges::count(seen_, location) > 0) continue;
        seen_.push_back(std::move(location));
        return options;
    }
    return std::nullopt;
}

void Itinerary::note_failure(const Error& error) {
    if (!failure_) failure_ = error;
}

Error Itinerary::failure() const {
    if (!failure_)
        return {Layer::nfs, ELOOP, "the server's referrals lead in a circle, or through too many others"};
    return Error(Layer::nfs, EREMOTE, failure_->message()).prefixed("cannot follow the server's referral");
}

} // namespace nfsrdma
