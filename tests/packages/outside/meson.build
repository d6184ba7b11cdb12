# Somebody else's project, with this repository as a subproject. Its settings are ones that the library cannot use.
project('outside', 'c', default_options: ['c_std=c99', 'cpp_std=c++11', 'b_staticpic=false'])
executable('outside-cat', 'cat.c', dependencies: dependency('nfsrdma'))
