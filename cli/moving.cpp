// mv: renames where the server can, and otherwise copies everything before it removes anything.
#include "cli/copier.hpp"
#include "cli/operands.hpp"
#include "cli/roots.hpp"

namespace nfsrdma::cli {
namespace {

std::string common_folder(std::string one, const std::string& other) {
    while (one != "/" && !(other + "/").starts_with(one + "/")) one = parent_of(one);
    return one;
}

class Moving {
public:
    Moving(const Invocation& invocation, Report& report)
        : invocation_(invocation),
          report_(report),
          operands_(invocation.options),
          target_(operands_, invocation) {}

    void move(const std::string& text) {
        const Operand source = locate_source(text);
        const Place destination = target_.place_for(source, Follow::no);
        if (!names_.insert(source.name).second)
            throw Failure(EEXIST, "move", source.place.describe(), "an earlier source has the same name");
        const std::optional<Attributes> existing = destination.find();
        if (existing && invocation_.never_replace) {
            ++report_.progress.skipped;
            return;
        }
        if (existing && is_same_file(source.place, destination))
            throw Failure(EINVAL, "move", source.place.describe(),
                          "it is the same file as '" + destination.describe() + "'");
        if (existing && source.is_link() && !S_ISLNK(existing->mode) && leads_to(source, destination))
            throw Failure(EINVAL, "replace", destination.describe(), "its source is a link to it");
        if (!rename(source, destination)) copy_and_remove(source, destination, existing);
    }

private:
    struct Copied {
        Place place;
        Attributes attributes;
    };

    // A final slash would make it follow a link, and then remove what that leads to.
    Operand locate_source(const std::string& text) {
        Operand source = operands_.locate_existing(text, Follow::no);
        if (source.name.empty()) throw Failure(EINVAL, "move", text, "it has no name of its own");
        if (source.demands_folder && is_link_behind_slash(text, source))
            throw Failure(ENOTDIR, "move", text, "it is a link; leave out the slash");
        return source;
    }

    bool leads_to(const Operand& link, const Place& file) {
        return link_leads_to([&] { return operands_.behind_link(link.place, link.address); }, file);
    }

    bool is_link_behind_slash(const std::string& text, const Operand& source) {
        if (!source.address)
            return operands_.locate(text.substr(0, text.find_last_not_of('/') + 1), Follow::no).is_link();
        Address bare = *source.address;
        bare.demands_folder = false;
        return !operands_.with_servers([&](Servers& servers) { return servers.require(bare, Follow::no); })
                    .is_folder();
    }

    // The two names, under one mount. On NFSv3 an export may hide the folder that a path leads to from above
    // it.
    std::optional<std::pair<Place, Place>> under_one_mount(const Operand& source, const Place& destination) {
        if (!source.address || !target_.address() || source.address->server != target_.address()->server)
            return std::nullopt;
        const std::string from = source.place.tree->absolute(source.place.path);
        const std::string to = destination.tree->absolute(destination.path);
        const std::string common = common_folder(parent_of(from), parent_of(to));
        try {
            const auto remote = operands_.with_servers(
                [&](Servers& servers) { return servers.mount(*source.address, common); });
            const size_t skipped = common == "/" ? 0 : common.size();
            const Place old_name{remote, from.substr(skipped)};
            const Place new_name{remote, to.substr(skipped)};
            const bool is_same_target = destination.path == "/"
                                            ? is_same_file(new_name, destination)
                                            : is_same_file(new_name.parent(), destination.parent());
            if (is_same_file(old_name, source.place) && is_same_target) return std::pair(old_name, new_name);
        } catch (const Failure& failure) {
            if (!is_about_path(failure.code)) throw;
        }
        return std::nullopt;
    }

    // False if the two lie on different file systems.
    bool rename(const Operand& source, const Place& destination) {
        const auto names = under_one_mount(source, destination);
        if (!names) return false;
        const auto& [from, to] = *names;
        try {
            if (!invocation_.never_replace || source.is_folder()) {
                from.tree->rename(from.path, to.path);
            } else if (!from.tree->rename_unless_taken(from.path, to.path)) {
                ++report_.progress.skipped;
                return true;
            }
        } catch (const Failure& failure) {
            if (failure.code == EXDEV) return false;
            throw Failure(failure.code,
                          fmt::format("cannot move '{}': {}", source.place.describe(), failure.what()));
        }
        ++(source.is_folder() ? report_.progress.folders : report_.progress.files);
        report_.tell_of("move", source.place, destination);
        return true;
    }

