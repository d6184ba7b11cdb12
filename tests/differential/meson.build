executable(
  'differential',
  'actor.cpp', 'attributes.cpp', 'data.cpp', 'directories.cpp', 'episode.cpp', 'known.cpp', 'locks.cpp', 'main.cpp',
  'mappings.cpp', 'names.cpp', 'opening.cpp', 'other_client.cpp', 'outcome.cpp', 'report.cpp', 'shrink.cpp',
  'side.cpp', 'tree.cpp', 'trial.cpp', 'xattrs.cpp',
  include_directories: top,
  dependencies: [fmt, threads],
)
