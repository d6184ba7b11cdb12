executable('cat', 'cat.c', dependencies: libnfsrdma)
executable('epoll-reader', 'epoll_reader.c', dependencies: libnfsrdma)
executable('round-trip', 'round_trip.c', dependencies: libnfsrdma)
# The flags prove that the header needs neither exceptions nor extensions.
executable('copy', 'copy.cpp', cpp_args: ['-fno-exceptions', '-Wpedantic'], dependencies: libnfsrdma)
