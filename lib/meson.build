client = declare_dependency(
  link_with: static_library(
    'client',
    'core/address_list.cpp', 'core/attributes.cpp', 'core/backend.cpp', 'core/directory.cpp', 'core/file.cpp',
    'core/file_system.cpp', 'core/lock.cpp', 'core/locking.cpp', 'core/mount_table.cpp', 'core/name_locks.cpp',
    'core/operation_trace.cpp',
    'core/option_rules.cpp', 'core/options.cpp', 'core/path.cpp', 'core/server_side.cpp', 'core/silly_rename.cpp',
    'core/source.cpp', 'core/status.cpp', 'core/text.cpp', 'core/transfer.cpp', 'core/write_back.cpp',
    'nfs3/backend.cpp', 'nfs3/carrier.cpp', 'nfs3/convert.cpp', 'nfs3/lock_journal.cpp', 'nfs3/locks.cpp',
    'nfs3/nlm_link.cpp', 'nfs3/operations.cpp', 'nfs3/orphaned_locks.cpp',
    'nfs4/attributes.cpp', 'nfs4/backend.cpp', 'nfs4/callbacks.cpp', 'nfs4/carrier.cpp', 'nfs4/compound.cpp',
    'nfs4/data.cpp', 'nfs4/delegations.cpp', 'nfs4/lease.cpp', 'nfs4/locks.cpp', 'nfs4/metadata.cpp',
    'nfs4/names.cpp', 'nfs4/opens.cpp', 'nfs4/owners.cpp', 'nfs4/recovery.cpp', 'nfs4/session.cpp',
    'nfs4/session_setup.cpp', 'nfs4/slots.cpp', 'nfs4/stateids.cpp', 'nfs4/trunking.cpp', 'nfs4/wire.cpp',
    'nfs4/xattrs.cpp',
    'client/engine.cpp', 'client/exports.cpp', 'client/lane.cpp', 'client/mount.cpp', 'client/outpost.cpp',
    'client/paths.cpp', 'client/spreader.cpp',
    dependencies: xprtrdma, kwargs: layer,
  ),
  dependencies: xprtrdma,
)

public_headers = include_directories('include')
symbol_map = files('api/libnfsrdma.map')
library = shared_library(
  'nfsrdma',
  'api/attributes.cpp', 'api/clients.cpp', 'api/deadlines.cpp', 'api/direct_reads.cpp', 'api/disconnect_watch.cpp',
  'api/exit.cpp', 'api/exports.cpp',
  'api/files.cpp', 'api/handles.cpp', 'api/inspection.cpp', 'api/memory.cpp', 'api/names.cpp', 'api/operation.cpp',
  'api/ranges.cpp', 'api/real_paths.cpp', 'api/registered_memory.cpp', 'api/whole_files.cpp', 'api/xattrs.cpp',
  include_directories: public_headers,
  dependencies: client,
  # The thread that watches devices outlives every client, so dlclose must leave its code in place.
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'api/libnfsrdma.map', '-Wl,-z,nodelete'],
  link_depends: symbol_map,
  override_options: library_options,
  version: meson.project_version(),
  install: true,
)
libnfsrdma = declare_dependency(link_with: library, include_directories: public_headers)
meson.override_dependency('nfsrdma', libnfsrdma)

install_headers('include/nfsrdma/nfsrdma.h', 'include/nfsrdma/nfsrdma.hpp', subdir: 'nfsrdma')
import('pkgconfig').generate(
  name: 'nfsrdma',
  description: 'An NFS client over RDMA, in userspace',
  libraries: ['-L${libdir}', '-lnfsrdma'],
)
