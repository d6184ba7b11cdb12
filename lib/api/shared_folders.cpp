#include "lib/api/shared_folders.hpp"

#include <algorithm>
#include <climits>

#include "lib/config/text.hpp"

namespace nfsrdma::api {
namespace {

// With fewer, a lookup by itself costs NFSv4 more round trips than it saves.
constexpr size_t least_sharing = 4;

// What comes before the last name, with its slashes. It is empty if there is no other name.
std::string_view folder_of(std::string_view path) {
    const std::string_view folder =
        path.substr(0, path.substr(0, path.find_last_not_of('/') + 1).rfind('/') + 1);
    return folder.find_first_not_of('/') != std::string_view::npos ? folder : std::string_view();
}

// Only a walk of the whole path can tell whether its dots lead out of the mounted folder.
std::string_view nearest_folder(std::string_view path) {
    const bool may_split = path.size() < PATH_MAX && std::ranges::count(text::split(path, "/"), "..") == 0;
    return may_split ? folder_of(path) : std::string_view();
}

} // namespace

void SharedFolders::count(std::string_view path) {
    for (path = nearest_folder(path); !path.empty(); path = folder_of(path)) ++folders_[path].paths;
}

// A run of directories with the same paths below each is looked up in one go.
io::Task<SharedFolders::Rest> SharedFolders::walk(std::string_view path, size_t shared_by) {
    for (std::string_view name = nearest_folder(path); !name.empty(); name = folder_of(name)) {
        Folder& folder = folders_.at(name);
        if (folder.paths < least_sharing || folder.paths == shared_by) continue;
        if (!std::exchange(folder.is_asked_for, true)) {
            folder.inside.emplace(co_await find(name, folder.paths));
            found_.notify_all();
        }
        while (!folder.inside) co_await found_.wait();
        if (!*folder.inside) co_return folder.inside->error();
        co_return Rest{&folder.inside->value(), path.substr(name.size())};
    }
    co_return Rest{&start_, path};
}

io::Task<vfs::Pathnames> SharedFolders::find(std::string_view folder, size_t shared_by) {
    CO_ASSIGN(const Rest rest, co_await walk(folder, shared_by));
    CO_ASSIGN(const Entry directory, co_await rest.start->find_directory(rest.path));
    co_return start_.starting_at(directory);
}

} // namespace nfsrdma::api
