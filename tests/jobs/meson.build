job_library = static_library(
  'job',
  files('library/call.c', 'library/check.c', 'library/gpu.c', 'library/main.c', 'library/ranks.c'),
  dependencies: [format, cuda_headers, xxhash],
)
