client = declare_dependency(
  link_with: static_library(
    'client',
    'config/address_list.cpp', 'config/option_rules.cpp', 'config/options.cpp', 'config/security_rules.cpp',
    'config/settings.cpp', 'config/source.cpp', 'config/text.cpp',
    'proto/attributes.cpp', 'proto/backend.cpp', 'proto/lock.cpp', 'proto/operation_trace.cpp', 'proto/pathname.cpp',
    'proto/posix_acl.cpp', 'proto/status.cpp',
    'nfs3/acls.cpp', 'nfs3/backend.cpp', 'nfs3/convert.cpp', 'nfs3/lock_journal.cpp', 'nfs3/locks.cpp',
    'nfs3/nlm_link.cpp', 'nfs3/operations.cpp', 'nfs3/orphaned_locks.cpp', 'nfs3/read_write.cpp',
    'nfs3/takeover.cpp',
    'nfs4/attributes.cpp', 'nfs4/backend.cpp', 'nfs4/callbacks.cpp', 'nfs4/compound.cpp', 'nfs4/data.cpp',
    'nfs4/delegations.cpp', 'nfs4/idmap.cpp', 'nfs4/locations.cpp', 'nfs4/locks.cpp', 'nfs4/metadata.cpp',
    'nfs4/closes.cpp', 'nfs4/names.cpp', 'nfs4/nfs40_client_id.cpp', 'nfs4/nfs40_state.cpp', 'nfs4/seqid.cpp',
    'nfs4/opens.cpp', 'nfs4/read_write.cpp', 'nfs4/recovery.cpp', 'nfs4/session.cpp', 'nfs4/session_setup.cpp',
    'nfs4/slots.cpp', 'nfs4/state_manager.cpp', 'nfs4/stateids.cpp', 'nfs4/trunking.cpp', 'nfs4/wire.cpp',
    'nfs4/data_server_session.cpp', 'nfs4/security.cpp', 'nfs4/takeover.cpp', 'nfs4/xattrs.cpp',
    'pnfs/commit.cpp', 'pnfs/data_servers.cpp', 'pnfs/devices.cpp', 'pnfs/failures.cpp', 'pnfs/layout_get.cpp',
    'pnfs/layout_return.cpp', 'pnfs/link.cpp', 'pnfs/read_write.cpp', 'pnfs/segment.cpp', 'pnfs/statistics.cpp',
    'io/channel.cpp', 'io/io_engine.cpp', 'io/paths.cpp', 'io/shared_loop.cpp', 'io/worker.cpp',
    'vfs/access.cpp', 'vfs/attributes.cpp', 'vfs/dentry.cpp', 'vfs/directory.cpp', 'vfs/guarding.cpp', 'vfs/inode.cpp',
    'vfs/listing_cache.cpp', 'vfs/locking.cpp', 'vfs/open_file_locks.cpp',
    'vfs/name_locks.cpp', 'vfs/names.cpp', 'vfs/open_file.cpp', 'vfs/opening.cpp', 'vfs/pathnames.cpp',
    'vfs/server_side.cpp', 'vfs/silly_rename.cpp', 'vfs/stat_ahead.cpp', 'vfs/superblock.cpp',
    'vfs/takeover.cpp', 'vfs/write_back.cpp', 'vfs/write_back_set.cpp', 'vfs/xattrs.cpp',
    'client/data_server_dialer.cpp', 'client/exports.cpp', 'client/itinerary.cpp', 'client/mount.cpp',
    'client/namespace.cpp', 'client/server.cpp', 'client/thread_count.cpp',
    dependencies: [xprtrdma, dependency('libnfsidmap', include_type: 'system')], kwargs: layer,
  ),
  dependencies: xprtrdma,
)

public_headers = include_directories('include')
api = static_library(
  'api',
  'api/attributes.cpp', 'api/clients.cpp', 'api/deadlines.cpp', 'api/directories.cpp', 'api/disconnect_watch.cpp',
  'api/exit.cpp', 'api/exports.cpp', 'api/files.cpp', 'api/handles.cpp', 'api/inspection.cpp', 'api/memory.cpp',
  'api/names.cpp', 'api/operation.cpp', 'api/ranges.cpp', 'api/reads.cpp', 'api/reads_by_path.cpp',
  'api/registered_memory.cpp', 'api/shared_folders.cpp', 'api/xattrs.cpp',
  include_directories: public_headers, dependencies: client, kwargs: layer,
)
whole_library = declare_dependency(link_whole: api, include_directories: public_headers, dependencies: client)
if get_option('wheel')
  subdir_done()
endif

symbol_map = files('api/libnfsrdma.map')
library = shared_library(
  'nfsrdma',
  dependencies: whole_library,
  # The thread that watches devices outlives every client, so dlclose must leave its code in place.
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'api/libnfsrdma.map', '-Wl,-z,nodelete'],
  link_depends: symbol_map,
  override_options: library_options,
  version: meson.project_version(),
  install: true,
)
libnfsrdma = declare_dependency(link_with: library, include_directories: public_headers)
meson.override_dependency('nfsrdma', libnfsrdma)

install_headers(
  'include/nfsrdma/detail.hpp', 'include/nfsrdma/nfsrdma.h', 'include/nfsrdma/nfsrdma.hpp', 'include/nfsrdma/values.hpp',
  subdir: 'nfsrdma',
)
import('pkgconfig').generate(
  name: 'nfsrdma',
  description: 'An NFS client over RDMA, in userspace',
  libraries: ['-L${libdir}', '-lnfsrdma'],
)
