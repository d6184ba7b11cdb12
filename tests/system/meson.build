# Wrapping operator new lets the program count its own allocations, apart from the library's.
executable('cpp-api', 'cpp_api.cpp', link_args: '-Wl,--wrap=_Znwm', dependencies: [libnfsrdma, threads])
shared_module('old-kernel', 'old_kernel.cpp', name_prefix: '')
