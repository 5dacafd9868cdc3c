tools_sources = files(
  'help.c',
  'locate.c',
  'message.c',
  'options.c',
  'progress.c',
  'text.c',
  'verb.c',
  'verbs/help.c',
)
tools_dependencies = [format, glib, jansson, libdw, xxhash, threads]

libdir_from_bindir = run_command(
  'realpath',
  '--canonicalize-missing',
  '--no-symlinks',
  '--relative-to=' + get_option('prefix') / get_option('bindir'),
  get_option('prefix') / get_option('libdir'),
  check: true,
).stdout().strip()

# All but main(), for tests and fuzzers to link as well.
tools_library = static_library(
  'tools',
  tools_sources,
  c_args: '-DLIBDIR_FROM_BINDIR="@0@"'.format(libdir_from_bindir),
  dependencies: tools_dependencies,
)
tools = declare_dependency(link_with: tools_library, dependencies: tools_dependencies)

nccltape = executable('nccltape', 'main.c', dependencies: tools, install: true)
