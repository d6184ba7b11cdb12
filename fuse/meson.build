fuse3 = dependency('fuse3', version: '>=3.10', include_type: 'system')
liburing = dependency('liburing', version: '>=2.3', include_type: 'system')
# All that answers the kernel's requests, which the simulator links too.
fuse_layer = declare_dependency(
  link_with: static_library(
    'fuse-layer',
    'attributes.cpp', 'background.cpp', 'backlog.cpp', 'connection.cpp', 'credentials.cpp', 'directories.cpp', 'files.cpp',
    'forgotten_handles.cpp', 'handshake.cpp', 'inodes.cpp', 'intents.cpp', 'introductions.cpp', 'locks.cpp', 'lookups.cpp', 'names.cpp', 'opening.cpp',
    'permissions.cpp', 'protections.cpp', 'request.cpp', 'stale_retries.cpp', 'status.cpp', 'xattrs.cpp',
    'lost_requests.cpp', 'takeover.cpp',
    dependencies: [client, fuse3],
  ),
  dependencies: [client, fuse3],
)
mount_program = executable(
  'mount.nfsrdma-fuse',
  'command_line.cpp', 'control.cpp', 'daemon.cpp', 'device.cpp', 'fusermount.cpp', 'inherited_mount.cpp',
  'job_queue.cpp', 'main.cpp', 'memory_pressure.cpp', 'mount_point.cpp', 'mount_search.cpp', 'notifier.cpp',
  'placement.cpp', 'procfs.cpp', 'remount.cpp', 'service.cpp',
  'handover.cpp', 'service_ending.cpp', 'service_setup.cpp',
  'succession.cpp', 'supervisor.cpp', 'supervisor_link.cpp',
  'ticket_helper.cpp', 'uring.cpp', 'user_tickets.cpp', 'waiting_notices.cpp',
  dependencies: [fuse_layer, liburing],
  install: true,
  install_dir: get_option('sbindir'),
)

# `mount -t fuse.nfsrdma-fuse` looks for this name.
install_symlink('nfsrdma-fuse', pointing_to: 'mount.nfsrdma-fuse', install_dir: get_option('sbindir'))
# The mount table has that type, so a remount with no fstab line comes here, and not by way of mount.fuse3.
install_symlink('mount.fuse.nfsrdma-fuse', pointing_to: 'mount.nfsrdma-fuse', install_dir: get_option('sbindir'))
