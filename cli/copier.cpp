#include "cli/copier.hpp"

#include "cli/destination.hpp"
#include "cli/identity.hpp"
#include "cli/servers.hpp"
#include "cli/transfer.hpp"

namespace nfsrdma::cli {
namespace {

using SetOwner = std::function<bool(uint32_t uid, uint32_t gid)>;

// Returns the mode to set. As in cp(1), only root is expected to succeed, and a file that cannot have its
// owner does not run as another.
uint32_t hand_over(const SetOwner& set_owner, const Attributes& source, const Place& final_place) {
    if (set_owner(source.uid, source.gid)) return source.mode & 07777;
    set_owner(unchanged_id, source.gid);
    if (geteuid() == 0) complain(Failure(EPERM, "keep the owner of", final_place.describe()).what());
    return source.mode & 01777;
}

// The rest of the umask is for the tree to apply.
uint32_t usual_mode(const Attributes& source) {
    return source.mode & 0777 & ~(process_umask() & S_IRWXU);
}

Remote& remote_end(const Copier::Job& job) {
    auto* source = dynamic_cast<Remote*>(job.from.tree.get());
    return source != nullptr ? *source : dynamic_cast<Remote&>(*job.to.tree);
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

bool leads_to_target(const Copier::Job& job) {
    try {
        const Place behind = job.follow(job.from);
        return is_same_file(behind, job.to) || is_same_name(behind, job.to);
    } catch (const Failure& failure) {
        if (!is_about_path(failure.code)) throw;
        return false;
    }
}

} // namespace

void Copier::start(Job job) {
    if (S_ISREG(job.attributes.mode)) progress_.bytes_found += job.attributes.size;
    workers_.post([this, job = std::move(job)] { copy(job); });
}

void Copier::check_replaceable(const Job& job, const Attributes& existing) const {
    const auto refusal = [&](const char* why) { return Failure(EINVAL, "replace", job.to.describe(), why); };
    if (S_ISLNK(existing.mode)) return;
    if (S_ISDIR(existing.mode)) throw Failure(EISDIR, "replace", job.to.describe());
    if (!S_ISREG(existing.mode)) {
        if (!has_contents(job) && (existing.mode & S_IFMT) == (job.attributes.mode & S_IFMT)) return;
        throw refusal("it is not a regular file; nfsrdma cat can feed it");
    }
    if (S_ISLNK(job.attributes.mode) && leads_to_target(job)) throw refusal("its source is a link to it");
    if (!invocation_.force) job.to.tree->check_writable(job.to.path);
}

void Copier::copy(const Job& job) {
    const auto existing = job.is_in_new_folder ? std::nullopt : job.to.find();
    if (existing && existing->fileid == job.attributes.fileid && is_same_file(job.from, job.to))
        refuse_same_file(job);
    if (S_ISDIR(job.attributes.mode)) return copy_folder(job, existing);
    if (existing) check_replaceable(job, *existing);

    if (has_contents(job)) {
        progress_.bytes += copy_contents(job, existing && S_ISREG(existing->mode) ? existing : std::nullopt);
    } else {
        copy_node(job);
    }
    ++progress_.files;
}

uint64_t Copier::copy_contents(const Job& job, const std::optional<Attributes>& replaced) {
    // Two targets may be names of one file, which would end as a mixture of their sources.
    std::unique_lock<std::mutex> turn;
    if (replaced && replaced->nlink > 1) turn = std::unique_lock(turns_[replaced->fileid % turns_.size()]);
    const auto doubtful_size = replaced ? size_of_doubtful_target(job, *replaced) : std::nullopt;
    const auto from = job.from.tree->open(job.from.path, job.top ? Follow::no : Follow::yes);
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
            *from, to, remote_end(job), job.from.describe(), old_size, old_contents.get()};
        const uint64_t size = std::make_shared<Transfer>(ends, job.attributes, progress_)->run(workers_);
        if (invocation_.preserve) {
            to.set_times(job.attributes);
            const SetOwner set_owner = [&](uint32_t uid, uint32_t gid) { return to.set_owner(uid, gid); };
            destination.set_rights(acl, hand_over(set_owner, job.attributes, job.to));
        }
        destination.publish();
        return size;
    } catch (const Failure& failure) {
        throw destination.reworded(failure);
    }
}

void Copier::copy_node(const Job& job) const {
    Temporary temporary(job.to.parent());
    const Place& place = temporary.place();
    try {
        if (S_ISLNK(job.attributes.mode)) {
            place.tree->make_link(place.path, job.from.tree->read_link(job.from.path));
        } else {
            // Under -p it is private until it has its owner.
            Attributes node = job.attributes;
            node.mode = (node.mode & S_IFMT) | (usual_mode(node) & (invocation_.preserve ? S_IRWXU : 0777));
            place.tree->make_special(place.path, node);
        }
        if (invocation_.preserve) preserve_by_name(place, job.to, job.attributes, acl_to_preserve(job));
        temporary.rename_to(job.to.path);
    } catch (const Failure& failure) {
        throw temporary.reworded(failure, job.to);
    }
}

Acl Copier::acl_to_preserve(const Job& job) const {
    return invocation_.preserve ? Acl(job.from, job.attributes.mode) : Acl();
}

void Copier::preserve_by_name(const Place& place, const Place& final_place, const Attributes& source,
                              const Acl& acl) const {
    place.tree->set_times(place.path, source);
    const SetOwner set_owner = [&](uint32_t uid, uint32_t gid) {
        return place.tree->set_owner(place.path, uid, gid);
    };
    const uint32_t mode = hand_over(set_owner, source, final_place);
    if (S_ISLNK(source.mode)) return;
    acl.give_to(place, (source.mode & S_IFMT) | mode,
                [&](uint32_t bits) { place.tree->set_mode(place.path, bits); });
}

// Only a real folder is entered, and rename(2) cannot put a link in its place. So no name that a server sends
// can lead out of the target.
void Copier::copy_folder(const Job& job, const std::optional<Attributes>& existing) {
    if (job.top && job.top->second == job.attributes.fileid && is_same_file(job.from, job.top->first))
        throw Failure(EINVAL, "copy", job.from.describe(), "it would be copied into itself");
    if (existing && !S_ISDIR(existing->mode))
        throw Failure(ENOTDIR, "replace", job.to.describe(), "it is not a folder, and its source is");
    const std::vector<Entry> entries = job.from.tree->list(job.from.path);
    const Acl acl = acl_to_preserve(job);
    if (!existing)
        job.to.tree->make_folder(job.to.path,
                                 S_IRWXU | (invocation_.preserve ? 0 : usual_mode(job.attributes)));
    ++progress_.folders;

    const auto top = job.top ? job.top
                             : std::make_shared<const std::pair<Place, uint64_t>>(
                                   job.to, job.to.find().value_or(Attributes{}).fileid);
    // A folder that cannot be finished is no reason to leave those above it unfinished.
    const auto folder = std::make_shared<Afterwards>(
        job.folder, [this, to = job.to, source = job.attributes, acl, is_new = !existing] {
            attempt([&] { finish_folder(to, source, acl, is_new); });
        });
    for (const Entry& entry : entries)
        start({job.from.child(entry.name), entry.attributes, job.to.child(entry.name), job.follow, top,
               folder, !existing});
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
