// Grants, recalls and revokes layouts. One that has ended is always fenced, so that a WRITE which the client
// has given up cannot land later.
#pragma once

#include "lib/pnfs/devices.hpp"
#include "tests/simulation/pnfs/striped_storage.hpp"

namespace nfsrdma::simulation {

class LayoutService : io::NonMovable {
public:
    LayoutService(Fabric& fabric, StripedStorage& storage, Nfs4Service& service, Responder& responder,
                  const Striping& striping)
        : world_(fabric.world),
          fabric_(fabric),
          storage_(storage),
          service_(service),
          responder_(responder),
          striping_(striping) {
        service.role = {"server", nfs4::as_metadata_server, striping.type,
                        std::bind_front(&LayoutService::run, this)};
        storage.on_restart = [this] { end_all(); };
    }

    // Of one file, of all, or of a device. What is not given back in time is revoked.
    void recall() {
        if (layouts_.empty()) return;
        const uint32_t file = any_file();
        Layout& layout = layouts_.at(file);
        const size_t kind = world_.dice.below(4);
        world_.note("recalls", file, kind);
        if (kind == 0) {
            const Blob change = xdr::to_bytes(striping_.type, device_of(0), true);
            call_back(xdr::to_bytes(14U, 1U, nfs4::Bitmap{nfs4::device_changed}, as_opaque(change)));
            return;
        }
        layout.is_recalled = true;
        layout.stateid.advance();
        call_back(xdr::to_bytes(
            5U, nfs4::LayoutRecall{striping_.type, nfs4::IoMode::any, true,
                                   kind == 1 ? nfs4::LayoutScope::all : nfs4::LayoutScope::file,
                                   Storage::handle_of(file), 0, nfs4::to_the_end, layout.stateid}));
        world_.after(20s, [this, file, other = layout.stateid.other] {
            if (find(file, {0, other}) != nullptr) revoke(file);
        });
    }
    void revoke_any() {
        if (!layouts_.empty()) revoke(any_file());
    }
    void refuse_for(io::Duration time) {
        refusal_ = world_.dice.pick({Status::layout_try_later, Status::layout_unavailable});
        refuses_until_ = world_.now() + time;
    }

private:
    using Status = nfs4::Status;

    struct Layout {
        nfs4::StateId stateid;
        bool is_recalled = false;
    };

