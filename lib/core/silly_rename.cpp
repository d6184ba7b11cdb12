#include "lib/core/silly_rename.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "rpc/io/detachable.hpp"

namespace nfsrdma {

SillyRenames::Hold::Hold(SillyRenames& owner, const FileHandle& file) : owner_(owner), file_(file) {
    ++owner_.users_[file_].holds;
}

SillyRenames::Hold::~Hold() {
    const auto found = owner_.users_.find(file_);
    if (is_ending_) --found->second.ending;
    owner_.progress_.notify_all();
    if (--found->second.holds > 0) return;
    owner_.users_.erase(found);
    if (owner_.hidden_.contains(file_)) owner_.background_.spawn(owner_.delete_file(file_));
}

void SillyRenames::Hold::announce_end() {
    if (!std::exchange(is_ending_, true)) ++owner_.users_.at(file_).ending;
}

SillyRenames::SillyRenames(rpc::Environment& environment, Backend& backend, io::TaskGroup& background)
    : environment_(environment), backend_(backend), background_(background), progress_(environment.loop) {}

io::Task<void> SillyRenames::await_removals(const FileHandle& file) {
    const auto is_in_the_way = [&file, latest = removals_begun_](const Removal& removal) {
        return removal.serial <= latest && removal.victim.value_or(file) == file;
    };
    while (std::ranges::any_of(removals_, is_in_the_way)) CO_TRY(co_await progress_.wait_unless_cancelled());
    co_return {};
}

bool SillyRenames::is_ending(const FileHandle& file) const {
    const auto found = users_.find(file);
    return found != users_.end() && found->second.ending == found->second.holds;
}

// Decides whether the victim must be hidden.
io::Task<void> SillyRenames::begin(Removal& removal, const rpc::SharedCredential& credential,
                                   const FileHandle& directory, const std::string& name,
                                   const std::optional<Victim>& victim) {
    const Caller caller{credential.get()};
    if (victim) removal.victim = victim->handle;
    if (!victim && !users_.empty()) {
        const Result<Entry> found = co_await backend_.lookup(caller, directory, name);
        if (!found && found.error().code() != ENOENT) co_return found.error();
        if (found) removal.victim = found->handle;
    }
    // Two removals of a file's last two names must not each count on the other's.
    const auto is_rival = [&removal](const Removal& other) { return other.victim == removal.victim; };
    while (removal.victim && (is_ending(*removal.victim) || std::ranges::any_of(removals_, is_rival)))
        CO_TRY(co_await progress_.wait_unless_cancelled());
    removal.serial = ++removals_begun_;
    removals_.push_back(removal);
    if (!removal.victim || !is_held(*removal.victim)) co_return {};

    if (const HiddenName* hidden = hidden_name_of(*removal.victim)) {
        if (hidden->directory != directory || hidden->name != name) co_return {};
        co_return Error(Layer::usage, EBUSY, "it is a removed file that is still open");
    }
    const Result<Attributes> attributes = co_await backend_.get_attributes(caller, *removal.victim);
    if (!attributes && attributes.error().code() != ESTALE) co_return attributes.error();
    if (!attributes || (attributes->links > 1 && victim && victim->may_be_open_by_another_name)) co_return {};
    removal.owner_of_victim = attributes->uid;
    removal.hold = hold(*removal.victim);
    // Administrators' clean-up scripts know the prefix.
    removal.hidden = {directory,
                      fmt::format(".nfs{:016x}{:08x}", attributes->fileid, environment_.random.next()),
                      credential};
    co_return {};
}

io::Task<void> SillyRenames::remove(rpc::SharedCredential credential, const FileHandle& directory,
                                    const std::string& name, const std::optional<Victim>& victim) {
    const Caller caller{credential.get()};
    Removal removal(*this);
    CO_TRY(co_await begin(removal, credential, directory, name, victim));
    if (!removal.hold) co_return co_await backend_.remove(caller, directory, name, false);
    const Result<void> renamed =
        co_await backend_.rename(caller, directory, name, directory, removal.hidden.name);
    co_return note_outcome(removal, renamed);
}

io::Task<void> SillyRenames::rename(rpc::SharedCredential credential, const FileHandle& from,
                                    const std::string& from_name, const FileHandle& to,
                                    const std::string& to_name, const std::optional<Victim>& victim) {
    const Caller caller{credential.get()};
    Removal removal(*this);
    if (from != to || from_name != to_name) CO_TRY(co_await begin(removal, credential, to, to_name, victim));
    if (!removal.hold) co_return co_await backend_.rename(caller, from, from_name, to, to_name);
    const Result<void> renamed = co_await rename_over_held(removal, from, from_name, to_name);
    co_return note_outcome(removal, renamed);
}

// Only the server's own refusal shows that the hidden name is not there.
Result<void> SillyRenames::note_outcome(Removal& removal, Result<void> outcome) {
    removal.hidden.is_in_doubt = !outcome;
    if (outcome || outcome.error().layer() != Layer::nfs)
        hidden_.emplace(removal.victim.value(), removal.hidden);
    return outcome;
}

// In a sticky directory, a link to another's file can be made and never removed.
io::Task<bool> SillyRenames::may_remove_link(const Removal& removal) {
    const Caller caller{removal.hidden.credential.get()};
    const uint32_t uid = caller.credential->identity().uid;
    if (uid == removal.owner_of_victim) co_return true;
    CO_ASSIGN(const Attributes directory, co_await backend_.get_attributes(caller, removal.hidden.directory));
    co_return (directory.permissions & S_ISVTX) == 0 || uid == directory.uid;
}

// A link keeps the victim alive, so that other clients never see its name missing.
io::Task<void> SillyRenames::rename_over_held(Removal& removal, const FileHandle& from,
                                              const std::string& from_name, const std::string& to_name) {
    const HiddenName& hidden = removal.hidden;
    const FileHandle& to = hidden.directory;
    const Caller caller{hidden.credential.get()};
    CO_ASSIGN(const bool may_link, co_await may_remove_link(removal));
    Result<Attributes> linked = Error(Layer::nfs, EPERM);
    if (may_link) linked = co_await backend_.link(caller, removal.victim.value(), to, hidden.name);
    if (linked) {
        const Result<void> renamed = co_await backend_.rename(caller, from, from_name, to, to_name);
        if (renamed || renamed.error().layer() != Layer::nfs) co_return renamed;
        auto undoing = io::detachable(background_, delete_name(hidden), true);
        (void)co_await undoing;
        co_return renamed;
    }
    if (linked.error().layer() != Layer::nfs) co_return linked.error();

    // Once the victim has been moved aside, its name must get one file or the other.
    CO_TRY(co_await backend_.rename(caller, to, to_name, to, hidden.name));
    io::Cancellation never(environment_.loop, io::never);
    const Result<void> renamed = co_await backend_.rename(caller, from, from_name, to, to_name).under(&never);
    if (!renamed) (void)co_await backend_.rename(caller, to, hidden.name, to, to_name).under(&never);
    co_return renamed;
}

const SillyRenames::HiddenName* SillyRenames::hidden_name_of(const FileHandle& file) const {
    const auto [first, end] = hidden_.equal_range(file);
    const auto found = std::find_if(first, end, [](const auto& item) { return !item.second.is_in_doubt; });
    return found != end ? &found->second : nullptr;
}

bool SillyRenames::hides_any_in(const FileHandle& directory) const {
    return std::ranges::any_of(hidden_, [&](const auto& item) { return item.second.directory == directory; });
}

io::Task<void> SillyRenames::await_deletions(const FileHandle* file) {
    const auto is_due = [this, file](const auto& item) {
        return (file == nullptr || item.first == *file) && (!is_held(item.first) || is_ending(item.first));
    };
    while (std::ranges::any_of(hidden_, is_due)) CO_TRY(co_await progress_.wait_unless_cancelled());
    co_return {};
}

io::Task<void> SillyRenames::delete_name(HiddenName hidden) {
    const Caller caller{hidden.credential.get()};
    (void)co_await backend_.remove(caller, hidden.directory, hidden.name, false);
    if (on_deleted) on_deleted(hidden);
    co_return {};
}

// An open that fails meanwhile ends another hold, which must not start a second deletion.
io::Task<void> SillyRenames::delete_file(FileHandle file) {
    const auto is_rival = [&file](const Removal& other) { return other.is_deletion && other.victim == file; };
    if (std::ranges::any_of(removals_, is_rival)) co_return {};
    Removal removal(*this);
    removal.serial = ++removals_begun_;
    removal.victim = file;
    removal.is_deletion = true;
    removals_.push_back(removal);
    std::vector<HiddenName> names;
    for (auto [item, end] = hidden_.equal_range(file); item != end; ++item) names.push_back(item->second);
    for (const HiddenName& name : names) {
        auto deleting = delete_name(name);
        (void)co_await deleting;
    }
    hidden_.erase(file);
    co_return {};
}

} // namespace nfsrdma
