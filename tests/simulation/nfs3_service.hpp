// An NFSv3 server, with a duplicate request cache like Linux's.
#pragma once

#include "lib/nfs3/acl_wire.hpp"
#include "tests/simulation/service.hpp"

namespace nfsrdma::simulation {

class Nfs3Service final : public Service {
public:
    Nfs3Service(World& world, Storage& storage, bool writes_may_move = false)
        : world_(world), storage_(storage), writes_may_move_(writes_may_move) {}

    std::optional<Answer> run(const Invocation& call, xdr::Decoder& in) override {
        if (call.program == nfs3::acl_program) return get_acl(call.procedure, in);
        const bool modifies = call.procedure == nfs3::SetAttr::number ||
                              (call.procedure >= nfs3::Write::number && call.procedure <= nfs3::Link::number);
        if (const auto cached = cache_.find({call.source, call.xid}); cached != cache_.end()) {
            const bool is_running = world_.now() < cached->second.ends;
            world_.note(is_running ? "duplicates dropped" : "replies from the duplicate cache", call.xid);
            return is_running ? std::nullopt : std::optional(cached->second.answer);
        }
        // "Try later" is cached too. The next try has a new XID (RFC 1813, section 2.6), so nothing else
        // would keep a late copy of this one from running as well.
        const bool is_busy = world_.dice.percent(world_.weather.busy);
        if (is_busy) world_.note("calls told to try later", call.xid);
        // The model still judges what a WRITE that has moved leaves behind.
        const bool may_run_again = writes_may_move_ && call.procedure == nfs3::Write::number;
        if (modifies && !is_busy && !may_run_again) storage_.apply_once("XID " + std::to_string(call.xid));
        Answer answer = is_busy ? failure(status::try_later) : execute(call.procedure, in);
        require(in.ok(), "the client sent malformed arguments");
        if (modifies) cache_[{call.source, call.xid}] = {answer, call.ends};
        return answer;
    }

    void restart() override { cache_.clear(); }

private:
    struct Cached {
        Answer answer;
        io::TimePoint ends;
    };

    template <class... Fields>
    static Answer success(const Fields&... fields) {
        return {xdr::to_bytes(status::ok, fields...), {}};
    }
    // No procedure's failure has more than four optional parts.
    static Answer failure(uint32_t code) { return {xdr::to_bytes(code, false, false, false, false), {}}; }

    nfs3::PostOpAttributes attributes_of(uint32_t number) const {
        const Node& node = storage_.nodes.at(number);
        return nfs3::FileAttributes{
            .type = node.type, .mode = 0777, .links = 1, .size = node.cached.size(), .fileid = number};
    }
    nfs3::CacheData change_of(uint32_t number) const {
        return {nfs3::PreOpAttributes{}, attributes_of(number)};
    }
    static nfs3::Handle handle_of(uint32_t number) { return Storage::handle_of<nfs3::Handle>(number); }

    // No file has more than its mode.
    Answer get_acl(uint32_t procedure, xdr::Decoder& in) const {
        require(procedure == nfs3::GetAcl::number, "the client set an ACL");
        const uint32_t file = storage_.number_of(in.opaque(64));
        if (file == 0) return failure(status::stale);
        const nfs3::WireAcl of_mode{4, {{{1, 0, 7}, {4, 0, 7}, {16, 0, 7}, {32, 0, 7}}}};
        return success(attributes_of(file), nfs3::WireAcls{in.read<uint32_t>(), of_mode, {}});
    }