    static nfs4::LayoutBody as_opaque(const Blob& bytes) {
        return {{reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
    }
    static nfs4::DeviceId device_of(uint64_t server) {
        return std::bit_cast<nfs4::DeviceId>(std::array{server, server});
    }
    static uint64_t server_of(const nfs4::DeviceId& device) {
        return std::bit_cast<std::array<uint64_t, 2>>(device)[0];
    }

    uint32_t any_file() {
        return std::next(layouts_.begin(), static_cast<ptrdiff_t>(world_.dice.below(layouts_.size())))->first;
    }
    Layout* find(uint32_t file, const nfs4::StateId& stateid) {
        const auto found = layouts_.find(file);
        return found != layouts_.end() && found->second.stateid.other == stateid.other ? &found->second
                                                                                       : nullptr;
    }
    void end(uint32_t file) {
        if (layouts_.erase(file) > 0) storage_.fence(file);
    }
    void end_all() {
        while (!layouts_.empty()) end(layouts_.begin()->first);
    }
    void revoke(uint32_t file) {
        world_.note("layouts revoked", file);
        end(file);
    }

    // One at a time on a connection. A slot moves on only with a reply, so a call that was lost is followed
    // by one with its number.
    void call_back(const Blob& operation) {
        const std::optional<nfs4::SessionId> session = service_.newest_session();
        if (!session || fabric_.open_links.empty()) return;
        const SharedLink link = fabric_.open_links.front();
        if (link->boot != storage_.boot) return; // it is not established
        const bool was_answered = !std::exchange(responder_.callback_replies, {}).empty();
        if (std::exchange(called_on_, link) == link && !was_answered) return;
        sequence_ = std::exchange(called_, *session) != *session ? 1 : sequence_ + (was_answered ? 1 : 0);
        Blob message = xdr::to_bytes(++xid_, 1U, 2U, rdma::MessageType::msg, false, false, false);
        append(message, xid_, rpc::Direction::call, rpc::rpc_version, nfs4::callback_program, 1U, 1U,
               rpc::IgnoredAuth{}, rpc::IgnoredAuth{});
        append(message, nfs4::Name{}, 2U, 0U, 2U, 11U, nfs4::SlotUse{*session, sequence_}, false, 0U);
        message.insert(message.end(), operation.begin(), operation.end());
        fabric_.to_client(link, [message](Adapter& adapter) { adapter.receive(message, std::nullopt); });
    }

    std::optional<uint32_t> run(uint32_t opcode, uint32_t file, xdr::Decoder& in, Blob& result) {
        Status code = Status::ok;
        switch (opcode) {
        case nfs4::LayoutGet::opcode: code = grant(file, in, result); break;
        case nfs4::GetDeviceInfo::opcode: describe_device(in, result); break;
        case nfs4::LayoutCommit::opcode: code = commit(file, in, result); break;
        case nfs4::LayoutReturn::opcode: code = take_back(file, in, result); break;
        case nfs4::LayoutError::opcode: note_error(file, in); break;
        case nfs4::LayoutStats::opcode: world_.note("reports of statistics"); break;
        case nfs4::TestStateId::opcode: test_stateids(in, result); break;
        case nfs4::FreeStateId::opcode: break;
        default: return std::nullopt;
        }
        return static_cast<uint32_t>(code);
    }

    Status grant(uint32_t file, xdr::Decoder& in, Blob& result) {
        in.read<std::array<uint32_t, 2>>(); // the wish for a signal, and the type
        const auto mode = in.read<nfs4::IoMode>();
        const uint64_t offset = in.read<std::array<uint64_t, 3>>().front();
        const auto stateid = in.read<nfs4::StateId>();
        if (world_.now() < refuses_until_) return refusal_;
        if (stateid.other == Nfs4Files::stateid_of(storage_.boot, file, false).other) {
            end(file);
            const std::array words{storage_.boot, file, ++last_layout_};
            layouts_[file] = {{0, std::bit_cast<std::array<std::byte, 12>>(words)}};
        } else if (find(file, stateid) == nullptr) {
            return Status::bad_stateid;
        }
        Layout& layout = layouts_.at(file);
        if (layout.is_recalled) return Status::recall_conflict;
        world_.note("layouts granted", file, offset);
        layout.stateid.advance();
        const uint64_t length = striping_.segment != 0 ? striping_.segment : nfs4::to_the_end;
        const nfs4::LayoutBody body =
            striping_.type == nfs4::LayoutType::files ? files_body(file) : flexible_body(file);
        append(result, true, layout.stateid, 1U,
               nfs4::GrantedSegment{offset - offset % length, length, mode, striping_.type, body});
        return Status::ok;
    }

    FileHandle handle_of(const StripedStorage::DataFile& data) {
        return storage_.storage_of(data).present_handle(data.number);
    }

    nfs4::LayoutBody files_body(uint32_t file) {
        const uint32_t flags =
            (striping_.is_dense ? pnfs::FilesLayout::dense : 0) |
            (striping_.commits_at_metadata_server ? pnfs::FilesLayout::commits_at_metadata_server : 0);
        pnfs::FilesLayout layout{device_of(0), striping_.unit | flags, striping_.first_stripe};
        for (const StripedStorage::DataFile& data : storage_.mirrors_of(file).front())
            layout.handles.items.push_back(handle_of(data));
        return pnfs::to_body(layout);
    }

    nfs4::LayoutBody flexible_body(uint32_t file) {
        pnfs::FlexLayout layout{.unit = striping_.unit, .flags = striping_.flags, .report_seconds = 1};
        for (const StripedStorage::Mirror& mirror : storage_.mirrors_of(file)) {
            auto& told = layout.mirrors.items.emplace_back().items;
            for (const StripedStorage::DataFile& data : mirror)
                told.push_back({device_of(data.server), 0, {}, {{handle_of(data)}}, {"1"}, {"1"}});
        }
        return pnfs::to_body(layout);
    }

    pnfs::Multipath addresses_of(uint64_t server) const {
        return {{pnfs::to_wire(
            pnfs::Endpoint{Protocol::rdma, storage_.servers[server % striping_.servers].address})}};
    }

    void describe_device(xdr::Decoder& in, Blob& result) const {
        const bool is_v3 = striping_.version == Version::v3;
        const pnfs::FlexDevice flexible{addresses_of(server_of(in.read<nfs4::DeviceId>())),
                                        {{{is_v3 ? 3U : 4U, is_v3 ? 0U : 2U, 16384, 8192}}}};
        pnfs::FilesDevice files;
        for (uint32_t stripe = 0; stripe < striping_.stripes; ++stripe) {
            files.stripes.items.push_back(stripe);
            files.servers.items.push_back(addresses_of(stripe));
        }
        append(result, striping_.type,
               striping_.type == nfs4::LayoutType::files ? pnfs::to_body(files) : pnfs::to_body(flexible),
               nfs4::Bitmap{});
    }

    Status commit(uint32_t file, xdr::Decoder& in, Blob& result) {
        in.read<std::array<uint32_t, 5>>(); // the range, and that it is no reclaim
        if (find(file, in.read<nfs4::StateId>()) == nullptr) return Status::bad_stateid;
        world_.note("LAYOUTCOMMITs", file);
        storage_.extend(file, in.read<std::optional<uint64_t>>().value_or(0) + 1);
        append(result, false);
        return Status::ok;
    }

    Status take_back(uint32_t file, xdr::Decoder& in, Blob& result) {
        if (in.read<std::array<nfs4::LayoutScope, 4>>().back() == nfs4::LayoutScope::all) {
            end_all();
        } else {
            in.read<std::array<uint64_t, 2>>();
            const auto stateid = in.read<nfs4::StateId>();
            const Layout* layout = find(file, stateid);
            if (layout == nullptr) return Status::bad_stateid;
            if (stateid.sequence < layout->stateid.sequence) return Status::old_stateid;
            xdr::Decoder report(in.opaque(nfs4::max_layout_body));
            for (auto left = report.read<uint32_t>(); left > 0; --left) note_error(file, report);
            world_.note("layouts given back", file);
            end(file);
        }
        append(result, false);
        return Status::ok;
    }

    // Some servers then do without that mirror.
    void note_error(uint32_t file, xdr::Decoder& in) {
        in.read<std::array<uint32_t, 9>>(); // the range, the stateid, and that there is one error
        const uint64_t server = server_of(in.read<nfs4::DeviceId>());
        const auto [code, opcode] = in.read<std::array<uint32_t, 2>>();
        world_.note("errors reported", server, code);
        std::vector<StripedStorage::Mirror>& mirrors = storage_.mirrors_of(file);
        const auto failed = std::ranges::find_if(mirrors, [server](const StripedStorage::Mirror& mirror) {
            return std::ranges::count(mirror, server, &StripedStorage::DataFile::server) > 0;
        });
        if (opcode == nfs4::Read::opcode || failed == mirrors.end() || mirrors.size() == 1 ||
            world_.dice.percent(70))
            return;
        world_.note("mirrors dropped", file);
        storage_.fence(file);
        mirrors.erase(failed);
    }

    void test_stateids(xdr::Decoder& in, Blob& result) {
        const auto count = in.read<uint32_t>();
        append(result, count);
        for (uint32_t left = count; left > 0; --left) {
            const auto stateid = in.read<nfs4::StateId>();
            const auto [boot, file, number] = std::bit_cast<std::array<uint32_t, 3>>(stateid.other);
            const bool holds = number < first_layout ? boot == storage_.boot : find(file, stateid) != nullptr;
            append(result, holds ? Status::ok : Status::bad_stateid);
        }
    }

    static constexpr uint32_t first_layout = 2; // those below are an open's and a delegation's

    World& world_;
    Fabric& fabric_;
    StripedStorage& storage_;
    Nfs4Service& service_;
    Responder& responder_;
    const Striping striping_;
    std::map<uint32_t, Layout> layouts_;
    uint32_t last_layout_ = first_layout;
    Status refusal_ = Status::ok;
    io::TimePoint refuses_until_;
    SharedLink called_on_;
    nfs4::SessionId called_{};
    uint32_t sequence_ = 1, xid_ = 0;
};

} // namespace nfsrdma::simulation
