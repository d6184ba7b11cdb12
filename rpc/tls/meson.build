tls_sources = []
