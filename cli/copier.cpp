#include "cli/copier.hpp"

#include "cli/destination.hpp"
#include "cli/identity.hpp"
#include "cli/preserving.hpp"
#include "cli/servers.hpp"
#include "cli/transfer.hpp"

namespace nfsrdma::cli {
namespace {

// The rest of the umask is for the tree to apply.
uint32_t usual_mode(const Attributes& source) {
    return source.mode & 0777 & ~(process_umask() & S_IRWXU);
}

[[noreturn]] void refuse_same_file(const Copier::Job& job) {
    throw Failure(EINVAL, "copy", job.from.describe(), "it is the same file as '" + job.to.describe() + "'");
}

// Nothing if the target is surely another file. The source is looked at last, so that if the two are one, no
// cache makes it seem the shorter.
std::optional<uint64_t> size_of_doubtful_target(const Copier::Job& job, const Attributes& target) {
    if (!S_ISREG(job.attributes.mode) || !may_be_same_file(job.from, job.attributes, job.to, target))
        return std::nullopt;
    if (is_same_name(job.from, job.to)) refuse_same_file(job);
    const uint64_t size = job.to.find_afresh().value_or(target).size;
    job.from.find_afresh();
    return size;
}

std::unique_ptr<File> open_if_readable(const Place& place) {
    try {
        return place.tree->open(place.path, Follow::no);
    } catch (const Failure& failure) {
        if (failure.code != EACCES && failure.code != EPERM) throw;
        return nullptr;
    }
}

} // namespace

void Copier::start(Job job) {
    if (S_ISREG(job.attributes.mode)) progress_.bytes_found += job.attributes.size;
    const void* folder = job.folder.get();
    workers_.post([this, job = std::move(job)] { copy(job); }, folder);
}

void Copier::check_replaceable(const Job& job, const Attributes& existing) const {
    const auto refusal = [&](const char* why) { return Failure(EINVAL, "replace", job.to.describe(), why); };
    if (on_moved && is_same_name(job.from, job.to)) refuse_same_file(job);
    if (S_ISLNK(existing.mode)) return;
    if (S_ISDIR(existing.mode)) throw Failure(EISDIR, "replace", job.to.describe());
    if (!S_ISREG(existing.mode) && !on_moved) {
        if (!has_contents(job) && (existing.mode & S_IFMT) == (job.attributes.mode & S_IFMT)) return;
        throw refusal("it is not a regular file; nfsrdma cat can feed it");
    }
    if (S_ISLNK(job.attributes.mode) && link_leads_to([&] { return job.follow(job.from); }, job.to))
        throw refusal("its source is a link to it");
    if (!invocation_.force && !on_moved) job.to.tree->check_writable(job.to.path);
}

bool Copier::is_kept(const Job& job, const Attributes& existing) const {
    if (invocation_.never_replace) return true;
    return invocation_.only_newer && !S_ISDIR(existing.mode) &&
           exact(existing.mtime) >= exact(job.attributes.mtime);
}

void Copier::copy(const Job& job) {
    if (S_ISLNK(job.attributes.mode) && invocation_.dereference) return copy_behind_link(job);
    const auto existing = job.is_in_new_folder ? std::nullopt : job.to.find();
    if (existing && existing->fileid == job.attributes.fileid && is_same_file(job.from, job.to))
        refuse_same_file(job);
    if (S_ISDIR(job.attributes.mode)) return copy_folder(job, existing);

    if ((existing && is_kept(job, *existing)) || !copy_or_link(job, existing)) {
        if (S_ISREG(job.attributes.mode)) progress_.bytes_found -= job.attributes.size;
        ++progress_.skipped;
        return;
    }
    ++progress_.files;
    note_copied(job);
}

void Copier::note_copied(const Job& job) const {
    if (on_moved) on_moved(job.from, job.attributes);
    report_.tell_of(on_moved ? "move" : "copy", job.from, job.to);
}

void Copier::copy_behind_link(Job job) {
    const Place link = std::exchange(job.from, job.follow(job.from));
    const std::optional<Attributes> behind = job.from.find();
    if (!behind || S_ISLNK(behind->mode)) throw Failure(ENOENT, "follow", link.describe());
    job.attributes = *behind;
    start(std::move(job));
}

bool Copier::copy_or_link(const Job& job, const std::optional<Attributes>& existing) {
    if (existing) check_replaceable(job, *existing);
    if (!invocation_.archive || job.attributes.nlink <= 1) return copy_file(job, existing);
    HardLinks::Family& family = hard_links_.family_of(job.attributes);
    const std::lock_guard turn(family.turn);
    if (const Place* first = family.copy_of(job.from)) {
        if (S_ISREG(job.attributes.mode)) progress_.bytes_found -= job.attributes.size;
        // A rename between two names of one file would leave both.
        return (existing && is_same_file(*first, job.to)) || make_aside(job, [&](const Place& place) {
                   place.tree->make_hard_link(place.path, first->path);
               });
    }
    if (!copy_file(job, existing)) return false;
    family.copies.push_back({job.from, job.to});
    return true;
}

bool Copier::copy_file(const Job& job, const std::optional<Attributes>& existing) {
    if (has_contents(job))
        return copy_contents(job, existing && S_ISREG(existing->mode) && !on_moved ? existing : std::nullopt);
    return make_aside(job, [&](const Place& place) {
        make_node(place, job.from, job.attributes,
                  usual_mode(job.attributes) & (invocation_.preserve ? S_IRWXU : 0777));
        if (invocation_.preserve) preserve_by_name(place, job.to, job.attributes, acl_to_preserve(job));
    });
}

bool Copier::make_aside(const Job& job, const std::function<void(const Place&)>& make) const {
    Temporary temporary(job.to.parent());
    try {
        make(temporary.place());
        if (invocation_.never_replace) return temporary.rename_unless_taken(job.to.path);
        temporary.rename_to(job.to.path);
        return true;
    } catch (const Failure& failure) {
        throw temporary.reworded(failure, job.to);
    }
}

bool Copier::copy_contents(const Job& job, const std::optional<Attributes>& replaced) {
    // Two targets may be names of one file, which would end as a mixture of their sources.
    std::unique_lock<std::mutex> turn;
    if (replaced && replaced->nlink > 1) turn = std::unique_lock(turns_[replaced->fileid % turns_.size()]);
    const auto doubtful_size = replaced ? size_of_doubtful_target(job, *replaced) : std::nullopt;
    const auto from = job.is_standard_input
                          ? standard_input()
                          : job.from.tree->open(job.from.path, job.top ? Follow::no : Follow::yes);
    const Acl acl = acl_to_preserve(job);
    Destination destination(job.to);
    try {
        // Under -p it is private until it has its owner.
        if (replaced) {
            destination.replace(
                *replaced, {.force = invocation_.force,
                            .may_be_the_source = doubtful_size.has_value(),
                            .must_lose_its_acl =
                                invocation_.preserve && (acl.narrow(job.attributes.mode) & S_IRWXG) != 0});
            if (invocation_.preserve) destination.make_private();
        } else {
            destination.create(invocation_.preserve ? S_IRUSR | S_IWUSR : usual_mode(job.attributes));
        }
        File& to = destination.file();
        const auto old_size = destination.is_in_place() ? doubtful_size : std::nullopt;
        const auto old_contents = old_size ? open_if_readable(job.to) : nullptr;
        const Transfer::Ends ends{
            *from, to, remote_of(job.from, job.to), job.from.describe(), old_size, old_contents.get()};
        const uint64_t size = std::make_shared<Transfer>(ends, job.attributes, progress_)->run(workers_);
        if (invocation_.archive) copy_user_xattrs(job.from, destination.current_place(), job.to);
        if (invocation_.preserve) {
            to.set_times(job.attributes);
            const SetOwner set_owner = [&](uint32_t uid, uint32_t gid) { return to.set_owner(uid, gid); };
            destination.set_rights(acl, hand_over(set_owner, job.attributes, job.to));
        }
        if (!destination.publish(!invocation_.never_replace)) return false;
        progress_.bytes += size;
        return true;
    } catch (const Failure& failure) {
        throw destination.reworded(failure);
    }
}

Acl Copier::acl_to_preserve(const Job& job) const {
    return invocation_.preserve ? Acl(job.from, job.attributes.mode) : Acl();
}

// Only a real folder is entered, and rename(2) cannot put a link in its place. So no name that a server sends
// can lead out of the target.
void Copier::copy_folder(const Job& job, const std::optional<Attributes>& existing) {
    if (job.top && job.top->second == job.attributes.fileid && is_same_file(job.from, job.top->first))
        throw Failure(EINVAL, "copy", job.from.describe(), "it would be copied into itself");
    for (const Ancestor* above = job.ancestors.get(); above != nullptr; above = above->outer.get()) {
        if (above->fileid == job.attributes.fileid && is_same_file(above->place, job.from))
            throw Failure(ELOOP, "copy to", job.to.describe(), "a link leads back to a folder above it");
    }
    if (existing && !S_ISDIR(existing->mode))
        throw Failure(ENOTDIR, "replace", job.to.describe(), "it is not a folder, and its source is");
    const std::vector<Entry> entries = job.from.tree->list(job.from.path);
    const Acl acl = acl_to_preserve(job);
    if (!existing)
        job.to.tree->make_folder(job.to.path,
                                 S_IRWXU | (invocation_.preserve ? 0 : usual_mode(job.attributes)));
    if (invocation_.archive) copy_user_xattrs(job.from, job.to, job.to);
    ++progress_.folders;
    note_copied(job);

    const auto top = job.top ? job.top
                             : std::make_shared<const std::pair<Place, uint64_t>>(
                                   job.to, job.to.find().value_or(Attributes{}).fileid);
    const std::array held{job.from.tree->hold_folder(job.from.path), job.to.tree->hold_folder(job.to.path)};
    // A folder that cannot be finished is no reason to leave those above it unfinished.
    const auto folder = std::make_shared<Afterwards>(
        job.folder, [this, to = job.to, source = job.attributes, acl, is_new = !existing, held] {
            attempt([&] { finish_folder(to, source, acl, is_new); });
        });
    const auto ancestors =
        std::make_shared<const Ancestor>(Ancestor{job.from, job.attributes.fileid, job.ancestors});
    for (const Entry& entry : entries)
        start({job.from.child(entry.name), entry.attributes, job.to.child(entry.name), job.follow, top,
               ancestors, folder, !existing});
}

void Copier::finish_folder(const Place& folder, const Attributes& source, const Acl& acl, bool is_new) const {
    folder.tree->sync_folder(folder.path);
    if (invocation_.preserve) {
        preserve_by_name(folder, folder, source, acl);
    } else if (const uint32_t lent = S_IRWXU & ~usual_mode(source), sticky = source.mode & S_ISVTX;
               is_new && (lent | sticky) != 0) {
        folder.tree->set_mode(folder.path, (folder.permissions() & ~lent) | sticky);
    }
}

} // namespace nfsrdma::cli
