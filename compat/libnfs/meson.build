# Not on the loader's path, so that the system's libnfs stays in use outside `nfsrdma run`.
private_folder = get_option('libdir') / 'nfsrdma'

refusals = custom_target(output: 'refusals.c', input: 'refusals', command: ['bash', '@INPUT@'], capture: true)
libnfs_common = static_library(
  'nfs-common',
  'attributes.cpp', 'buffer_pool.cpp', 'call.cpp', 'context.cpp', 'exports.cpp', 'files.cpp', 'listings.cpp',
  'locks.cpp', 'mounting.cpp', 'names.cpp', 'open_file.cpp', 'setters.cpp', 'settings.cpp', 'transfers.cpp',
  'urls.cpp', refusals,
  include_directories: [top, public_headers],
)

libnfs_map = files('libnfs.map')
# Two targets cannot share a name, and a soversion would add a link called libnfs.so.
foreach soname, spelling : {'13': ['lib', 'nfs.so'], '14': ['libn', 'fs.so'], '16': ['', 'libnfs.so']}
  shared_library(
    spelling[1], 'soname.cpp',
    name_prefix: spelling[0],
    name_suffix: soname,
    cpp_args: '-DLIBNFS_SONAME=' + soname,
    include_directories: top,
    link_whole: libnfs_common,
    dependencies: [libnfsrdma, threads],
    # Calls between its own functions must not reach another soname's, if a program loads two. It stays
    # loaded, since the library's threads call it to log for a context that was never destroyed.
    link_args: [
      '-Wl,--version-script=' + meson.current_source_dir() / 'libnfs.map',
      '-Wl,-Bsymbolic-functions', '-Wl,-z,nodelete',
    ],
    link_depends: libnfs_map,
    install: true,
    install_dir: private_folder,
    install_rpath: '$ORIGIN/..',
  )
endforeach

# The loader runs it apart from the program, where no sanitizer's runtime can be.
shared_module(
  'redirect', 'redirect.c',
  name_prefix: '',
  override_options: ['b_sanitize=none'],
  install: true,
  install_dir: private_folder,
)
