tools_sources = files(
  'analysis/finding.c',
  'analysis/words.c',
  'analysis/data.c',
  'analysis/data_fault.c',
  'analysis/data_judge.c',
  'analysis/data_nonfinite.c',
  'analysis/data_origin.c',
  'analysis/data_repeat.c',
  'analysis/data_sum.c',
  'analysis/data_view.c',
  'help.c',
  'input.c',
  'locate.c',
  'message.c',
  'options.c',
  'output.c',
  'preload.c',
  'progress.c',
  'render/call.c',
  'render/fields.c',
  'render/json.c',
  'render/line.c',
  'render/table.c',
  'render/verdict.c',
  'supervise.c',
  'symbols/carried.c',
  'symbols/module.c',
  'symbols/place.c',
  'symbols/symbols.c',
  'text.c',
  'verb.c',
  'verbs/help.c',
  'verbs/record.c',
)
# libstdc++ is there for its demangler.
demangler = cc.find_library('stdc++')
tools_dependencies = [model, jansson, libdw, dependency('libelf'), demangler, xxhash, threads]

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
