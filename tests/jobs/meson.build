# Without optimisation each call in the source stays one call site.
job_flags = ['-O0', '-g']

job_library = static_library(
  'job',
  files('library/call.c', 'library/check.c', 'library/gpu.c', 'library/main.c', 'library/ranks.c'),
  dependencies: [format, cuda_headers, xxhash],
)

# The simulator only lends its symbols. By path rather than link_with, which would add a run path
# that picks the simulator on a machine with a GPU. Lazily, so that an old NCCL will do.
gpu_program = {
  'link_args': [sim_nccl.full_path(), sim_cuda.full_path(), '-Wl,-z,lazy'],
  'link_depends': [sim_nccl, sim_cuda],
}

# Programs made of scenarios.
jobs = {
  'call_paths': files('call_paths.c'),
  'capture': files(
    'capture/api.c',
    'capture/graphs.c',
    'capture/groups.c',
    'capture/memory.c',
    'capture/streams.c',
  ),
  'conformance': files('conformance/driver.c', 'conformance/nccl.c'),
  'harm': files('harm/disk.c', 'harm/loader.c', 'harm/process.c', 'harm/work.c'),
  'cases': files(
    'cases/absent.c',
    'cases/arguments.c',
    'cases/buffers.c',
    'cases/correct.c',
    'cases/data.c',
    'cases/deadlock.c',
    'cases/init.c',
    'cases/misuse.c',
    'cases/overlap.c',
    'cases/payload.c',
    'cases/sequence.c',
  ),
  'runs': files('runs.c'),
  'script': files('script.c'),
  'workloads': files('workloads.c'),
}

foreach name, sources : jobs
  executable(
    name,
    sources,
    c_args: job_flags,
    link_whole: job_library,
    dependencies: [format, cuda_headers, libdl, threads],
    kwargs: gpu_program,
  )
endforeach

executable('routes', 'routes.c', c_args: job_flags, dependencies: [cuda_headers, libdl])

if meson.is_cross_build()
  subdir_done()
endif
cudart_static = cc.find_library('cudart_static', dirs: [cuda_root / 'lib64', cuda_root / 'lib'])
executable(
  'static_cudart',
  'static_cudart.c',
  c_args: job_flags,
  dependencies: [cuda_headers, cudart_static, cc.find_library('stdc++'), libdl, threads],
  kwargs: gpu_program,
)

# Two modules of the same layout, to be loaded in turn at one address.
foreach name, build_id : {'relay_one': '0x1111111111111111', 'relay_two': '0x2222222222222222'}
  shared_module(name, 'relay.c', c_args: job_flags, link_args: '-Wl,--build-id=' + build_id)
endforeach

executable('built_in_nccl', 'built_in_nccl.c', include_directories: root_include, dependencies: libdl)
foreach version : ['1', '2', '3', '4', '5']
  shared_module(
    'profiler_v' + version,
    'profiler_plugin.c',
    c_args: '-DVERSION=' + version,
    include_directories: root_include,
    dependencies: libdl,
  )
endforeach

shared_module('one_device', 'one_device.c', dependencies: [cuda_headers, libdl])
