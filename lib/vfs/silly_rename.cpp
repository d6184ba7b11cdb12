#include "lib/vfs/silly_rename.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "lib/proto/backend.hpp"
#include "lib/vfs/superblock.hpp"
#include "rpc/io/detachable.hpp"

namespace nfsrdma::vfs {
namespace {

bool is_let_go_of(const Inode& file) {
    return file.ending_holds == file.holds;
}

// A kernel has just looked the name up.
Victim as_known(const Superblock& superblock, const Inode* victim) {
    return {superblock.has_kernel() && (victim == nullptr || !victim->is_directory()), victim};
}

} // namespace

SillyRenames::Hold::Hold(Inode& file) : file_(file.ref()) {
    ++file.holds;
    ++file.superblock.silly_renames.holds_;
}

SillyRenames::Hold::~Hold() {
    SillyRenames& all = file_->superblock.silly_renames;
    --all.holds_;
    if (is_ending_) --file_->ending_holds;
    all.progress_.notify_all();
    if (--file_->holds == 0 && all.names_.contains(file_.get()))
        all.superblock_.background.spawn(all.delete_file(file_));
}

void SillyRenames::Hold::announce_end() {
    if (!std::exchange(is_ending_, true)) ++file_->ending_holds;
}

SillyRenames::SillyRenames(Superblock& superblock, bool is_enabled)
    : superblock_(superblock), is_enabled_(is_enabled), progress_(superblock.loop()) {}

io::Task<void> SillyRenames::await_removals(const Inode& file) {
    const auto is_in_the_way = [&file, latest = removals_begun_](const Removal& removal) {
        return removal.serial <= latest && (!removal.victim || removal.victim.get() == &file);
    };
    while (std::ranges::any_of(removals_, is_in_the_way)) CO_TRY(co_await progress_.wait_unless_cancelled());
    co_return {};
}

// Decides whether the victim needs a silly name.
io::Task<void> SillyRenames::begin(Removal& removal, const rpc::SharedCredential& credential,
                                   Inode& directory, const std::string& name) {
    Backend& backend = superblock_.backend();
    const Caller caller{credential.get()};
    InodeRef& victim = removal.victim;
    // It may be open by another name. A silly one would then keep this directory from being removed.
    const bool spares_other_links = victim && victim->has_several_names();
    if (!victim && holds_ > 0 && is_enabled_) {
        const Result<Entry> found = co_await backend.lookup(caller, directory.handle, name);
        if (!found && found.error().code() != ENOENT) co_return found.error();
        if (found) victim = superblock_.inode_for(*found);
    }
    // Two removals of a file's last two names must not each count on the other's.
    const auto is_rival = [&victim](const Removal& other) { return other.victim == victim; };
    while (victim &&
           ((victim->holds > 0 && is_let_go_of(*victim)) || std::ranges::any_of(removals_, is_rival)))
        CO_TRY(co_await progress_.wait_unless_cancelled());
    removal.serial = ++removals_begun_;
    removals_.push_back(removal);
    if (!victim || victim->holds == 0 || !is_enabled_) co_return {};

    if (const SillyName* silly = silly_name_of(*victim)) {
        if (silly->directory.get() != &directory || silly->name != name) co_return {};
        co_return Error(Layer::usage, EBUSY, "it is a removed file that is still open");
    }
    const Result<Attributes> attributes = co_await backend.get_attributes(caller, victim->handle);
    if (!attributes && attributes.error().code() != ESTALE) co_return attributes.error();
    if (!attributes || (attributes->links > 1 && spares_other_links)) co_return {};
    removal.owner_of_victim = attributes->uid;
    removal.hold.emplace(*victim);
    // Administrators' clean-up scripts know the prefix.
    removal.silly = {
        victim, directory.ref(),
        fmt::format(".nfs{:016x}{:08x}", attributes->fileid, superblock_.environment.random.next()),
        credential, true};
    record(removal.silly);
    co_return {};
}

void SillyRenames::record(SillyName& silly) const {
    rpc::Ledger* ledger = superblock_.environment.ledger;
    if (ledger == nullptr) return;
    if (!silly.record) silly.record = std::make_shared<stored::Record>();
    silly.record->store(*ledger, stored::SillyName{{silly.file->handle},
                                                   {silly.directory->handle},
                                                   {silly.name},
                                                   stored::User::of(*silly.credential),
                                                   silly.is_in_doubt});
}

void SillyRenames::inherit(const stored::SillyName& kept) {
    SillyName silly{superblock_.inherit_inode(kept.file.value, FileType::regular),
                    superblock_.inherit_inode(kept.directory.value, FileType::directory), kept.name.value,
                    kept.user.credential(), kept.is_in_doubt};
    record(silly);
    if (!silly.is_in_doubt)
        silly.file->found_at = std::make_unique<Place>(Place{silly.directory->handle, silly.name});
    names_.emplace(silly.file.get(), silly);
    const Hold passing(*silly.file);
}

io::Task<void> SillyRenames::remove(rpc::SharedCredential credential, Inode& directory,
                                    const std::string& name, InodeRef victim) {
    const Caller caller{credential.get()};
    Removal removal(*this, std::move(victim));
    CO_TRY(co_await begin(removal, credential, directory, name));
    const Victim known = removal.victim ? as_known(superblock_, removal.victim.get()) : Victim();
    if (!removal.hold)
        co_return co_await superblock_.backend().remove(caller, directory.handle, name, false, known);
    const Result<void> renamed =
        co_await send_rename(caller, directory, name, directory, removal.silly.name, nullptr);
    co_return note_outcome(removal, renamed);
}

io::Task<void> SillyRenames::rename(rpc::SharedCredential credential, Inode& from,
                                    const std::string& from_name, Inode& to, const std::string& to_name,
                                    InodeRef victim) {
    const Caller caller{credential.get()};
    const bool may_replace = (victim || !superblock_.has_kernel()) && (&from != &to || from_name != to_name);
    Removal removal(*this, std::move(victim));
    if (may_replace) CO_TRY(co_await begin(removal, credential, to, to_name));
    if (!removal.hold)
        co_return co_await send_rename(caller, from, from_name, to, to_name, removal.victim.get());
    const Result<void> renamed = co_await rename_over_held(removal, from, from_name, to_name);
    co_return note_outcome(removal, renamed);
}

io::Task<void> SillyRenames::send_rename(Caller caller, const Inode& from, const std::string& from_name,
                                         const Inode& to, const std::string& to_name, const Inode* victim) {
    const Victim known = as_known(superblock_, victim);
    const Result<void> renamed =
        co_await superblock_.backend().rename(caller, from.handle, from_name, to.handle, to_name, known);
    superblock_.last_rename = superblock_.now();
    co_return renamed;
}

// Only the server's own refusal shows that the silly name is not there.
Result<void> SillyRenames::note_outcome(Removal& removal, Result<void> outcome) {
    removal.silly.is_in_doubt = !outcome;
    record(removal.silly);
    if (outcome)
        removal.victim->found_at =
            std::make_unique<Place>(Place{removal.silly.directory->handle, removal.silly.name});
    if (outcome || outcome.error().layer() != Layer::nfs) names_.emplace(removal.victim.get(), removal.silly);
    return outcome;
}

// In a sticky directory, a link to another's file can be made and never removed.
io::Task<bool> SillyRenames::may_remove_link(const Removal& removal) {
    const Caller caller{removal.silly.credential.get()};
    const uint32_t uid = caller.credential->identity().uid;
    if (uid == removal.owner_of_victim) co_return true;
    CO_ASSIGN(const Attributes directory,
              co_await superblock_.backend().get_attributes(caller, removal.silly.directory->handle));
    co_return (directory.permissions & S_ISVTX) == 0 || uid == directory.uid;
}

// A link keeps the victim alive, so that other clients never see its name missing.
io::Task<void> SillyRenames::rename_over_held(Removal& removal, const Inode& from,
                                              const std::string& from_name, const std::string& to_name) {
    const SillyName& silly = removal.silly;
    const Inode& to = *silly.directory;
    const Caller caller{silly.credential.get()};
    CO_ASSIGN(const bool may_link, co_await may_remove_link(removal));
    Result<Attributes> linked = Error(Layer::nfs, EPERM);
    if (may_link)
        linked = co_await superblock_.backend().link(caller, removal.victim->handle, to.handle, silly.name);
    if (linked) {
        const Result<void> renamed =
            co_await send_rename(caller, from, from_name, to, to_name, removal.victim.get());
        if (renamed || renamed.error().layer() != Layer::nfs) co_return renamed;
        auto undoing = io::detachable(superblock_.background, delete_name(silly), true);
        (void)co_await undoing;
        co_return renamed;
    }
    if (linked.error().layer() != Layer::nfs) co_return linked.error();

    // Once the victim has been moved aside, its name must get one file or the other.
    CO_TRY(co_await send_rename(caller, to, to_name, to, silly.name, nullptr));
    io::Cancellation& never = superblock_.uncancellable;
    const Result<void> renamed =
        co_await send_rename(caller, from, from_name, to, to_name, nullptr).under(&never);
    if (renamed) co_return renamed;
    // After a restart, the failure may be that of a repeat, and then the name has the new file.
    const Result<Entry> found =
        co_await superblock_.backend().lookup(caller, to.handle, to_name).under(&never);
    if (!found) (void)co_await send_rename(caller, to, silly.name, to, to_name, nullptr).under(&never);
    co_return renamed;
}

const SillyRenames::SillyName* SillyRenames::silly_name_of(const Inode& file) const {
    const auto [first, end] = names_.equal_range(&file);
    const auto found = std::find_if(first, end, [](const auto& item) { return !item.second.is_in_doubt; });
    return found != end ? &found->second : nullptr;
}

bool SillyRenames::has_any_in(const Inode& directory) const {
    return std::ranges::any_of(names_,
                               [&](const auto& item) { return item.second.directory.get() == &directory; });
}

io::Task<void> SillyRenames::await_deletions(const Inode* file) {
    const auto is_due = [file](const auto& item) {
        return (file == nullptr || item.first == file) && is_let_go_of(*item.first);
    };
    while (std::ranges::any_of(names_, is_due)) CO_TRY(co_await progress_.wait_unless_cancelled());
    co_return {};
}

io::Task<void> SillyRenames::delete_name(SillyName silly) {
    const Caller caller{silly.credential.get()};
    Inode& directory = *silly.directory;
    const Victim known = as_known(superblock_, silly.file.get());
    (void)co_await superblock_.backend().remove(caller, directory.handle, silly.name, false, known);
    directory.note_changed();
    silly.file->note_changed();
    if (directory.entries.find(silly.name) != nullptr)
        superblock_.kernel().expire_name(directory, silly.name, true);
    co_return {};
}

// An open that fails meanwhile ends another hold, which must not start a second deletion.
io::Task<void> SillyRenames::delete_file(InodeRef file) {
    const auto is_rival = [&file](const Removal& other) { return other.is_deletion && other.victim == file; };
    if (std::ranges::any_of(removals_, is_rival)) co_return {};
    Removal removal(*this, file);
    removal.serial = ++removals_begun_;
    removal.is_deletion = true;
    removals_.push_back(removal);
    std::vector<SillyName> names;
    for (auto [item, end] = names_.equal_range(file.get()); item != end; ++item)
        names.push_back(item->second);
    for (const SillyName& name : names) {
        auto deleting = delete_name(name);
        (void)co_await deleting;
    }
    names_.erase(file.get());
    co_return {};
}

} // namespace nfsrdma::vfs
