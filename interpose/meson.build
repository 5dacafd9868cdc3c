subdir('kernel')

context_sources = files(
  'catalog.c',
  'environment.c',
  'launcher.c',
  'modules.c',
  'python.c',
  'python_backward.c',
  'python_lines.c',
  'redact.c',
  'stack.c',
  'unwinder.c',
)
