#include "cli/identity.hpp"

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
    const auto changed = [](const Attributes& file) {
        return std::pair(file.ctime.seconds, file.ctime.nanoseconds);
    };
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
        tree->create(path, S_IRUSR | S_IWUSR)->sync_and_close();
    } catch (const Failure& failure) {
        if (failure.code == ECANCELED) throw;
        return false;
    }
    return source.parent().child(last_name_of(path)).find().has_value();
}

} // namespace nfsrdma::cli