    // Every procedure's arguments start with a handle.
    Answer execute(uint32_t procedure, xdr::Decoder& in) {
        const uint32_t file = storage_.number_of(in.opaque(64));
        if (file == 0) return failure(status::stale);
        const nfs3::PostOpAttributes attributes = attributes_of(file);
        switch (procedure) {
        case nfs3::GetAttr::number: return success(*attributes);
        case nfs3::SetAttr::number:
            if (const auto size = in.read<nfs3::SetAttributes>().size) storage_.truncate(file, *size);
            return success(change_of(file));
        case nfs3::Lookup::number: {
            const auto found = storage_.names.find(in.read<nfs3::Name>().value);
            if (found == storage_.names.end()) return failure(status::no_entry);
            return success(handle_of(found->second), attributes_of(found->second), attributes);
        }
        case nfs3::Access::number: return success(attributes, rights::all);
        case nfs3::ReadLink::number:
            return success(attributes, nfs3::Path{storage_.nodes.at(file).link_target});
        case nfs3::Read::number: return read(file, in);
        case nfs3::Write::number: return write(file, in);
        case nfs3::Create::number: return make(FileType::regular, in);
        case nfs3::MakeDirectory::number: return make(FileType::directory, in);
        case nfs3::Symlink::number: return make(FileType::symlink, in);
        case nfs3::Remove::number:
        case nfs3::RemoveDirectory::number: {
            const uint32_t code = storage_.remove(in.read<nfs3::Name>().value);
            return code == status::ok ? success(change_of(file)) : failure(code);
        }
        case nfs3::Rename::number: {
            const auto from = in.read<nfs3::Name>();
            const uint32_t code = storage_.rename(from.value, in.read<nfs3::Where>().name.value);
            return code == status::ok ? success(change_of(file), change_of(file)) : failure(code);
        }
        case nfs3::ReadDir<false>::number: return list<false>();
        case nfs3::ReadDir<true>::number: return list<true>();
        case nfs3::FsStat::number: return success(nfs3::FsStat::Success{attributes});
        case nfs3::FsInfo::number:
            return success(nfs3::FsInfo::Success{.attributes = attributes,
                                                 .max_read = Storage::max_transfer,
                                                 .max_write = Storage::max_transfer});
        case nfs3::PathConf::number: return success(nfs3::PathConf::Success{attributes, 1, max_name_length});
        case nfs3::Commit::number: return success(change_of(file), storage_.commit(file));
        default: return failure(status::not_supported);
        }
    }

    Answer read(uint32_t file, xdr::Decoder& in) {
        const auto offset = in.read<uint64_t>();
        Answer answer;
        const bool at_end = storage_.read(file, offset, in.read<uint32_t>(), answer.data);
        const auto count = static_cast<uint32_t>(answer.data.size());
        append(answer.results, status::ok, attributes_of(file), count, at_end, count);
        return answer;
    }

    Answer write(uint32_t file, xdr::Decoder& in) {
        const auto offset = in.read<uint64_t>();
        const auto count = in.read<uint32_t>();
        const auto stability = in.read<Stability>();
        const io::ConstBytes data = in.opaque(count);
        require(data.size() == count, "a WRITE's count is not the length of its data");
        const WriteReply reply = storage_.write(file, offset, data, stability);
        return success(change_of(file), static_cast<uint32_t>(reply.count), reply.stability, reply.verifier);
    }

    Answer make(FileType type, xdr::Decoder& in) {
        const std::string name = in.read<nfs3::Name>().value;
        nfs3::SetAttributes ignored;
        nfs3::Path target;
        in.when(type == FileType::symlink, ignored, target);
        if (const uint32_t code = storage_.make(name, type, target.value); code != status::ok)
            return failure(code);
        const uint32_t made = storage_.names.at(name);
        return success(nfs3::Made{handle_of(made), attributes_of(made), change_of(Storage::root)});
    }

    template <bool plus>
    Answer list() const {
        typename nfs3::ReadDir<plus>::Success page{.at_end = true};
        for (const auto& [name, number] : storage_.names) {
            if (page.entries.items.size() == Storage::max_listed) break;
            page.entries.items.push_back({number, {name}, number, attributes_of(number), handle_of(number)});
        }
        return success(page);
    }

    World& world_;
    Storage& storage_;
    bool writes_may_move_;
    // By source address, without its port: Linux makes that 0 on RDMA.
    std::map<std::pair<std::string, uint32_t>, Cached> cache_;
};

} // namespace nfsrdma::simulation
