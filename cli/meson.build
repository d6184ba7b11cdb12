# It finds the library from its own place, so that an installed tree works under any prefix.
library_from_program = get_option('prefix') / get_option('libdir')
if get_option('prefix') == '/usr'
  # The loader looks there by itself, and distributions forbid a search path that says so.
  library_from_program = ''
elif not get_option('bindir').startswith('/') and not get_option('libdir').startswith('/')
  library_from_program = '$ORIGIN'
  foreach level : get_option('bindir').split('/')
    library_from_program = library_from_program / '..'
  endforeach
  library_from_program = library_from_program / get_option('libdir')
endif

command_program = executable(
  'nfsrdma',
  'acl.cpp', 'arguments.cpp', 'bench.cpp', 'cat.cpp', 'copier.cpp', 'copying.cpp', 'deleting.cpp', 'destination.cpp',
  'differences.cpp', 'doctor.cpp', 'filter.cpp', 'findings.cpp', 'host.cpp', 'identity.cpp', 'interruption.cpp',
  'json.cpp', 'leftovers.cpp', 'listing.cpp', 'local.cpp', 'main.cpp', 'mkdir.cpp', 'mounted.cpp', 'mounts.cpp',
  'moving.cpp', 'operands.cpp', 'output.cpp', 'predicates.cpp', 'preserving.cpp', 'program.cpp', 'records.cpp',
  'remote.cpp', 'removing.cpp', 'report.cpp', 'roots.cpp', 'run.cpp', 'searching.cpp', 'selftest.cpp', 'servers.cpp',
  'sync_file.cpp', 'sync_folder.cpp', 'synchronizer.cpp', 'syncing.cpp', 'tracing.cpp', 'trials.cpp', 'upgrade.cpp', 'usage.cpp',
  'volumes.cpp', 'watcher.cpp',
  include_directories: top,
  dependencies: [libnfsrdma, fmt, utfcpp, json, cli11, threads, dependency('libxxhash', version: '>=0.8')],
  install: true,
  install_rpath: library_from_program,
)
install_data('completion.bash', rename: 'nfsrdma', install_dir: get_option('datadir') / 'bash-completion/completions')
