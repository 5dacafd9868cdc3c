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
  'render/replay.c',
  'render/table.c',
  'render/verdict.c',
  'replay/arguments.c',
  'replay/bits.c',
  'replay/child.c',
  'replay/conclusion.c',
  'replay/crew.c',
  'replay/excerpt.c',
  'replay/excerpt_comms.c',
  'replay/experiment.c',
  'replay/failure.c',
  'replay/machine.c',
  'replay/placement.c',
  'replay/selection.c',
  'replay/selection_comms.c',
  'replay/series.c',
  'replay/settings.c',
  'replay/stage.c',
  'replay/trial.c',
  'supervise.c',
  'symbols/carried.c',
  'symbols/module.c',
  'symbols/place.c',
  'symbols/symbols.c',
  'text.c',
  'verb.c',
  'verbs/help.c',
  'verbs/record.c',
  'verbs/replay.c',
  '../interpose/launcher.c',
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
