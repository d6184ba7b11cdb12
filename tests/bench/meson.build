executable(
  'nfsrdma-bench', 'main.cpp', 'targets.cpp',
  include_directories: top,
  dependencies: [libnfsrdma, fmt, cxx.find_library('aio')],
)

# It has its own copy of the tracer, so that both are optimised whatever the build type.
executable(
  'nfsrdma-bench-events', 'events.cpp', tracer_sources,
  include_directories: top,
  dependencies: dependency('benchmark', include_type: 'system', required: false, disabler: true),
  override_options: ['optimization=2'],
)
