#include "lib/proto/pathname.hpp"

#include <fmt/format.h>

#include <climits>

#include "lib/config/text.hpp"
#include "lib/proto/backend.hpp"

namespace nfsrdma {
namespace {

using Names = std::vector<std::string>;

// A trailing slash becomes ".", which demands a directory before it.
Result<Names> names_in(std::string_view path) {
    if (path.empty()) return Error(Layer::usage, ENOENT);
    if (path.size() >= PATH_MAX) return Error(Layer::usage, ENAMETOOLONG);
    Names names;
    for (const std::string_view name : text::split(path, "/")) {
        TRY(check_name(name));
        names.emplace_back(name);
    }
    if (path.ends_with('/')) names.emplace_back(".");
    return names;
}

bool is_dots(const std::string& name) {
    return name == "." || name == "..";
}

// names_[0, done_) are real directories that lead from `start_` to `at_`. To step back, it walks them again:
// that is rare, and lets a backend look up a whole run of names in one call.
class Walk {
public:
    // `names` are those in `path`.
    Walk(Root root, Caller caller, std::string_view path, Names names)
        : root_(root),
          caller_(caller),
          names_(std::move(names)),
          start_(root.start != nullptr && !path.starts_with('/') ? *root.start : *root.entry),
          at_(start_) {}

    void forbid_dots_at_root() { may_stay_at_root_ = false; }
    std::string path() const {
        if (starts_at_root()) return fmt::format("/{}", fmt::join(names_, "/"));
        Names steps(climbs_, "..");
        steps.insert(steps.end(), names_.begin(), names_.end());
        return fmt::format("./{}", fmt::join(steps, "/"));
    }

    io::Task<Entry> run(Follow follow) {
        for (;;) {
            const bool is_last = done_ == names_.size();
            if (at_.attributes.type == FileType::symlink && done_ > 0 &&
                (!is_last || follow == Follow::last_link)) {
                CO_TRY(co_await replace_link());
            } else if (is_last) {
                co_return at_;
            } else if (at_.attributes.type != FileType::directory) {
                co_return Error(Layer::usage, ENOTDIR);
            } else if (names_[done_] == ".") {
                names_.erase(position(done_));
            } else if (names_[done_] == ".." && done_ == 0 && !starts_at_root()) {
                CO_TRY(co_await climb());
            } else if (names_[done_] == "..") {
                if (done_ == 0 && !may_stay_at_root_) co_return way_out();
                names_.erase(position(done_ > 0 ? done_ - 1 : 0), position(done_ + 1));
                start_again();
            } else {
                const std::span<const std::string> plain(
                    position(done_), std::find_if(position(done_), names_.end(), is_dots));
                const Result<Walked> walked = co_await root_.backend->walk(caller_, at_.handle, plain);
                if (root_.trail != nullptr) *root_.trail = trail_of(walked);
                if (!walked) co_return walked.error();
                at_ = walked->entry;
                done_ += walked->names;
            }
        }
    }

    // Puts the target of the link that the walk has reached in its place.
    io::Task<void> replace_link() {
        if (++links_ > max_symlinks) co_return Error(Layer::usage, ELOOP);
        CO_ASSIGN(const std::string target, co_await root_.backend->read_link(caller_, at_.handle));
        latest_link_ = fmt::format("'{}' -> '{}'", names_[done_ - 1], target);
        forbid_dots_at_root();
        CO_ASSIGN(Names inserted, names_in(target));
        const bool is_absolute = target.starts_with('/');
        if (is_absolute) {
            CO_TRY(remove_way_to_root(inserted));
            start_ = *root_.entry;
        }
        const auto gap = names_.erase(position(is_absolute ? 0 : done_ - 1), position(done_));
        names_.insert(gap, inserted.begin(), inserted.end());
        start_again();
        co_return {};
    }

    // Empty, unless the path ends in the name of an entry.
    std::string take_last_name() {
        if (names_.empty() || is_dots(names_.back())) return "";
        return std::exchange(names_.back(), std::string("."));
    }

private:
    Names::iterator position(size_t index) { return names_.begin() + static_cast<ptrdiff_t>(index); }

    Trail trail_of(const Result<Walked>& walked) {
        if (!walked) return {Place{at_.handle, names_[done_]}, {position(done_ + 1), names_.end()}};
        if (!walked->directory) return {};
        return {Place{*walked->directory, names_[done_ + walked->names - 1]}};
    }

