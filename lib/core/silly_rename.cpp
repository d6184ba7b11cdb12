#include "lib/core/silly_rename.hpp"

#include <fmt/core.h>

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

// Decides whether the victim must be hidden, which it need not be if it has another name.
io::Task<void> SillyRenames::begin(Removal& removal, const rpc::SharedCredential& credential,
                                   const FileHandle& directory, const std::string& name,
                                   const FileHandle* victim) {
    const Caller caller{credential.get()};
    if (victim != nullptr) removal.victim = *victim;
    if (victim == nullptr && !users_.empty()) {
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
    if (!attributes || attributes->links != 1) co_return {};
    removal.hold = hold(*removal.victim);
    // Administrators' clean-up scripts know the prefix.
    removal.hidden = {directory,
                      fmt::format(".nfs{:016x}{:08x}", attributes->fileid, environment_.random.next()),
                      credential};
    co_return {};
}

io::Task<void> SillyRenames::remove(rpc::SharedCredential credential, const FileHandle& directory,
                                    const std::string& name, const FileHandle* victim) {
    const Caller caller{credential.get()};
    Removal removal(*this);
    CO_TRY(co_await begin(removal, credential, directory, name, victim));
    if (!removal.hold) co_return co_await backend_.remove(caller, directory, name, false);
    CO_TRY(co_await backend_.rename(caller, directory, name, directory, removal.hidden.name));
    hidden_.emplace(*removal.victim, removal.hidden);
    co_return {};
}

io::Task<void> SillyRenames::rename(rpc::SharedCredential credential, const FileHandle& from,
                                    const std::string& from_name, const FileHandle& to,
                                    const std::string& to_name, const FileHandle* victim) {
    const Caller caller{credential.get()};
    Removal removal(*this);
    if (from != to || from_name != to_name) CO_TRY(co_await begin(removal, credential, to, to_name, victim));
    if (!removal.hold) co_return co_await backend_.rename(caller, from, from_name, to, to_name);
    CO_TRY(co_await rename_over_held(removal, from, from_name, to_name));
    hidden_.emplace(*removal.victim, removal.hidden);
    co_return {};
}

// A link keeps the victim alive, so that other clients never see its name missing.
io::Task<void> SillyRenames::rename_over_held(const Removal& removal, const FileHandle& from,
                                              const std::string& from_name, const std::string& to_name) {
    const HiddenName& hidden = removal.hidden;
    const FileHandle& to = hidden.directory;
    const Caller caller{hidden.credential.get()};
    const Result<Attributes> linked = co_await backend_.link(caller, *removal.victim, to, hidden.name);
    if (linked) {
        const Result<void> renamed = co_await backend_.rename(caller, from, from_name, to, to_name);
        if (renamed) co_return {};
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
    const auto found = hidden_.find(file);
    return found != hidden_.end() ? &found->second : nullptr;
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
    auto deleting = delete_name(hidden_.at(file));
    (void)co_await deleting;
    hidden_.erase(file);
    co_return {};
}

} // namespace nfsrdma
