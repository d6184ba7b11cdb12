rapidcheck = cxx.find_library('rapidcheck', has_headers: 'rapidcheck.h')

# The independent NFSv3 codec. rpcgen reads its standard input, so that it guesses no header's path.
rpcgen = find_program('rpcgen')
reference_files = []
foreach mode, output : {'-h': 'nfs3_reference.h', '-c': 'nfs3_reference.cpp'}
  reference_files += custom_target(
    output, input: 'nfs3_reference.x', output: output, command: [rpcgen, mode], feed: true, capture: true,
  )
endforeach
reference = static_library(
  'nfs3_reference', reference_files,
  cpp_args: ['-w', '-Dregister='], # rpcgen writes old C
  dependencies: tirpc,
  override_options: ['werror=false'],
)

unit_tests = executable(
  'unit-tests',
  'support.cpp', 'xdr_test.cpp', 'differential_test.cpp', 'loop_test.cpp', 'options_test.cpp',
  'settings_test.cpp', 'base_test.cpp',
  'rdma_chunks_test.cpp', 'rdma_recovery_test.cpp', 'iwarp_test.cpp', 'tcp_test.cpp', 'file_test.cpp',
  'names_test.cpp', 'trace_test.cpp', 'lock_test.cpp', 'nfs4_session_test.cpp', 'nfs4_state_test.cpp',
  'nfs4_trunking_test.cpp', 'paths_test.cpp', 'cancellation_test.cpp', 'events_test.cpp', 'ledger_test.cpp', 'lock_journal_test.cpp',
  'posix_acl_test.cpp', 'rdma_registration_test.cpp', 'device_memory_test.cpp', 'tls_test.cpp', 'gss_test.cpp',
  reference_files[0],
  link_with: reference,
  dependencies: [client, tirpc, openssl, kerberos, rapidcheck, gtest, gmock],
  override_options: ['optimization=0'],
)
test('unit', unit_tests, suite: 'unit', timeout: 300)
