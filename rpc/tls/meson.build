tls_sources = files(
  'context.cpp', 'credentials.cpp', 'library.cpp', 'secret_file.cpp', 'session.cpp', 'upgrade.cpp', 'verification.cpp',
)
