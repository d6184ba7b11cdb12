python = import('python').find_installation(get_option('wheel') ? '' : '/usr/bin/python3', pure: false)
# For a wheel, it is the pybind11 that pip has fetched for this Python, and not the system's.
pybind11 = dependency('pybind11', method: get_option('wheel') ? 'config-tool' : 'auto', include_type: 'system')
native_sources = files(
  'native/calls.cpp', 'native/connection.cpp', 'native/link.cpp', 'native/memory.cpp', 'native/module.cpp',
  'native/operation.cpp', 'native/transfers.cpp', 'native/values.cpp',
)
native_map = meson.current_source_dir() / 'native/module.map'
subdir('nfsrdma')
