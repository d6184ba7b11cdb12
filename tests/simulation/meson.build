simulate = executable(
  'simulate',
  'simulate.cpp',
  'cluster/client.cpp', 'cluster/cluster.cpp', 'cluster/history.cpp', 'cluster/library.cpp', 'cluster/mount.cpp',
  'cluster/process.cpp',
  'cluster/kernel/device.cpp', 'cluster/kernel/file_calls.cpp', 'cluster/kernel/inode.cpp',
  'cluster/kernel/kernel.cpp', 'cluster/kernel/names.cpp', 'cluster/kernel/pages.cpp',
  'cluster/kernel/path_calls.cpp', 'cluster/kernel/write_back.cpp',
  'cluster/scenarios/access.cpp', 'cluster/scenarios/appends.cpp', 'cluster/scenarios/kills.cpp',
  'cluster/scenarios/replacement.cpp', 'cluster/scenarios/syncs.cpp', 'cluster/scenarios/turns.cpp',
  'cluster/server/disk.cpp', 'cluster/server/network.cpp', 'cluster/server/nfs3_server.cpp',
  'cluster/server/nfs4_operations.cpp', 'cluster/server/nfs4_server.cpp', 'cluster/server/nfs4_state.cpp',
  dependencies: fuse_layer,
)
test('simulation', simulate, suite: 'unit', timeout: 300)
