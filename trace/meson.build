cxx.has_header('sys/sdt.h', required: true)
trace = declare_dependency(
  link_with: static_library(
    'trace', 'clock.cpp', 'probes.cpp', 'reader.cpp', 'registry.cpp', 'schema.cpp', 'tracer.cpp',
    include_directories: top, dependencies: fmt,
  ),
  include_directories: top,
  dependencies: fmt,
)

json = dependency('nlohmann_json', include_type: 'system', fallback: ['nlohmann_json', 'json_dep'])
cli11 = dependency('CLI11', include_type: 'system', fallback: ['cli11', 'cli11_dep'])
stat_program = executable(
  'nfsrdma-stat',
  'stat/audit.cpp', 'stat/commands.cpp', 'stat/feed.cpp', 'stat/main.cpp', 'stat/output.cpp',
  'stat/perfetto.cpp', 'stat/recording.cpp', 'stat/target.cpp',
  dependencies: [trace, json, cli11],
  install: true,
)
