# It holds the library, and shows none of its symbols, so a libnfsrdma in the same process is another.
python.extension_module(
  '_native', native_sources,
  dependencies: [whole_library, pybind11, python.dependency(include_type: 'system')],
  link_args: '-Wl,--version-script=' + native_map,
  link_depends: native_map,
  subdir: 'nfsrdma',
  install: get_option('wheel'),
)

package_files = [
  '__init__.py', '_async_client.py', '_async_file.py', '_batches.py', '_cached_file.py', '_client.py', '_crossing.py',
  '_drivers.py', '_exports.py', '_files.py', '_memory.py', '_moves.py', '_native.pyi', '_patterns.py',
  '_replacement.py', '_rights.py', '_session.py', '_transactions.py', '_urls.py', 'filesystem.py', 'py.typed',
]
if get_option('wheel')
  python.install_sources(package_files, subdir: 'nfsrdma')
else
  # The tests import the package from the build folder.
  foreach name : package_files
    import('fs').copyfile(name)
  endforeach
endif
