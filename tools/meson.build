tools_sources = files(
  '../interpose/launcher.c',
  'analysis/data.c',
  'analysis/data_fault.c',
  'analysis/data_judge.c',
  'analysis/data_nonfinite.c',
  'analysis/data_origin.c',
  'analysis/data_repeat.c',
  'analysis/data_sum.c',
  'analysis/data_view.c',
  'analysis/finding.c',
  'analysis/timing.c',
  'analysis/words.c',
  'export/clocks.c',
  'export/timeline.c',
  'help.c',
  'import/flight.c',
  'import/flight_entry.c',
  'import/flight_group.c',
  'import/flight_number.c',
  'import/flight_tape.c',
  'import/import.c',
  'import/log_damage.c',
  'import/log_join.c',
  'import/log_number.c',
  'import/log_process.c',
  'import/log_read.c',
  'import/log_record.c',
  'import/log_syntax.c',
  'import/log_tape.c',
  'import/log_write.c',
  'import/pickle.c',
  'import/sink.c',
  'import/spool.c',
  'import/trail.c',
  'import/value.c',
  'input.c',
  'input_diagnose.c',
  'locate.c',
  'manual.c',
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
  'verbs/dump.c',
  'verbs/export.c',
  'verbs/help.c',
  'verbs/import.c',
  'verbs/record.c',
  'verbs/replay.c',
  'verbs/stats.c',
  'views/tally.c',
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

# The command prints both itself, from its table of verbs.
if meson.can_run_host_binaries()
  foreach name, how : {
    'nccltape.1': ['--man', get_option('mandir') / 'man1'],
    'nccltape.bash': ['--bash-completion', get_option('datadir') / 'bash-completion/completions'],
  }
    custom_target(
      output: name,
      command: [nccltape, 'help', how[0]],
      capture: true,
      install: true,
      install_dir: how[1],
    )
  endforeach
endif
