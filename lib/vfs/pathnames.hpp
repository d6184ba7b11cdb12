// Operations by pathname, for a program that has no kernel to walk them.
#pragma once

#include "lib/proto/pathname.hpp"
#include "lib/vfs/open_file.hpp"

namespace nfsrdma::vfs {

// The arguments must outlive the task.
class Pathnames {
public:
    Pathnames(Superblock& mounted, rpc::SharedCredential user, std::string path_on_server)
        : superblock(mounted), credential(std::move(user)), path_on_server_(std::move(path_on_server)) {}

    // The same, but paths with no slash in front begin at this directory.
    Pathnames starting_at(const Entry& directory) const;

    Caller caller() const { return {credential.get()}; }

    // Its attributes may be old.
    io::Task<Entry> find_directory(std::string_view path);
    io::Task<InodeRef> find(std::string_view path, Follow follow = Follow::last_link);
    io::Task<Attributes> stat(std::string_view path, Follow follow);
    io::Task<std::string> real_path(std::string_view path);
    // `flags` are open(2)'s.
    io::Task<std::unique_ptr<OpenFile>> open(std::string path, int flags, NewMode mode = {});
    // A range, or with no offset a whole file, in one READ. Nothing means that the file must be opened after
    // all, which also gives any error its usual form.
    io::Task<std::optional<size_t>> read_unopened(std::string_view path, std::optional<uint64_t> offset,
                                                  io::Payload destination);

    io::Task<void> make_node(std::string_view path, const NewNode& node);
    // These two fail if some of the file's data was lost, and no sync has said so. `new_path` is one of
    // `target`'s.
    io::Task<void> link(std::string_view existing_path, Pathnames& target, std::string_view new_path);
    io::Task<void> rename(std::string_view old_path, Pathnames& target, std::string_view new_path);
    io::Task<void> remove(std::string_view path, bool is_directory);

    Superblock& superblock;
    const rpc::SharedCredential credential;

private:
    struct Place {
        InodeRef directory;
        std::string name;
    };

    Root root() const;
    io::Task<Place> place_of(std::string_view path, int if_no_name);
    io::Task<Place> place_to_change(std::string_view path, int if_no_name);
    io::Task<Place> place_for_new_file(std::string_view path);
    io::Task<Entry> entry_at(const Place& place);
    io::Task<void> check_is_directory(const Place& place);
    io::Task<std::unique_ptr<OpenFile>> find_and_open(const std::string& path, int flags);
    io::Task<std::unique_ptr<OpenFile>> open_existing(const std::string& path, int flags);

    std::string path_on_server_;
    std::optional<Entry> start_;
};

} // namespace nfsrdma::vfs
