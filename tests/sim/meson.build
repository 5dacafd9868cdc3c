# The simulated driver and NCCL. Never installed.

sim_dependencies = [cuda_headers, glib, libm, libdl, threads]

sim_cuda = shared_library(
  'cuda',
  files(
    'cuda/capture.c',
    'cuda/context.c',
    'cuda/copy.c',
    'cuda/device.c',
    'cuda/error.c',
    'cuda/event.c',
    'cuda/graph.c',
    'cuda/host.c',
    'cuda/lookup.c',
    'cuda/memory.c',
    'cuda/module.c',
    'cuda/region.c',
    'cuda/stream.c',
    'cuda/task.c',
    'cuda/virtual.c',
    'kernels/basic.c',
    'kernels/checksum.c',
    'kernels/replay.c',
  ),
  include_directories: root_include,
  dependencies: [sim_dependencies, format, xxhash],
  # Like the real driver, it never calls itself through a preloaded hook, and is never unloaded.
  link_args: [
    '-Wl,-Bsymbolic,-z,nodelete',
    '-Wl,--version-script=' + meson.current_source_dir() / 'cuda/exports.map',
  ],
  link_depends: 'cuda/exports.map',
  soversion: 1,
)

sim_nccl_core = static_library(
  'nccl_core',
  files(
    'nccl/collective.c',
    'nccl/comm.c',
    'nccl/enqueue.c',
    'nccl/group.c',
    'nccl/init.c',
    'nccl/launch.c',
    'nccl/library.c',
    'nccl/named.c',
    'nccl/parameter.c',
    'nccl/profiler.c',
    'nccl/reduce.c',
    'nccl/transfer.c',
    'nccl/window.c',
    'nccl/world.c',
  ),
  # Its calls of its own functions and of the driver reach the shim, which tells them by their
  # return address.
  c_args: ['-fno-optimize-sibling-calls', '-Wno-missing-field-initializers'],
  include_directories: root_include,
  dependencies: sim_dependencies,
  pic: true,
)

sim_nccl_version = files('nccl/version.c')
sim_nccl_library = {
  'include_directories': root_include,
  'dependencies': sim_dependencies,
  'link_whole': sim_nccl_core,
  'link_with': sim_cuda,
  'soversion': 2,
}

sim_nccl_aliases = []
foreach name : [
  'AllGather', 'AllReduce', 'Broadcast', 'CommDestroy', 'CommInitAll', 'CommInitRank',
  'GetUniqueId', 'GroupEnd', 'GroupStart', 'Recv', 'Reduce', 'ReduceScatter', 'Send',
]
  sim_nccl_aliases += '-Wl,--defsym=pnccl@0@=nccl@0@'.format(name)
endforeach

sim_nccl = shared_library(
  'nccl',
  sim_nccl_version,
  c_args: '-DBUILT_VERSION=23207',
  link_args: [
    sim_nccl_aliases,
    '-Wl,--version-script=' + meson.current_source_dir() / 'nccl/exports.map',
  ],
  link_depends: 'nccl/exports.map',
  kwargs: sim_nccl_library,
)

subdir('nccl-2.7.8')
