project(
  'nccltape',
  'c',
  version: '0.1.0',
  meson_version: '>=0.61',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DNCCLTAPE_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow',
  '-Wmissing-prototypes',
  '-Wstrict-prototypes',
  '-Wformat=2',
  '-Wvla',
  language: 'c',
)
root_include = include_directories('.')

# Libraries

zstd = dependency('libzstd')
zstd_static = dependency('libzstd', static: true)
md_static = dependency('libmd', static: true)
# xxHash is used inline, from its header.
xxhash = dependency('libxxhash').partial_dependency(includes: true, compile_args: true)
glib = dependency('glib-2.0', include_type: 'system')
jansson = dependency('jansson')
libdw = dependency('libdw')
libm = cc.find_library('m')
libdl = dependency('dl')
threads = dependency('threads')

# CUDA: the compiler and headers only. Nothing links against the driver or NCCL.

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc')
cuda_root = import('fs').parent(import('fs').parent(nvcc.full_path()))
cuda_headers = declare_dependency(compile_args: ['-isystem', cuda_root / 'include'])

subdir('format')
subdir('interpose')
subdir('replay')
subdir('tools')
subdir('tests')