    struct Removal {
        // The source, as a name in the folder above it.
        Place name;
        // Refuses a folder in it that must not be emptied.
        std::function<void(const Place&, const Attributes&)> check;
    };

    // Refuses the source itself, if it is such a folder.
    Removal plan_removal(const Operand& source) {
        if (!source.is_folder()) return {source.place};
        if (source.address) {
            const Found found = operands_.with_servers(
                [&](Servers& servers) { return servers.require(*source.address, Follow::no); });
            return {{found.above, "/" + last_name_of(found.path_on_server())},
                    std::bind_front(&RootGuard::check,
                                    RootGuard(source.address->url, invocation_.options, found))};
        }
        const uint64_t fsid = source.place.child("..").find().value_or(Attributes{}).fsid;
        const auto check = [fsid](const Place& place, const Attributes& attributes) {
            if (attributes.fsid != fsid) refuse_root(place);
        };
        check(source.place, *source.attributes);
        return {source.place, check};
    }

    void copy_and_remove(const Operand& source, const Place& destination,
                         const std::optional<Attributes>& existing) {
        if (source.is_folder() && existing && S_ISDIR(existing->mode) &&
            !destination.tree->list(destination.path).empty())
            throw Failure(ENOTEMPTY, "replace", destination.describe());
        const Removal removal = plan_removal(source);
        const size_t earlier_complaints = complaints();
        std::mutex mutex;
        std::vector<Copied> copied;
        Copier copier(invocation_, report_);
        copier.on_moved = [&](const Place& place, const Attributes& attributes) {
            if (S_ISDIR(attributes.mode)) removal.check(place, attributes);
            const std::lock_guard lock(mutex);
            copied.push_back({place, attributes});
        };
        copier.start({source.place, *source.attributes, destination,
                      [&](const Place& link) { return operands_.behind_link(link, source.address); }});
        copier.wait();
        check_interruption();
        target_.sync_folder();
        if (complaints() != earlier_complaints)
            throw Failure(EIO, "move", source.place.describe(), "its copy is not whole, so it is kept");
        if (!copied.empty()) copied.front().place = removal.name;
        remove(copied);
    }

    // What has appeared or changed since it was copied stays.
    void remove(const std::vector<Copied>& copied) const {
        Workers workers(invocation_.jobs);
        for (const Copied& file : copied) {
            if (!S_ISDIR(file.attributes.mode)) workers.post([&file] { remove_if_unchanged(file); });
        }
        workers.wait();
        for (auto folder = copied.rbegin(); folder != copied.rend(); ++folder) {
            if (S_ISDIR(folder->attributes.mode))
                attempt([&] { folder->place.tree->remove_folder(folder->place.path); });
        }
    }

    static void remove_if_unchanged(const Copied& file) {
        const std::optional<Attributes> now = file.place.find_afresh();
        if (!now) return;
        // The removal of another of its names changes that too.
        const bool has_other_ctime =
            file.attributes.nlink == 1 && exact(now->ctime) != exact(file.attributes.ctime);
        if (now->fileid != file.attributes.fileid || now->size != file.attributes.size ||
            exact(now->mtime) != exact(file.attributes.mtime) || has_other_ctime)
            throw Failure(EAGAIN, "remove", file.place.describe(), "it has changed since it was copied");
        unlink_if_there(file.place);
    }

    const Invocation& invocation_;
    Report& report_;
    Operands operands_;
    Target target_;
    std::set<std::string> names_;
};

} // namespace

void move_files(const Invocation& invocation) {
    check_operands("mv", invocation);
    Invocation as_archive = invocation;
    as_archive.archive = as_archive.recursive = as_archive.preserve = true;
    Report report(invocation, Report::Command::copy);
    report.run([&] {
        Moving moving(as_archive, report);
        for (const std::string& source : std::span(invocation.operands).first(invocation.operands.size() - 1))
            attempt([&] { moving.move(source); });
    });
}

} // namespace nfsrdma::cli
