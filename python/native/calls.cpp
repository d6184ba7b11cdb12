// The operations on names, attributes and locks.
#include <linux/limits.h>

#include <array>

#include "python/native/bindings.hpp"

namespace nfsrdma::python {
namespace {

using Self = const SharedConnection&;
using Name = const py::object&;
// Seconds and nanoseconds.
using Time = std::pair<int64_t, uint32_t>;

// For a twin that takes the client and a path, and then these numbers.
template <auto twin, class... Numbers>
OwnedOperation on_path(Self self, Name path, Numbers... numbers) {
    return operation(self, path,
                     [name = encoded(path), numbers...](nfsrdma_client* client, Operation* started) {
                         return twin(client, name.c_str(), numbers..., Operation::callback, started);
                     });
}

template <auto twin>
OwnedOperation on_two_names(Self self, Name first, Name second) {
    return operation(
        self, first,
        [one = encoded(first), other = encoded(second)](nfsrdma_client* client, Operation* started) {
            return twin(client, one.c_str(), other.c_str(), Operation::callback, started);
        });
}

template <auto twin, class... Numbers>
OwnedOperation on_file(const SharedFile& file, Numbers... numbers) {
    return operation(file->connection, file->path, [=](nfsrdma_client* /*client*/, Operation* started) {
        return twin(file->handle, numbers..., Operation::callback, started);
    });
}

template <auto twin, class Filled, auto convert>
OwnedOperation ask_about_path(Self self, Name path) {
    const auto filled = std::make_shared<Filled>();
    const auto submit = [filled, name = encoded(path)](nfsrdma_client* client, Operation* started) {
        return twin(client, name.c_str(), filled.get(), Operation::callback, started);
    };
    return operation(self, path, submit, [filled](const Outcome& /*outcome*/) { return convert(*filled); });
}

// The longest that Linux allows of an attribute, of their list and of a path all fit.
class Room {
public:
    char* data() { return bytes_.data(); }
    size_t size() const { return bytes_.size(); }

    static Operation::Lift lift(const std::shared_ptr<Room>& room) {
        return [room](const Outcome& outcome) {
            if (static_cast<size_t>(outcome.value) >= room->size()) check({-ENAMETOOLONG});
            return py::bytes(room->data(), static_cast<size_t>(outcome.value));
        };
    }

private:
    std::array<char, XATTR_SIZE_MAX + 1> bytes_{};
};

template <auto twin>
OwnedOperation ask_for_bytes(Self self, Name path) {
    const auto room = std::make_shared<Room>();
    const auto submit = [room, name = encoded(path)](nfsrdma_client* client, Operation* started) {
        return twin(client, name.c_str(), room->data(), room->size(), Operation::callback, started);
    };
    return operation(self, path, submit, Room::lift(room));
}

template <auto twin>
OwnedOperation set_times(Self self, Name path, Time accessed, Time modified) {
    const std::array<nfsrdma_time, 2> times{
        {{accessed.first, accessed.second, 0}, {modified.first, modified.second, 0}}};
    return operation(self, path, [times, name = encoded(path)](nfsrdma_client* client, Operation* started) {
        return twin(client, name.c_str(), times.data(), Operation::callback, started);
    });
}

OwnedOperation get_xattr(Self self, Name path, Name attribute) {
    const auto room = std::make_shared<Room>();
    const std::string name = encoded(path);
    const std::string key = encoded(attribute);
    return operation(self, path,
                     TWIN(getxattr, client, name.c_str(), key.c_str(), room->data(), room->size()),
                     Room::lift(room));
}

OwnedOperation set_xattr(Self self, Name path, Name attribute, const py::object& value, int flags) {
    const auto memory = std::make_shared<Memory>(value, Memory::Use::source);
    const std::string name = encoded(path);
    const std::string key = encoded(attribute);
    return operation(
        self, path, TWIN(setxattr, client, name.c_str(), key.c_str(), memory->data(), memory->size(), flags));
}

// Neither the resolver nor the MOUNT service heeds an abort.
OwnedOperation mount(Self self) {
    OwnedOperation mounting = operation(self, py::none(), TWIN(mount, client, nullptr));
    mounting->may_be_left = true;
    return mounting;
}

OwnedOperation list_exports(Self self) {
    const std::shared_ptr<nfsrdma_export*> first(new nfsrdma_export* {}, [](nfsrdma_export** list) {
        nfsrdma_free_exports(*list);
        delete list;
    });
    OwnedOperation listing = operation(
        self, py::none(), TWIN(list_exports, client, first.get()), [first](const Outcome& /*outcome*/) {
            py::list paths;
            for (const nfsrdma_export* each = *first; each != nullptr; each = each->next)
                paths.append(decoded(each->path));
            return paths;
        });
    listing->may_be_left = true;
    return listing;
}

// Each callback asks for the next entry, so that Python hears only of the whole.
struct Listing {
    std::optional<int64_t> proceed(int64_t result, Operation* self) {
        if (result > 0)
            found.emplace_back(
                entry->name, entry->attributes != nullptr ? std::optional(*entry->attributes) : std::nullopt);
        const bool is_opening = std::exchange(is_new, false);
        if (result > 0 || (result == 0 && is_opening)) {
            result = self->is_cancelled ? -ECANCELED
                                        : nfsrdma_readdir_async(directory, &entry, Operation::callback, self);
            if (result == 0) return std::nullopt;
        }
        if (directory != nullptr) nfsrdma_closedir(directory);
        return result;
    }

