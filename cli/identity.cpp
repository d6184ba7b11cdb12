#include "cli/identity.hpp"

#include "cli/servers.hpp"
#include "cli/temporary.hpp"

namespace nfsrdma::cli {

// One server can have many names, and each NFS version its own file system ids. But a file has one inode
// number and one time of change, which can only advance between three looks.
bool is_same_file(const Place& one, const Place& other) {
    const auto first = one.find();
    const auto second = other.find();
    if (!first || !second || first->fileid != second->fileid) return false;
    const auto before = one.find_afresh();
    const auto between = other.find_afresh();
    const auto after = one.find_afresh();
    const auto changed = [](const Attributes& file) { return exact(file.ctime); };
    return before && between && after && changed(*before) <= changed(*between) &&
           changed(*between) <= changed(*after);
}

bool may_be_same_file(const Place& one, const Attributes& of_one, const Place& other,
                      const Attributes& of_other) {
    return of_one.fileid == of_other.fileid || one.tree->may_renumber(one.path) ||
           other.tree->may_renumber(other.path);
}

// No cache knows of a name that has just been made up.
bool is_same_name(const Place& source, const Place& target) {
    if (last_name_of(source.path) != last_name_of(target.path)) return false;
    const Temporary marker(target.parent());
    const auto& [tree, path] = marker.place();
    try {
        tree->create(path, S_IRUSR | S_IWUSR, Umask::applied)->sync_and_close();
    } catch (const Failure& failure) {
        if (failure.code == ECANCELED) throw;
        return false;
    }
    return source.parent().child(last_name_of(path)).find().has_value();
}

bool link_leads_to(const std::function<Place()>& follow, const Place& file) {
    try {
        const Place behind = follow();
        return is_same_file(behind, file) || is_same_name(behind, file);
    } catch (const Failure& failure) {
        if (!is_about_path(failure.code)) throw;
        return false;
    }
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

} // namespace nfsrdma::cli
