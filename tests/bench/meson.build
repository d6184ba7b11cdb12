load = declare_dependency(
  link_with: static_library(
    'load', 'load.cpp', 'targets.cpp',
    include_directories: top,
    dependencies: [libnfsrdma, fmt, cxx.find_library('aio')],
  ),
  include_directories: top,
  dependencies: fmt,
)
executable('nfsrdma-bench', 'main.cpp', dependencies: load)
executable('nfsrdma-bench-tracing', 'tracing.cpp', dependencies: [load, trace])

# It has its own copy of the tracer, so that both are optimised whatever the build type.
executable(
  'nfsrdma-bench-events', 'events.cpp', tracer_sources,
  include_directories: top,
  dependencies: dependency('benchmark', include_type: 'system', required: false, disabler: true),
  override_options: ['optimization=2'],
)
