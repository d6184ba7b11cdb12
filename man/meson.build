scdoc = find_program('scdoc', required: get_option('man'))
if scdoc.found()
  pages = ['libnfsrdma.3', 'nfsrdma-options.5', 'nfsrdma-stat.1', 'nfsrdma.1']
  foreach page : pages + (get_option('mount') ? ['mount.nfsrdma-fuse.8'] : [])
    custom_target(
      input: page + '.scd', output: page,
      command: [find_program('render'), scdoc], feed: true, capture: true,
      install: true, install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
    )
  endforeach
endif
