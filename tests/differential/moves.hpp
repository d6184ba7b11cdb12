// The moves of an episode. Each picks its arguments and makes a call, or a few that belong together.
#pragma once

#include "tests/differential/episode.hpp"

namespace nfsrdma::differential {

// opening.cpp
void open_existing(Episode& episode);
void open_new(Episode& episode);
void open_directory(Episode& episode);
void open_path(Episode& episode);
void open_unnamed(Episode& episode);
void reopen(Episode& episode);
void close_descriptor(Episode& episode);
void change_status_flags(Episode& episode);
// Gives the slot, if the open succeeds.
std::optional<size_t> open_as(Episode& episode, size_t user, const Place& place, int flags, mode_t mode = 0);

// data.cpp
void read_data(Episode& episode);
void write_data(Episode& episode);
void truncate_file(Episode& episode);
void seek(Episode& episode);
void seek_content(Episode& episode);
void copy_data(Episode& episode);
void sync_file(Episode& episode);
void allocate(Episode& episode);
void read_at(Episode& episode, size_t user, size_t slot, size_t size, off_t offset);
// Sends the server all that was written to this file, or to any for 0.
void sync_writers(Episode& episode, ino_t inode);

// attributes.cpp
void examine(Episode& episode);
void check_access(Episode& episode);
void change_mode(Episode& episode);
void change_owner(Episode& episode);
void change_times(Episode& episode);
void change_umask(Episode& episode);
// After EACCES, adds what access(2) says on the server itself.
Outcome with_servers_verdict(Outcome outcome, const Actor& actor, const Node& node, int mode, int flags);
void stat_as(Episode& episode, size_t user, const Place& place, int flags, bool with_atime = false);

// names.cpp
void make_directory(Episode& episode);
void make_special(Episode& episode);
void make_symlink(Episode& episode);
void read_symlink(Episode& episode);
void make_link(Episode& episode);
void examine_and_close_removed(Episode& episode);
void remove_name(Episode& episode);
void rename_name(Episode& episode);

// directories.cpp
void list_directory(Episode& episode);
void change_directory(Episode& episode);
void list_as(Episode& episode, size_t user, const Place& place);

// xattrs.cpp
void use_xattr(Episode& episode);
void use_posix_acl(Episode& episode);
void use_nfs4_acl(Episode& episode);

// locks.cpp
void use_process_lock(Episode& episode);
void use_ofd_lock(Episode& episode);
void use_flock(Episode& episode);
bool set_lock(Episode& episode, const Opened& file, int command, struct flock range);

// mappings.cpp
void map_file(Episode& episode);
void use_mapping(Episode& episode);
// For this file, or any for 0.
void sync_mappings(Episode& episode, ino_t inode);

// other_client.cpp
void change_file_elsewhere(Episode& episode);
void change_locked_file_elsewhere(Episode& episode);
void change_name_elsewhere(Episode& episode);

} // namespace nfsrdma::differential
