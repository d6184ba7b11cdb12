#include "fuse/succession.hpp"

#include "lib/config/settings.hpp"

namespace nfsrdma::fuse {

// The options go as users write them, which every later release reads.
base::Fields Succession::brief(const Mount& mount, const Placement& placement, const std::string& asked,
                               bool is_shared) {
    Options pinned = mount.options_for_successor();
    pinned.mount.allow_other = is_shared;
    const std::string list = fmt::format("{}{}{}", pinned.read_only ? "ro," : "",
                                         pinned.mount.foreground ? "foreground," : "", list_settings(pinned));
    return {{{"source", pinned.source()},
             {"options", list},
             {"chooses_threads", pinned.mount.chooses_threads ? "1" : "0"},
             {"asked", asked},
             {"flavor", std::to_string(static_cast<uint32_t>(mount.agreed_options().flavors.front()))},
             {"point", placement.point},
             {"is_inherited", placement.is_inherited ? "1" : "0"},
             {"device", std::to_string(placement.id.device)},
             {"unique", std::to_string(placement.id.unique)}}};
}

Result<Succession> Succession::receive(const SupervisorLink& supervisor) {
    constexpr size_t first_kept = 3;
    std::optional<SupervisorLink::Message> told = supervisor.receive();
    if (!told || !told->is(message::succeed) || told->descriptors.size() < first_kept)
        return Error(Layer::usage, EINVAL, "only a mount's supervisor starts a successor");
    const base::Fields& fields = told->fields;
    std::vector<io::Descriptor>& descriptors = told->descriptors;
    dup2(descriptors[2].get(), STDERR_FILENO);

    Succession succession;
    succession.placement.point = fields.first("point");
    succession.placement.is_inherited = told->number("is_inherited") != 0;
    succession.placement.device = std::move(descriptors[0]);
    succession.placement.id = {told->number("device"), told->number("unique")};
    succession.asked = fields.first("asked");
    succession.folder = fields.first("folder");
    succession.flavor = static_cast<rpc::AuthFlavor>(told->number("flavor"));
    succession.is_planned = told->number("is_planned") != 0;
    succession.is_in_background = told->number("is_in_background") != 0;
    succession.unserved_since += std::chrono::nanoseconds(told->number("since"));
    succession.ledger = std::move(descriptors[1]);
    std::move(descriptors.begin() + first_kept, descriptors.end(), std::back_inserter(succession.kept));
    TRY_ASSIGN(succession.options, parse_options(fields.first("source"), fields.first("options")));
    succession.options.mount.chooses_threads = told->number("chooses_threads") != 0;
    return succession;
}

} // namespace nfsrdma::fuse
