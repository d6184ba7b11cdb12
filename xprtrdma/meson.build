isal = dependency('libisal')
# Before rdma-core 41, mlx5 writes past its ring when a window's bind wraps round it.
ibverbs = dependency('libibverbs', version: '>=1.14.41')
verbs_needs = [rpc, ibverbs, dependency('librdmacm')]
xprtrdma_core = static_library(
  'xprtrdma',
  'admission.cpp', 'backchannel.cpp', 'endpoint.cpp', 'header.cpp', 'key_pool.cpp', 'marshal.cpp',
  'message_pool.cpp', 'plan.cpp', 'private_data.cpp', 'registration.cpp', 'reply.cpp', 'send_queue.cpp',
  'transport.cpp',
  'iwarp/frame.cpp', 'iwarp/frame_reader.cpp', 'iwarp/mpa.cpp', 'iwarp/provider.cpp', 'iwarp/queue_pair.cpp',
  'iwarp/stag_table.cpp',
  'verbs/devices.cpp', 'verbs/dialer.cpp', 'verbs/domain.cpp', 'verbs/keys.cpp',
  'verbs/queues.cpp', 'verbs/registrar.cpp', 'verbs/shared_contexts.cpp', 'verbs/window_trial.cpp',
  dependencies: [verbs_needs, isal], kwargs: layer,
)
# An object of its own, because tests/bench replaces it at link time.
verbs_provider = static_library('verbs-provider', 'verbs/provider.cpp', dependencies: verbs_needs, kwargs: layer)
xprtrdma = declare_dependency(link_with: [xprtrdma_core, verbs_provider], dependencies: rpc)
