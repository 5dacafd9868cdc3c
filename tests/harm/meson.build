# Libraries that tests preload beside the shim, into programs with no sanitizer's runtime.
foreach name : ['interposer', 'obstacle']
  shared_library(
    name,
    name + '.c',
    c_args: '-fno-optimize-sibling-calls',
    dependencies: [cuda_headers, libdl],
    override_options: 'b_sanitize=none',
  )
endforeach
