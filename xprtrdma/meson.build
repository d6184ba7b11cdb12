isal = dependency('libisal')
# Before rdma-core 41, mlx5 writes past its ring when a window's bind wraps round it.
ibverbs = dependency('libibverbs', version: '>=1.14.41')
xprtrdma = declare_dependency(
  link_with: static_library(
    'xprtrdma',
    'admission.cpp', 'backchannel.cpp', 'endpoint.cpp', 'header.cpp', 'key_pool.cpp', 'marshal.cpp',
    'message_pool.cpp', 'plan.cpp', 'private_data.cpp', 'registration.cpp', 'reply.cpp', 'send_queue.cpp',
    'transport.cpp',
    'iwarp/frame.cpp', 'iwarp/frame_reader.cpp', 'iwarp/mpa.cpp', 'iwarp/provider.cpp', 'iwarp/queue_pair.cpp',
    'iwarp/stag_table.cpp',
    'verbs/devices.cpp', 'verbs/dialer.cpp', 'verbs/domain.cpp', 'verbs/keys.cpp', 'verbs/provider.cpp',
    'verbs/queues.cpp', 'verbs/registrar.cpp', 'verbs/shared_contexts.cpp', 'verbs/window_trial.cpp',
    dependencies: [rpc, isal, ibverbs, dependency('librdmacm')], kwargs: separable_layer,
  ),
  dependencies: rpc,
)