    nfsrdma_dir* directory = nullptr;
    const nfsrdma_dirent* entry = nullptr;
    bool is_new = true;
    std::vector<std::pair<std::string, std::optional<nfsrdma_attributes>>> found;
};

OwnedOperation list_folder(Self self, Name path, bool with_attributes) {
    const auto listing = std::make_shared<Listing>();
    const std::string name = encoded(path);
    OwnedOperation made =
        operation(self, path, TWIN(opendir, client, name.c_str(), &listing->directory),
                  [=](const Outcome& /*outcome*/) {
                      py::list entries;
                      for (const auto& [entry, attributes] : listing->found)
                          entries.append(py::make_tuple(decoded(entry), attributes && with_attributes
                                                                            ? stat_result_of(*attributes)
                                                                            : py::none()));
                      return entries;
                  });
    made->proceed = std::bind_front(&Listing::proceed, listing.get());
    return made;
}

OwnedOperation open_file(Self self, Name path, int flags, uint32_t mode, uint32_t umask) {
    const auto file = std::make_shared<File>(self, path);
    const std::string name = encoded(path);
    return operation(self, path,
                     TWIN(open, client, name.c_str(), flags, NFSRDMA_UMASKED(mode, umask), &file->handle),
                     [file](const Outcome& /*outcome*/) { return py::cast(file); });
}

OwnedOperation make_folder(Self self, Name path, uint32_t mode, uint32_t umask) {
    return on_path<nfsrdma_mkdir_async>(self, path, NFSRDMA_UMASKED(mode, umask));
}

OwnedOperation stat_file(const SharedFile& file) {
    const auto filled = std::make_shared<nfsrdma_attributes>();
    return operation(file->connection, file->path, TWIN(fstat, file->handle, filled.get()),
                     [filled](const Outcome& /*outcome*/) { return stat_result_of(*filled); });
}

OwnedOperation close_file(const SharedFile& file) {
    return operation(file->connection, file->path, TWIN(close, std::exchange(file->handle, nullptr)));
}

} // namespace

void define_calls(ConnectionClass& connections, FileClass& files) {
    connections.def("mount", mount)
        .def("list_exports", list_exports)
        .def("open", open_file)
        .def("list_folder", list_folder)
        .def("stat", ask_about_path<nfsrdma_stat_async, nfsrdma_attributes, stat_result_of>)
        .def("lstat", ask_about_path<nfsrdma_lstat_async, nfsrdma_attributes, stat_result_of>)
        .def("statfs", ask_about_path<nfsrdma_statfs_async, nfsrdma_space, statvfs_result_of>)
        .def("access", on_path<nfsrdma_access_async, int>)
        .def("chmod", on_path<nfsrdma_chmod_async, uint32_t>)
        .def("chown", on_path<nfsrdma_chown_async, uint32_t, uint32_t>)
        .def("lchown", on_path<nfsrdma_lchown_async, uint32_t, uint32_t>)
        .def("utimens", set_times<nfsrdma_utimens_async>)
        .def("lutimens", set_times<nfsrdma_lutimens_async>)
        .def("truncate", on_path<nfsrdma_truncate_async, uint64_t>)
        .def("mkdir", make_folder)
        .def("rmdir", on_path<nfsrdma_rmdir_async>)
        .def("unlink", on_path<nfsrdma_unlink_async>)
        .def("rename", on_two_names<nfsrdma_rename_async>)
        .def("link", on_two_names<nfsrdma_link_async>)
        .def("symlink", on_two_names<nfsrdma_symlink_async>)
        .def("readlink", ask_for_bytes<nfsrdma_readlink_async>)
        .def("realpath", ask_for_bytes<nfsrdma_realpath_async>)
        .def("getxattr", get_xattr)
        .def("setxattr", set_xattr)
        .def("removexattr", on_two_names<nfsrdma_removexattr_async>)
        .def("listxattr", ask_for_bytes<nfsrdma_listxattr_async>);
    files.def("close", close_file)
        .def("fstat", stat_file)
        .def("fsync", on_file<nfsrdma_fsync_async>)
        .def("ftruncate", on_file<nfsrdma_ftruncate_async, uint64_t>)
        .def("lock", on_file<nfsrdma_lock_async, int, uint64_t, uint64_t, int>);
}

} // namespace nfsrdma::python
