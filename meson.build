project(
  'nfsrdma', 'c', 'cpp',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: [
    'cpp_std=c++20', 'warning_level=2', 'buildtype=debugoptimized', 'b_ndebug=if-release',
    # Most of a file's time goes on headers, which files that are compiled together share.
    'unity=on', 'unity_size=16',
  ],
)

cxx = meson.get_compiler('cpp')
add_project_arguments(
  '-DNFSRDMA_VERSION="@0@"'.format(meson.project_version()),
  '-fvisibility=hidden', '-fvisibility-inlines-hidden',
  '-Wconversion', '-Wshadow', '-Wno-missing-field-initializers',
  language: 'cpp',
)
# g++ takes an included source file for a header, and so warns of each coroutine that holds one of its local types.
if get_option('unity') != 'off' and cxx.get_id() == 'gcc'
  add_project_arguments('-Wno-subobject-linkage', language: 'cpp')
endif

# As a subproject or for a wheel it builds the library alone, and asks for nothing that only the programs need.
with_programs = not (meson.is_subproject() or get_option('wheel')) or get_option('tests')
# What the library needs, whatever a parent project has chosen.
library_options = ['cpp_std=c++20']
layer = {'pic': true, 'override_options': library_options}

# Every include names its file from the top of the tree.
top = include_directories('.')

boost = dependency('boost', version: '>=1.74', include_type: 'system')
fmt = dependency('fmt', include_type: 'system', fallback: ['fmt', 'fmt_dep'])
threads = dependency('threads')
# Debian's tl::expected and utfcpp have no pkg-config files.
if get_option('wrap_mode') != 'forcefallback' and cxx.has_header('tl/expected.hpp')
  expected = declare_dependency()
else
  expected = subproject('tl-expected').get_variable('expected_dep').as_system()
endif
if get_option('wrap_mode') != 'forcefallback' and cxx.has_header('utf8.h')
  utfcpp = declare_dependency()
else
  utfcpp = subproject('utfcpp').get_variable('utfcpp_dep').as_system()
endif

# The programs link these layers statically, so that they run from any prefix with no environment.
subdir('trace')
subdir('rpc')
subdir('xprtrdma')
subdir('lib')
if get_option('wheel') or get_option('tests')
  subdir('python')
endif
if not with_programs
  subdir_done()
endif
subdir('cli')
subdir('compat/libnfs')
if get_option('mount')
  subdir('fuse')
endif
subdir('examples')
subdir('man')
if get_option('tests')
  assert(get_option('mount'), 'the tests need the mount: leave out -Dmount=false')
  subdir('tests')
endif
