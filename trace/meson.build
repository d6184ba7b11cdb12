cxx.has_header('sys/sdt.h', required: true)
tracer_sources = files('clock.cpp', 'probes.cpp', 'registry.cpp', 'ring_store.cpp', 'tracer.cpp')
trace = declare_dependency(
  link_with: static_library(
    'trace', tracer_sources, 'reader.cpp', 'sample.cpp', 'schema.cpp',
    include_directories: top, dependencies: fmt, kwargs: layer,
  ),
  include_directories: top,
  dependencies: [fmt, utfcpp],
)

if not with_programs
  subdir_done()
endif

json = dependency('nlohmann_json', include_type: 'system', fallback: ['nlohmann_json', 'json_dep'])
cli11 = dependency('CLI11', include_type: 'system', fallback: ['cli11', 'cli11_dep'])
# The fuzzer links these too.
recordings = static_library(
  'recordings', 'stat/audit.cpp', 'stat/output.cpp', 'stat/recording.cpp', dependencies: [trace, json],
)
executable(
  'nfsrdma-stat',
  'stat/advice.cpp', 'stat/auditing.cpp', 'stat/commands.cpp', 'stat/dashboard.cpp',
  'stat/evidence.cpp', 'stat/feed.cpp', 'stat/kernel_queue.cpp', 'stat/load.cpp', 'stat/main.cpp',
  'stat/perfetto.cpp', 'stat/prometheus.cpp', 'stat/report.cpp', 'stat/show.cpp',
  'stat/signals.cpp', 'stat/stall.cpp', 'stat/target.cpp', 'stat/top.cpp', 'stat/who.cpp', 'stat/why.cpp',
  link_with: recordings,
  dependencies: [trace, json, cli11, dependency('ncursesw', include_type: 'system')],
  install: true,
)
