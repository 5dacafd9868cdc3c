format_sources = files(
  'checksum.c',
  'digest.c',
  'operation.c',
  'record.c',
)

# Hidden, so that the shim exports none of it.
format_library = static_library(
  'format',
  format_sources,
  include_directories: root_include,
  dependencies: [zstd.partial_dependency(includes: true, compile_args: true), xxhash],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
format = declare_dependency(
  link_with: format_library,
  include_directories: root_include,
  dependencies: [zstd, libm],
)

subdir('model')
