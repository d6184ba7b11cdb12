# Optimised in every build, so that it is not what a benchmark measures.
executable(
  'nfsrdma-relay',
  'commands.cpp', 'connection.cpp', 'link.cpp', 'listener.cpp', 'main.cpp', 'nfs.cpp', 'replies.cpp',
  'reply_cache.cpp', 'script.cpp', 'socket.cpp', 'statistics.cpp',
  include_directories: top,
  dependencies: [xprtrdma, fmt],
  override_options: ['optimization=2'],
)
