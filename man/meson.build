scdoc = find_program('scdoc', required: get_option('man'))
if scdoc.found()
  foreach page : ['libnfsrdma.3', 'mount.nfsrdma-fuse.8', 'nfsrdma-options.5', 'nfsrdma-stat.1', 'nfsrdma.1']
    custom_target(
      input: page + '.scd', output: page,
      command: scdoc, feed: true, capture: true,
      install: true, install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
    )
  endforeach
endif
