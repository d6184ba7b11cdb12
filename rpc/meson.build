tirpc = dependency('libtirpc', include_type: 'system')
openssl = dependency('openssl', version: '>=3.0', include_type: 'system')
kerberos = [
  dependency('mit-krb5-gssapi', include_type: 'system'), dependency('mit-krb5', version: '>=1.20', include_type: 'system'),
]
subdir('tls')
rpc_needs = [trace, boost, expected, threads]
rpc_core = static_library(
  'rpc',
  'io/address.cpp', 'io/buffer.cpp', 'io/cancellation.cpp', 'io/coalescer.cpp', 'io/frame_pool.cpp', 'io/loop.cpp',
  'io/memory.cpp', 'io/offload.cpp', 'io/result.cpp', 'io/stream.cpp', 'io/sync.cpp',
  'blocking_client.cpp', 'call.cpp', 'callback.cpp', 'client.cpp', 'credential.cpp', 'ledger.cpp', 'message.cpp',
  'path.cpp', 'trunking_detector.cpp', 'record_reader.cpp', 'reserved_port.cpp', 'routing.cpp',
  'rpcbind.cpp', 'tcp_transport.cpp', 'user_namespace.cpp', 'watchdog.cpp',
  'auth/aes_tokens.cpp', 'auth/auth.cpp', 'auth/context.cpp', 'auth/control.cpp', 'auth/kerberos.cpp', 'auth/library.cpp',
  'auth/mechanism.cpp', 'auth/negotiation.cpp', 'auth/ticket_search.cpp', 'auth/ticket_store.cpp',
  tls_sources,
  dependencies: [rpc_needs, tirpc, openssl, kerberos], kwargs: layer,
)
# An object of its own, because tests/bench replaces it at link time.
mount_protocol = static_library('mount-protocol', 'mount_protocol.cpp', dependencies: [rpc_needs, tirpc], kwargs: layer)
rpc = declare_dependency(link_with: [mount_protocol, rpc_core], dependencies: rpc_needs)
