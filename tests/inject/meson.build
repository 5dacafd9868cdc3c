# The fault injector. It finds NCCL and the driver at run time, real or simulated. Never installed.
inject = shared_library(
  'inject',
  files('calls.c', 'gpu.c', 'rules.c'),
  include_directories: root_include,
  dependencies: [cuda_headers, libm, libdl, threads],
  link_args: '-Wl,--version-script=' + meson.project_source_root() / 'tests/sim/nccl/exports.map',
  # It is preloaded into programs that have no sanitizer's runtime.
  override_options: 'b_sanitize=none',
)
