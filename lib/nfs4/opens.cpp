// Opening files.
#include <fmt/format.h>
#include <sys/stat.h>

#include <bit>

#include "lib/nfs4/state.hpp"

namespace nfsrdma::nfs4 {
namespace {

constexpr std::array all_shares{share_read, share_write, share_both};

DelegationId delegation_held(const FileState& file) {
    return file.delegation ? file.delegation->id : DelegationId::none;
}

// With the attributes that followed the grant in its own COMPOUND.
void note_original(FileState& file, const Attributes& attributes) {
    if (file.delegation && !file.delegation->original) file.delegation->original = attributes;
}

void note_layout_type(FileState& file, const Op<GetAttr>& attributes) {
    if (!attributes.succeeded() || file.layout) return;
    file.layout_type = attributes.result.layout_type();
    file.file_system = attributes.result.file_system;
}

} // namespace

Error state_is_gone() {
    return {Layer::nfs, EIO, "the server keeps losing this file's state",
            static_cast<uint32_t>(Status::bad_stateid)};
}

uint32_t OpenState::access_of(uint32_t shares) {
    uint32_t access = 0;
    for (const uint32_t share : all_shares) access |= (shares >> share & 1) != 0 ? share : 0;
    return access;
}

uint32_t OpenState::wanted() const {
    uint32_t shares = 0;
    for (const uint32_t share : all_shares) shares |= users.at(share) > 0 ? 1U << share : 0;
    return shares;
}

FileState::FileState(io::Loop& loop, NfsInodeRef file)
    : inode(std::move(file)), handle(inode->handle), turn(loop, 1) {
    inode->protocol_state = this;
}

State::State(rpc::Environment& environment, Session& session, Idmap& idmap, Backend& backend)
    : environment_(environment),
      session_(session),
      idmap_(idmap),
      backend_(backend),
      returned_(environment.loop),
      discarding_(environment.loop) {}

State::FileRef State::find(const FileHandle& handle) const {
    const NfsInodeRef inode = files_.empty() ? nullptr : backend_.inodes()->find(handle);
    if (!inode || inode->protocol_state == nullptr) return nullptr;
    return static_cast<FileState*>(inode->protocol_state)->shared_from_this();
}

State::FileRef State::find_or_add(const NfsInodeRef& inode) {
    if (inode->protocol_state != nullptr)
        return static_cast<FileState*>(inode->protocol_state)->shared_from_this();
    const auto file = std::make_shared<FileState>(environment_.loop, inode);
    if (layouts != nullptr) file->layout_type = usual_layout_type;
    files_.push_back(*file);
    return file;
}

// One owner for each identity, so that a server which ties state to its principal can.
std::string State::owner_for(const rpc::Credential& credential) {
    const rpc::Identity& identity = credential.identity();
    return fmt::format("open {}:{}:{:x}", identity.uid, identity.gid, fmt::join(identity.groups, ","));
}

std::shared_ptr<OpenState> State::open_state_of(FileState& file, const rpc::SharedCredential& credential) {
    const auto open = std::ranges::find_if(
        file.opens, [&](const auto& each) { return each->credential->identity() == credential->identity(); });
    if (open != file.opens.end()) return *open;
    return file.opens.emplace_back(std::make_shared<OpenState>(OpenState{credential}));
}

// The caller counts it among the open's users once it is allowed.
std::shared_ptr<Description> State::describe(const FileRef& file, const rpc::SharedCredential& credential,
                                             OpenMode mode) {
    auto description = std::make_shared<Description>(file->inode, credential, mode);
    description->file = file;
    description->open = open_state_of(*file, credential);
    return description;
}

io::Task<void> State::run_open(Compound& compound, Op<Open>& call, OpenState& open, const FileHandle& handle,
                               bool is_recovery) {
    compound.prepare = [&, earlier = std::move(compound.prepare)] {
        if (open.owner.name.empty() || open.owner.seqid.is_lost()) {
            if (open.owner.seqid.is_lost()) open.granted = 0;
            const std::string identity = owner_for(*open.credential);
            open.owner = session_.has_slots() ? OpenOwner{.name = identity} : take_owner(identity);
        }
        call.arguments.owner = {session_.client_id(), {open.owner.name}};
        call.arguments.seqid = open.owner.seqid.next();
        if (session_.has_slots() && !session_.has_backchannel()) call.arguments.share |= want_no_delegation;
        return earlier ? earlier() : Result<void>();
    };
    compound.review = [&](bool is_answered) {
        const bool is_corrected = open.owner.seqid.review(compound, call, is_answered, nullptr);
        if (open.record && !call.succeeded()) record(handle, open);
        return is_corrected;
    };
    for (int fault = 1;; ++fault) {
        ++opens_in_flight_;
        auto running = is_recovery ? session_.run_in_recovery(compound) : session_.run(compound);
        Result<void> outcome = co_await running;
        --opens_in_flight_;
        if (session_.has_slots()) co_return outcome;
        const bool has_created = outcome && call.arguments.creates;
        if (outcome && (call.result.flags & OpenResult::must_be_confirmed) != 0)
            outcome = co_await confirm_open(handle, open, call.result.stateid, is_recovery);
        if (!is_lost_state(status_of(outcome)) || has_created || fault == max_state_faults ||
            (is_recovery && session_.needs.session))
            co_return outcome;
    }
}

void State::forget_open(FileState& file, const std::shared_ptr<OpenState>& open) {
    open->record.erase();
    retire_owner(*open);
    std::erase(file.opens, open);
}

// Must follow the reply with no wait between (invariant 2).
void State::accept_open(FileState& file, OpenState& open, const Op<Open>& answered) {
    const uint32_t share = answered.arguments.share & share_both;
    open.stateid = answered.result.stateid;
    open.granted |= 1U << share;
    open.is_nameless = false;
    record(file.handle, open);
    accept_delegation(file, answered.result.delegation, share, open.credential);
}

Bitmap State::attributes_at_open() const {
    return layouts != nullptr ? file_attributes | Bitmap{Attribute::layout_types} : file_attributes;
}

void State::count_user(Description& description, const Op<Open>* answered) {
    if (answered != nullptr)
        server_notifies_locks_ = (answered->result.flags & OpenResult::may_notify_lock) != 0;
    description.hears_of_unlocks = server_notifies_locks_ && session_.has_backchannel();
    description.is_counted = true;
    ++description.open->users.at(description.share());
}

io::Task<Opened> State::open_on_server(const std::shared_ptr<Description>& description) {
    FileState& file = *description->file;
    Op<PutFh> put(file.handle);
    Op<Open> open(description->share());
    Op<Access> access;
    Op<GetAttr> attributes(attributes_at_open());
    Compound compound("OPEN", description->caller(), put, open, access, attributes);
    // The server may be waiting for our own delegation, whose return is waiting for this turn.
    compound.prepare = [&]() -> Result<void> {
        if (open.status == Status::delay && file.delegation && file.delegation->is_returning)
            return error_of(Status::delay);
        return {};
    };
    const uint64_t changes = file.changes;
    CO_TRY(co_await run_open(compound, open, *description->open, file.handle));
    accept_open(file, *description->open, open);
    count_user(*description, &open);
    note_layout_type(*description->file, attributes);

    const DelegationId delegation = delegation_held(file);
    Granted granted{access.result.rights, {}};
    if (attributes.succeeded()) {
        CO_ASSIGN(granted.attributes, co_await idmap_.complete(attributes.result));
        if (open.result.delegation.is_granted() && file.changes == changes)
            note_original(file, granted.attributes);
    } else {
        CO_ASSIGN(granted, co_await backend_.access(compound.caller, file.handle));
    }
    // OPEN lets whoever may execute a file read it, and the other way round. It has checked writing.
    const OpenMode unchecked{.read = description->mode.read, .execute = description->mode.execute};
    if (!permits(granted, unchecked)) co_return Error(Layer::nfs, EACCES);
    co_return Opened{description, granted.attributes, granted.rights, delegation};
}

io::Task<Opened> State::open(rpc::SharedCredential credential, NfsInodeRef inode, OpenMode mode,
                             DelegationId permitted_under) {
    for (int fault = 0; fault < max_state_faults; ++fault) {
        Result<Opened> opened = co_await open_in_turn(credential, inode, mode, permitted_under);
        if (opened || status_of(opened.error()) != Status::delay) co_return opened;
        CO_TRY(co_await return_delegation_of(inode->handle));
    }
    co_return state_is_gone();
}

io::Task<Opened> State::open_in_turn(rpc::SharedCredential credential, const NfsInodeRef& inode,
                                     OpenMode mode, DelegationId permitted_under) {
    const FileRef file = find_or_add(inode);
    CO_ASSIGN(auto turn, co_await file->turn.acquire_unless_cancelled());
    const std::shared_ptr<Description> description = describe(file, credential, mode);
    if (permitted_under != DelegationId::none && permitted_under == usable_delegation(*inode) &&
        (file->delegation->share & description->share()) == description->share()) {
        count_user(*description, nullptr);
        co_return Opened{description};
    }
    auto opening = session_.has_slots() ? open_on_server(description) : open_without_handle(description);
    Result<Opened> opened = co_await opening;
    turn = {};
    if (!opened) (void)co_await discard(description);
    co_return opened;
}

io::Task<Opened> State::create(rpc::SharedCredential credential, const FileHandle& directory,
                               const std::string& name, OpenMode mode, Creation creation) {
    Op<PutFh> put(directory);
    Op<Open> open((mode.read ? share_read : 0) | (mode.write ? share_write : 0));
    open.arguments.claim = Open::Claim::name;
    open.arguments.name.value = name;
    open.arguments.creates = true;
    if (creation.needs_verifier())
        open.arguments.how = session_.has_slots() ? Open::How::exclusive : Open::How::by_verifier_alone;
    open.arguments.verifier = std::bit_cast<Verifier>(environment_.random.next64());
    open.arguments.attributes = SentAttributes::of_new_file(creation.mode, creation.mark);
    Op<GetFh> handle;
    Op<Access> access;
    Op<GetAttr> attributes(attributes_at_open());
    Compound compound("OPEN", {credential.get()}, put, open, handle, access, attributes);
    const auto own = std::make_shared<OpenState>(OpenState{credential});
    const Result<void> made = co_await run_open(compound, open, *own, handle.result);
    // If only its confirmation was too late, the file is there, and is opened at its first use.
    const bool is_unconfirmed = open.succeeded() && is_lost_state(status_of(made));
    if (!made) retire_owner(*own);
    if (!made && made.error().code() == EEXIST && creation.mark && compound.was_repeated) {
        CO_ASSIGN(const Entry marked,
                  co_await backend_.find_marked(compound.caller, directory, name, *creation.mark));
        const Place place{directory, name};
        co_return co_await open_marked(credential, marked, place, mode);
    }
    if (!is_unconfirmed) CO_TRY(made);
    follow_entries(directory, open.result.directory);
    if (!handle.succeeded()) co_return absurd_reply("no handle for a new file");

    const FileRef file = find_or_add(backend_.inodes()->find_or_add({handle.result, {}}));
    if (!session_.has_slots()) {
        file->opens.insert(file->opens.begin(), own);
        file->inode->found_at = std::make_unique<Place>(Place{directory, name});
    }
    const std::shared_ptr<Description> description = describe(file, credential, mode);
    if (made) accept_open(*file, *description->open, open);
    count_user(*description, &open);
    note_layout_type(*description->file, attributes);

    Opened opened{description, {}, {}, delegation_held(*file)};
    // Setting the mode again would override what the file has inherited.
    const bool has_mode = open.result.set.has(Attribute::mode) || open.result.set.has(Attribute::mode_umask);
    const AttributeChanges changes =
        after_exclusive_create(has_mode ? std::nullopt : std::optional(creation.mode.masked()));
    auto completing = creation.needs_verifier()
                          ? backend_.set_attributes(compound.caller, file->handle, changes, nullptr)
                      : attributes.succeeded() ? idmap_.complete(attributes.result)
                                               : backend_.get_attributes(compound.caller, file->handle);
    const Result<Attributes> complete = co_await completing;
    if (!complete) {
        (void)co_await discard(description);
        co_return complete.error();
    }
    opened.attributes = *complete;
    if (file->changes > 0) co_return opened;
    note_original(*file, *complete);
    if (access.succeeded()) opened.rights = access.result.rights;
    co_return opened;
}

// A file's creator may open it whatever its mode, but the server no longer knows who that is.
io::Task<Opened> State::open_marked(rpc::SharedCredential credential, const Entry& made, const Place& place,
                                    OpenMode mode) {
    const Caller caller{credential.get()};
    const NfsInodeRef inode = backend_.inodes()->find_or_add(made);
    inode->found_at = std::make_unique<Place>(place);
    Result<Opened> opened = co_await open(credential, inode, mode, DelegationId::none);
    if (opened || opened.error().code() != EACCES) co_return opened;

    AttributeChanges changes{.permissions = made.attributes.permissions | S_IRUSR | S_IWUSR};
    CO_TRY(co_await backend_.set_attributes(caller, made.handle, changes, nullptr));
    opened = co_await open(credential, inode, mode, DelegationId::none);
    changes.permissions = made.attributes.permissions;
    const Result<Attributes> restored =
        co_await backend_.set_attributes(caller, made.handle, changes, nullptr);
    CO_TRY(opened);
    if (restored) co_return Opened{opened->context, *restored};
    const auto description = std::static_pointer_cast<Description>(opened->context);
    (void)co_await discard(description);
    co_return restored.error();
}

void State::follow_entries(const FileHandle& directory, const ChangeInfo& changed) const {
    if (const NfsInodeRef inode = changed.atomic ? backend_.find_inode(directory) : nullptr)
        inode->follow_entries(changed.before, changed.after);
}

// For an open that a delegation stood in for, or that the server has lost.
io::Task<void> State::reopen(FileState& file, OpenState& open, uint32_t share) {
    if (!session_.has_slots() && !open.covers(share)) {
        CO_TRY(co_await open_by_name(file, open, share));
        co_return {};
    }
    for (int attempt = 1; !open.covers(share); ++attempt) {
        Op<PutFh> put(file.handle);
        Op<Open> again(share);
        Compound compound("OPEN", {open.credential.get()}, put, again);
        compound.prepare = [&] {
            const bool by_delegation =
                attempt == 1 && file.delegation && (file.delegation->share & share) == share;
            again.arguments.claim = by_delegation ? Open::Claim::delegation : Open::Claim::handle;
            if (by_delegation) again.arguments.delegation = file.delegation->stateid;
            return Result<void>();
        };
        const Result<void> opened = co_await run_open(compound, again, open, file.handle);
        if (opened) accept_open(file, open, again);
        if (!opened && (again.arguments.claim == Open::Claim::handle || status_of(opened) == Status::ok))
            co_return opened;
    }
    co_return {};
}

} // namespace nfsrdma::nfs4
