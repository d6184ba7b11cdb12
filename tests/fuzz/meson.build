# tests/fuzz/run sets the option, and the flags that instrument everything else.
with_libfuzzer = get_option('libfuzzer')
fuzz = executable(
  'fuzz', 'main.cpp', 'targets.cpp',
  link_with: recordings,
  cpp_args: with_libfuzzer ? ['-DNFSRDMA_LIBFUZZER'] : [],
  link_args: with_libfuzzer ? ['-fsanitize=fuzzer'] : [],
  dependencies: [client, openssl, kerberos],
  override_options: with_libfuzzer ? [] : ['optimization=0'],
)
if not with_libfuzzer
  test('fuzz', fuzz, suite: 'unit', timeout: 300)
endif
