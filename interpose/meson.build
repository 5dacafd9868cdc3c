context_sources = files(
  'catalog.c',
  'environment.c',
  'launcher.c',
  'modules.c',
  'redact.c',
  'stack.c',
  'unwinder.c',
)
