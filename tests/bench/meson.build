load_needs = [fmt, threads, cxx.find_library('aio'), dependency('libnfs', include_type: 'system')]
load = declare_dependency(
  link_with: static_library(
    'load', 'load.cpp', 'targets.cpp',
    include_directories: [top, public_headers], dependencies: load_needs,
  ),
  include_directories: top,
  dependencies: load_needs,
)
load_program = executable('nfsrdma-load', 'main.cpp', dependencies: [load, libnfsrdma])
load_alone = executable(
  'nfsrdma-load-alone', 'memory_provider.cpp',
  objects: [load_program.extract_all_objects(recursive: false), api.extract_all_objects(recursive: false)],
  dependencies: [load, client],
)
executable(
  'mount-alone',
  objects: [load_alone.extract_objects('memory_provider.cpp'), mount_program.extract_all_objects(recursive: false)],
  dependencies: [fuse_layer, liburing],
)
executable('null-daemon', 'null_daemon.cpp', include_directories: top, dependencies: fuse3)
executable('nfsrdma-bench-tracing', 'tracing.cpp', dependencies: [load, libnfsrdma, trace])

# It has its own copy of the tracer, so that both are optimised whatever the build type.
executable(
  'nfsrdma-bench-events', 'events.cpp', tracer_sources,
  include_directories: top,
  dependencies: [fmt, dependency('benchmark', include_type: 'system', required: false, disabler: true)],
  override_options: ['optimization=2'],
)
