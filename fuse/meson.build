fuse3 = dependency('fuse3', version: '>=3.14', include_type: 'system')
mount_program = executable(
  'mount.nfsrdma-fuse',
  'attributes.cpp', 'command_line.cpp', 'copiers.cpp', 'credentials.cpp', 'daemon.cpp', 'directories.cpp',
  'files.cpp', 'locks.cpp', 'lookup.cpp', 'main.cpp', 'mount_point.cpp', 'names.cpp', 'nodes.cpp', 'notifier.cpp',
  'opening.cpp', 'permissions.cpp', 'process.cpp', 'request.cpp', 'sentinel.cpp', 'service.cpp', 'session.cpp',
  'stale_retries.cpp', 'volume.cpp', 'xattrs.cpp',
  dependencies: [client, fuse3],
  install: true,
  install_dir: get_option('sbindir'),
)

# `mount -t fuse.nfsrdma-fuse` looks for this name.
install_symlink('nfsrdma-fuse', pointing_to: 'mount.nfsrdma-fuse', install_dir: get_option('sbindir'))
