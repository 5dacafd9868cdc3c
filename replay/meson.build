replay_fatbin = custom_target(
  input: 'run/kernels.cu',
  output: 'kernels.fatbin',
  command: [nvcc_command, gpu_targets, '--fatbin', '--no-compress', '@INPUT@', '-o', '@OUTPUT@'],
  depend_files: files('../format/datatype.h', 'run/kernels.h', 'run/pattern.h'),
)
replay_image = custom_target(
  input: replay_fatbin,
  output: 'image.c',
  command: [
    find_program(cuda_root / 'bin/bin2c', 'bin2c'),
    ['--const', '--type', 'longlong', '--name', 'replay_kernels', '@INPUT@'],
  ],
  capture: true,
)

replayer = executable(
  'nccltape-replay',
  files(
    'inspect.c',
    'main.c',
    'plan/buffers.c',
    'plan/config.c',
    'plan/graphs.c',
    'plan/layout.c',
    'plan/objects.c',
    'plan/plan.c',
    'plan/spans.c',
    'plan/translate.c',
    'run/comms.c',
    'run/data.c',
    'run/events.c',
    'run/gpu.c',
    'run/graphs.c',
    'run/ids.c',
    'run/libraries.c',
    'run/memory.c',
    'run/operations.c',
    'run/pacer.c',
    'run/payloads.c',
    'run/perform.c',
    'run/player.c',
    'run/streams.c',
    'run/worker.c',
  ),
  replay_image,
  # A record type that a switch forgets must break the build.
  c_args: ['-Werror=switch', '-Werror=switch-enum', '-Wno-missing-field-initializers'],
  dependencies: [format, cuda_headers, glib, jansson, libdl, threads],
  install: true,
)
