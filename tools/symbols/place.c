#include "tools/symbols/place.h"

#include <inttypes.h>
#include <string.h>

static const char *const package_folders[] = {"site-packages/", "dist-packages/", NULL};

static const char *const framework_packages[] = {
    "torch/",         "jax/",  "jaxlib/", "jax_plugins/", "cupy/",   "cupyx/",
    "tensorflow/",    "nccl/", "mpi4py/", "triton/",      "nvidia/", "typing_extensions.py",
    "cupy_backends/", NULL,
};

static const char *const framework_modules[] = {
    "libtorch",  "libc10",  "libcuda",       "libcublas", "libcudnn", "libnccl",
    "libc.so",   "libc-2.", "libgomp",       "libstdc++", "libgcc_s", "libpthread",
    "libpython", "python",  "ld-linux",      "libffi",    "_ctypes",  "libjax",
    "xla_",      "libmpi",  "libtensorflow", NULL,
};

static const char *const system_sources[] = {
    "usr/include/",  "include/c++/", "include/crt/", "include/torch/",
    "include/ATen/", "include/c10/", "cuda_runtime", NULL,
};

// A static cudart lies inside the user's own file.
static const char *const runtime_functions[] = {"cuda", "__cudart", "libcudart_static", "_start",
                                                NULL};

static const char *const native_suffixes[] = {".c",  ".cc",  ".cpp", ".cxx", ".cu",  ".cuh",
                                              ".h",  ".hh",  ".hpp", ".inl", ".tcc", ".rs",
                                              ".go", ".f90", ".S",   NULL};

static bool matches_any(const char *text, gboolean (*matches)(const char *, const char *),
                        const char *const *patterns)
{
    for (; text && *patterns; patterns++)
        if (matches(text, *patterns))
            return true;
    return false;
}

// Where one of `starts` begins a name in the path.
static const char *find_component(const char *path, const char *const *starts)
{
    for (const char *at = path; *at; at++)
        if ((at == path || at[-1] == '/') && matches_any(at, g_str_has_prefix, starts))
            return at;
    return NULL;
}

static const char *last_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

// Python's own modules, a PyTorch built from source, and code that PyTorch generated.
static const char *find_python_internals(const char *path)
{
    static const char *const starts[] = {
        "lib/python3",    "lib64/python3",   "<frozen ", "torch/distributed/",
        "torch/nn/",      "torch/autograd/", "torch/_",  "torch/utils/",
        "torchinductor_", "<eval_with_key>", NULL,
    };
    return find_component(path, starts);
}

// Such as "bin/vllm": pip writes a few lines there to start a package's main function.
static const char *find_command(const char *path)
{
    const char *name = last_name(path);
    bool in_bin = name - path >= 4 && g_str_has_prefix(name - 4, "bin/");
    return in_bin && !strchr(name, '.') ? name - 4 : NULL;
}

const char *path_public_part(const char *path)
{
    return find_component(path, package_folders) ?: find_python_internals(path)
           ?: find_component(path, system_sources) ?: find_command(path) ?: last_name(path);
}

static enum place_owner python_owner(const struct place *place)
{
    const char *installed = find_component(place->file, package_folders);
    if (installed)
        return matches_any(strchr(installed, '/') + 1, g_str_has_prefix, framework_packages)
                   ? OWNER_FRAMEWORK_PYTHON
                   : OWNER_INSTALLED_PYTHON;
    bool starts_package = find_command(place->file) && g_strcmp0(place->function, "<module>") == 0;
    return find_python_internals(place->file) || starts_package ? OWNER_FRAMEWORK_PYTHON
                                                                : OWNER_USER_PYTHON;
}

static bool is_framework_module(const char *path)
{
    return find_component(path, package_folders) ||
           matches_any(last_name(path), g_str_has_prefix, framework_modules);
}

enum place_owner place_owner(const struct place *place)
{
    bool has_line = place->file && place->line > 0;
    if (has_line && !place->module && !find_component(place->file, system_sources) &&
        !matches_any(place->file, g_str_has_suffix, native_suffixes))
        return python_owner(place);
    // In a packed trace, a function without a line has its module for a file.
    const char *module = place->module || has_line ? place->module : place->file;
    if (module && is_framework_module(module))
        return OWNER_FRAMEWORK_NATIVE;
    if (has_line)
        return find_component(place->file, system_sources) ? OWNER_FRAMEWORK_NATIVE
                                                           : OWNER_USER_NATIVE;
    if (!module || matches_any(place->function, g_str_has_prefix, runtime_functions))
        return OWNER_FRAMEWORK_NATIVE;
    return OWNER_USER_NATIVE_NO_LINE;
}

void place_append(GString *out, const struct place *place, bool whole_path)
{
    bool has_line = place->file && place->line > 0;
    const char *path = has_line || !place->module ? place->file : place->module;
    if (!path)
        path = "?";
    if (!whole_path)
        path = last_name(path);
    bool has_function = place->function && *place->function;
    if (has_line)
        g_string_append_printf(out, "%s:%" PRIu64, path, place->line);
    else if (place->module)
        g_string_append_printf(out, "%s+0x%" PRIx64, path, place->address);
    else
        g_string_append(out, path);
    if (has_function)
        g_string_append_printf(out, " in %s", place->function);
}
