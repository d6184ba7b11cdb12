shared_module(
  'adapter', 'shim.cpp',
  name_prefix: '',
  include_directories: top,
  dependencies: [ibverbs, dependency('librdmacm'), fmt, dependency('dl')],
  link_args: '-Wl,--no-as-needed',
  override_options: 'b_asneeded=false',
)
