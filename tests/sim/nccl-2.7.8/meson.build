# An old NCCL: only the functions of 2.7, and its bug with two sends to one peer in a group.
sim_old_nccl = shared_library(
  'nccl',
  sim_nccl_version,
  c_args: '-DBUILT_VERSION=2708',
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  link_depends: 'exports.map',
  kwargs: sim_nccl_library,
)
