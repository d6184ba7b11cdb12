// cp's operands: what each source is, and which name it gets.
#include <map>

#include "cli/copier.hpp"
#include "cli/identity.hpp"
#include "cli/json.hpp"
#include "cli/servers.hpp"

namespace nfsrdma::cli {
namespace {

struct Operand {
    Place place;
    std::optional<Attributes> attributes;
    // Empty if it stands for what a folder holds, as "folder/." does.
    std::string name;
    bool demands_folder = false;
    std::optional<Address> address;

    bool is_folder() const { return attributes && S_ISDIR(attributes->mode); }
    bool is_link() const { return attributes && S_ISLNK(attributes->mode); }
};

std::string usable_name(const std::string& path) {
    const std::string name = last_name_of(path);
    return name == "." || name == ".." ? "" : name;
}

Operand locate_local(const std::string& text, Follow follow) {
    if (text.empty()) throw Failure(ENOENT, "reach", text);
    const size_t last = text.find_last_not_of('/');
    const std::string path = last == std::string::npos ? "/" : text.substr(0, last + 1);
    Operand operand{{local_tree(), path}, local_tree()->find(path), usable_name(path), text.ends_with('/')};
    if (operand.is_link() && (follow == Follow::yes || operand.demands_folder)) {
        struct stat behind{};
        if (stat(path.c_str(), &behind) != 0) {
            if (errno != ENOENT) throw Failure(errno, "reach", path);
            operand.attributes.reset();
        } else if (behind.st_nlink == 0 || S_ISFIFO(behind.st_mode) || S_ISSOCK(behind.st_mode)) {
            operand.attributes = {.mode = S_IFIFO | 0666}; // such as /dev/stdin, which has no name behind it
        } else {
            operand.place.path = local_tree()->absolute(path);
            operand.attributes = operand.place.find();
        }
    }
    if (operand.demands_folder && operand.attributes && !operand.is_folder())
        throw Failure(ENOTDIR, "reach", text);
    return operand;
}

// If `inner` is in `outer`, then some tail of its path leads there from `outer`.
bool is_inside(const Place& inner, const Place& outer) {
    if (is_same_file(inner, outer)) return true;
    const std::string path = inner.tree->absolute(inner.path);
    for (size_t slash = 0; slash < path.size() - 1; slash = path.find('/', slash + 1)) {
        try {
            if (is_same_file(inner, outer.child(path.substr(slash + 1)))) return true;
        } catch (const Failure& failure) {
            if (!is_about_path(failure.code)) throw;
        }
    }
    return false;
}

class Copying {
public:
    Copying(const Invocation& invocation, Progress& progress)
        : invocation_(invocation), servers_(invocation.options), copier_(invocation, progress) {}

    void run() {
        const std::span sources(invocation_.operands.begin(), invocation_.operands.end() - 1);
        named_target_ = locate(invocation_.operands.back(), Follow::no);
        target_ = named_target_.is_link() ? locate(invocation_.operands.back(), Follow::yes) : named_target_;
        goes_inside_ = target_.is_folder() && !invocation_.target_is_name;
        if (sources.size() > 1 && !goes_inside_)
            throw Failure(target_.attributes ? ENOTDIR : ENOENT, "copy several files into",
                          target_.place.describe());
        bool has_started = false;
        for (const std::string& source : sources) has_started |= attempt([&] { start(source); });
        copier_.wait();
        const Place folder = goes_inside_ ? target_.place : target_.place.parent();
        if (has_started) folder.tree->sync_folder(folder.path);
    }

private:
    Operand locate(const std::string& text, Follow follow) {
        if (!is_remote(text)) return locate_local(text, follow);
        const std::lock_guard lock(servers_mutex_);
        const Address address = servers_.parse(text);
        const Found found = servers_.locate(address, follow);
        return {found.place(), found.attributes, address.ends_in_dot ? "" : usable_name(address.path),
                address.demands_folder, address};
    }

    Place behind_link(const Place& link, const std::optional<Address>& server) {
        if (!server) return locate_local(link.path, Follow::yes).place;
        const std::lock_guard lock(servers_mutex_);
        return servers_.locate({server->url, server->server, link.tree->absolute(link.path)}, Follow::yes)
            .place();
    }

    Place destination_of(const Operand& source) const {
        if (goes_inside_) return source.name.empty() ? target_.place : target_.place.child(source.name);
        if (target_.demands_folder && !source.is_folder())
            throw Failure(target_.attributes ? EISDIR : ENOTDIR, "create", target_.place.describe() + "/");
        if (source.is_link() || source.is_folder()) return named_target_.place;
        if (named_target_.is_link() && (!target_.attributes || S_ISFIFO(target_.attributes->mode))) {
            throw Failure(ENOENT, "write through", named_target_.place.describe(),
                          "it is a link to no regular file");
        }
        return target_.place;
    }

    void start(const std::string& text) {
        const Operand source = locate(text, invocation_.recursive ? Follow::no : Follow::yes);
        if (!source.attributes) throw Failure(ENOENT, "reach", source.place.describe());
        if (source.is_folder() && !invocation_.recursive)
            throw Failure(EISDIR, "copy", source.place.describe(), "it is a folder; use -r");
        const Place destination = destination_of(source);
        if (source.is_folder() &&
            is_inside(goes_inside_ || named_target_.is_folder() ? target_.place : destination.parent(),
                      source.place))
            throw Failure(EINVAL, "copy", source.place.describe(), "it would be copied into itself");

        const auto [earlier, is_first] = is_folder_by_name_.try_emplace(source.name, source.is_folder());
        if (!is_first && !(earlier->second && source.is_folder()))
            throw Failure(EEXIST, "copy", source.place.describe(), "an earlier source has the same name");
        // Folders that merge do so in order. Waiting also keeps the number of mounts small.
        if (!is_first || is_folder_by_name_.contains("") || source.place.tree != latest_tree_) copier_.wait();
        latest_tree_ = source.place.tree;
        const auto follow = [this, server = source.address](const Place& link) {
            return behind_link(link, server);
        };
        copier_.start({source.place, *source.attributes, destination, follow});
    }

    const Invocation& invocation_;
    std::mutex servers_mutex_;
    Servers servers_;
    // Before and after following a link.
    Operand named_target_;
    Operand target_;
    bool goes_inside_ = false;
    std::map<std::string, bool> is_folder_by_name_;
    std::shared_ptr<Tree> latest_tree_;
    Copier copier_;
};

void check_usage(const Invocation& invocation) {
    const std::vector<std::string>& operands = invocation.operands;
    if (operands.size() < 2) throw UsageError("cp needs a source and a target");
    if (invocation.target_is_name && operands.size() > 2) throw UsageError("cp -T takes one source");
    if (is_remote(operands.back())) return;
    for (const std::string& source : std::span(operands).first(operands.size() - 1)) {
        if (!is_remote(source)) {
            throw UsageError(
                fmt::format("neither '{}' nor '{}' is on a server; write nfs://server/path or "
                            "server:/path",
                            source, operands.back()));
        }
    }
}

} // namespace

void copy_files(const Invocation& invocation) {
    check_usage(invocation);
    Progress progress(!invocation.quiet);
    attempt([&] { Copying(invocation, progress).run(); });
    progress.stop();
    check_interruption();
    if (!invocation.json) return;
    print_json({{"files", progress.files.load()},
                {"directories", progress.folders.load()},
                {"bytes", progress.bytes.load()},
                {"errors", uint64_t{complaints()}},
                {"seconds", progress.seconds()}});
}

} // namespace nfsrdma::cli