    bool starts_at_root() const { return start_.handle == root_.entry->handle; }

    void start_again() {
        at_ = start_;
        done_ = 0;
    }

    // The start may have been moved since it was found, so only the server knows what is above it.
    io::Task<void> climb() {
        CO_ASSIGN(const Entry parent, co_await root_.backend->lookup_parent(caller_, start_.handle));
        if (parent.handle == start_.handle) co_return way_out();
        start_ = parent;
        ++climbs_;
        names_.erase(names_.begin());
        start_again();
        co_return {};
    }

    // An absolute target is a path of the server's.
    Result<void> remove_way_to_root(Names& target) const {
        auto next = target.begin();
        for (const std::string_view name : text::split(root_.path_on_server, "/")) {
            next = std::find_if(next, target.end(), [](const std::string& each) { return each != "."; });
            if (next == target.end() || *next != name) return way_out();
            ++next;
        }
        target.erase(target.begin(), next);
        return {};
    }

    Error way_out() const {
        const std::string how = links_ > 0 ? "by way of the symbolic link " + latest_link_ : "through ..";
        return {Layer::usage, EXDEV,
                fmt::format("the path leaves the mounted folder {} {}", root_.path_on_server, how)};
    }

    Root root_;
    Caller caller_;
    Names names_;
    Entry start_;
    size_t climbs_ = 0; // from where the path began, to `start_`
    Entry at_;
    size_t done_ = 0;
    int links_ = 0;
    std::string latest_link_;
    bool may_stay_at_root_ = true;
};

} // namespace

Error missing_from_export(const std::string& name) {
    return Error(Layer::nfs, ENOENT)
        .with_remedy(fmt::format("the export is there, but has no '{}' on that path", name));
}

// The server's own has a status.
bool is_missing_from_export(const Error& error) {
    return error.layer() == Layer::nfs && error.code() == ENOENT && error.status() == 0;
}

std::optional<Names> plain_names_in(std::string_view path) {
    Result<Names> names = names_in(path);
    if (!names || std::ranges::any_of(*names, is_dots)) return std::nullopt;
    return std::move(*names);
}

io::Task<Entry> resolve(Root root, Caller caller, std::string_view path, Follow follow) {
    CO_ASSIGN(Names names, names_in(path));
    Walk walk(root, caller, path, std::move(names));
    co_return co_await walk.run(follow);
}

io::Task<Entry> resolve_source(Root root, Caller caller, std::string_view path) {
    CO_ASSIGN(Names names, names_in(path));
    Walk walk(root, caller, path, std::move(names));
    if (root.path_on_server != "/") walk.forbid_dots_at_root();
    co_return co_await walk.run(Follow::last_link);
}

io::Task<std::string> real_path(Root root, Caller caller, std::string_view path) {
    CO_ASSIGN(Names names, names_in(path));
    Walk walk(root, caller, path, std::move(names));
    CO_TRY(co_await walk.run(Follow::last_link));
    co_return walk.path();
}

io::Task<Parent> resolve_parent(Root root, Caller caller, std::string_view path, int if_no_name) {
    if (path.empty()) co_return Error(Layer::usage, ENOENT);
    path = path.substr(0, path.find_last_not_of('/') + 1);
    const size_t name_start = path.rfind('/') + 1;
    Parent parent{{}, std::string(path.substr(name_start))};
    if (parent.name.empty() || is_dots(parent.name)) co_return Error(Layer::usage, if_no_name);
    CO_TRY(check_name(parent.name));
    const std::string_view directory_path = name_start > 0 ? path.substr(0, name_start) : ".";
    CO_ASSIGN(parent.directory, co_await resolve(root, caller, directory_path, Follow::last_link));
    co_return parent;
}

io::Task<std::string> destination_of_link(Root root, Caller caller, std::string_view path) {
    CO_ASSIGN(Names names, names_in(path));
    Walk walk(root, caller, path, std::move(names));
    CO_ASSIGN(const Entry link, co_await walk.run(Follow::not_last_link));
    // Someone has just put another file in its place.
    if (link.attributes.type != FileType::symlink) co_return std::string(path);
    CO_TRY(co_await walk.replace_link());
    const std::string name = walk.take_last_name();
    CO_TRY(co_await walk.run(Follow::last_link));
    co_return walk.path() + "/" + name;
}

} // namespace nfsrdma
