#include "interpose/track/nccl_library.h"
#include "interpose/base/first_time.h"
#include "interpose/base/lookup.h"
#include "interpose/base/module_lookup.h"
#include "interpose/health/health.h"
#include "interpose/track/thread.h"

#include <dlfcn.h>

struct nccl_library nccl_libraries[NCCL_LIBRARIES_MAX];
static _Atomic unsigned library_count;
static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;

static void *find(const char *name, void *handle, bool linked)
{
    if (linked)
        return lookup_direct(RTLD_NEXT, name) ?: (handle ? lookup_direct(handle, name) : NULL);
    void *address = lookup_as_job(handle, name);
    return is_in_shim(address) ? NULL : address;
}

static struct nccl_library *add(const struct nccl_functions *real,
                                const struct loaded_module *module)
{
    unsigned copy = library_count;
    for (unsigned i = library_count; i-- > 0;) {
        if (!memcmp(&nccl_libraries[i].real, real, sizeof(*real)))
            return &nccl_libraries[i];
        if (nccl_libraries[i].base == module->base)
            copy = i;
    }
    if (library_count == NCCL_LIBRARIES_MAX)
        return NULL;
    nccl_libraries[library_count] = (struct nccl_library){*real, copy, module->path, module->base};
    return &nccl_libraries[library_count++];
}

// `linked` looks where the loader would for a call by name, and then in `handle`.
static struct nccl_library *resolve(void *handle, bool linked)
{
    struct nccl_functions real;
#define X(name, ...) real.name = find(#name, handle, linked);
    NCCL_HOOK_TABLE(X)
    NCCL_BARE_HOOK_TABLE(X)
#undef X
#define X(type, name, parameters) real.name = find(#name, handle, linked);
    NCCL_QUERY_TABLE(X)
#undef X
    struct loaded_module module;
    if (!real.ncclGetErrorString || !loaded_module_of((void *)real.ncclGetErrorString, &module))
        return NULL;
    // The table must outlive the job's own handle.
    lookup_library(module.path);
    pthread_mutex_lock(&adding);
    struct nccl_library *library = add(&real, &module);
    pthread_mutex_unlock(&adding);
    if (!library && FIRST_TIME())
        recorder_warn("more than %d copies of NCCL are loaded; the later ones are not recorded",
                      NCCL_LIBRARIES_MAX);
    return library;
}

struct known_way {
    struct handle_entry entry;
    struct nccl_library *library;
};

// By the address of a call, by its module's dynamic section, or by a handle of dlopen().
static struct handle_map known_ways;

// These are the only locks that a forked child takes. Each change under them ends in one store, so
// what they guard is whole at any instant.
static void unlock_in_child(void)
{
    adding = known_ways.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void prepare_for_fork(void)
{
    pthread_atfork(NULL, NULL, unlock_in_child);
}

static struct nccl_library *recall(const void *key)
{
    struct known_way *known = handle_find(&known_ways, key);
    return known ? known->library : NULL;
}

static struct nccl_library *remember(const void *key, struct nccl_library *library)
{
    struct known_way *known = library ? handle_allocate(&known_ways, sizeof(*known)) : NULL;
    if (known) {
        known->library = library;
        if (handle_add(&known_ways, key, known) != known)
            handle_recycle(&known_ways, known);
    }
    return library;
}

struct nccl_library *nccl_library_for_handle(void *handle)
{
    // A closed handle's address may be given to another library.
    struct nccl_library *known = recall(handle);
    if (known && known->real.ncclGetErrorString == lookup_as_job(handle, "ncclGetErrorString"))
        return known;
    return remember(handle, resolve(handle, false));
}

// Once for each module, as this waits for any dlopen() under way, which a first abort must not.
static struct nccl_library *resolve_for_caller(const void *caller)
{
    struct loaded_module module = {.path = ""};
    loaded_module_of(caller, &module);
    struct nccl_library *library = recall(module.dynamic);
    if (library)
        return library;
    void *scope = *module.path ? lookup_library(module.path) : NULL;
    library = resolve(scope, true);
    if (scope)
        dlclose(scope);
    // After a tail call, the address is not that of the library that made the call.
    library = library ?: resolve(lookup_library("libnccl.so.2"), true);
    return module.dynamic ? remember(module.dynamic, library) : library;
}

struct nccl_library *nccl_library_for_caller(const void *caller)
{
    struct nccl_library *library = recall(caller);
    if (library)
        return library;
    int saved_errno = errno;
    library = remember(caller, resolve_for_caller(caller));
    errno = saved_errno;
    return library ?: (library_count ? nccl_libraries : NULL);
}

bool nccl_library_has_base(uintptr_t base)
{
    for (unsigned i = 0; i < library_count; i++)
        if (nccl_libraries[i].base == base && *nccl_libraries[i].path)
            return true;
    return false;
}

uint64_t nccl_library_version(const struct nccl_library *library)
{
    int code = 0;
    if (!library->real.ncclGetVersion || library->real.ncclGetVersion(&code) || code < 0)
        return 0;
    return (uint64_t)(code < 10000 ? code / 1000 * 10000 + code % 1000 : code);
}

void nccl_explain(const struct nccl_library *nccl, int result, struct record *record)
{
    const char *text = !nccl_accepted(result) && nccl->real.ncclGetLastError
                           ? nccl->real.ncclGetLastError(NULL)
                           : NULL;
    if (text && *text)
        record_set_bytes(record, FIELD_TEXT, text, strnlen(text, 1024));
}

int leave_nccl(const struct nccl_library *nccl, int result)
{
    struct record record;
    leave_init(&record, result);
    nccl_explain(nccl, result, &record);
    recorder_emit_timed(&record);
    if (!nccl_accepted(result))
        health_note_failure();
    return result;
}
