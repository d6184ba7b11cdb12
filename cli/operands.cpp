#include "cli/operands.hpp"

#include <fmt/core.h>

#include "cli/identity.hpp"

namespace nfsrdma::cli {
namespace {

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

} // namespace

Operand Operands::locate(const std::string& text, Follow follow) {
    if (!is_remote(text)) return locate_local(text, follow);
    const std::lock_guard lock(mutex_);
    const Address address = servers_.parse(text);
    const Found found = servers_.locate(address, follow);
    return {found.place(), found.attributes, address.ends_in_dot ? "" : usable_name(address.path),
            address.demands_folder, address};
}

Operand Operands::locate_existing(const std::string& text, Follow follow) {
    Operand operand = locate(text, follow);
    if (!operand.attributes) throw Failure(ENOENT, "reach", operand.place.describe());
    return operand;
}

// Most links stay inside the mounted folder, and need no further mount.
Place Operands::behind_link(const Place& link, const std::optional<Address>& server) {
    if (!server) return locate_local(link.path, Follow::yes).place;
    if (const auto inside = dynamic_cast<Remote&>(*link.tree).real_path(link.path))
        return {link.tree, *inside};
    const std::lock_guard lock(mutex_);
    return servers_.locate({server->url, server->server, link.tree->absolute(link.path)}, Follow::yes)
        .place();
}

Target::Target(Operands& operands, const Invocation& invocation)
    : named_(operands.locate(invocation.operands.back(), Follow::no)),
      followed_(named_.is_link() ? operands.locate(invocation.operands.back(), Follow::yes) : named_),
      goes_inside_(followed_.is_folder() && !invocation.target_is_name) {
    if (invocation.operands.size() > 2 && !goes_inside_)
        throw Failure(followed_.attributes ? ENOTDIR : ENOENT, "copy several files into",
                      followed_.place.describe());
}

Place Target::name_for(const Operand& source, Follow follow) const {
    if (goes_inside_) return source.name.empty() ? followed_.place : followed_.place.child(source.name);
    if (followed_.demands_folder && !source.is_folder())
        throw Failure(followed_.attributes ? EISDIR : ENOTDIR, "create", followed_.place.describe() + "/");
    if (follow == Follow::no || source.is_link() || source.is_folder()) return named_.place;
    if (named_.is_link() && (!followed_.attributes || S_ISFIFO(followed_.attributes->mode)))
        throw Failure(ENOENT, "write through", named_.place.describe(), "it is a link to no regular file");
    return followed_.place;
}

Place Target::place_for(const Operand& source, Follow follow) const {
    Place place = name_for(source, follow);
    if (source.is_folder() &&
        is_inside(goes_inside_ || named_.is_folder() ? followed_.place : place.parent(), source.place))
        throw Failure(EINVAL, "copy", source.place.describe(), "it would be copied into itself");
    return place;
}

void Target::sync_folder() const {
    const Place folder = goes_inside_ ? followed_.place : followed_.place.parent();
    folder.tree->sync_folder(folder.path);
    if (named_.is_link() && !goes_inside_) named_.place.tree->sync_folder(named_.place.parent().path);
}

void check_operands(const char* command, const Invocation& invocation) {
    const std::vector<std::string>& operands = invocation.operands;
    if (operands.size() < 2) throw UsageError(fmt::format("{} needs a source and a target", command));
    if (invocation.target_is_name && operands.size() > 2)
        throw UsageError(fmt::format("{} -T takes one source", command));
    if (is_remote(operands.back())) return;
    for (const std::string& source : std::span(operands).first(operands.size() - 1)) {
        if (!is_remote(source)) {
            throw UsageError(
                fmt::format("neither '{}' nor '{}' is on a server; write nfs://server/path or server:/path",
                            source, operands.back()));
        }
    }
}

} // namespace nfsrdma::cli
