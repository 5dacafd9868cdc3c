#include "interpose/unwinder.h"
#include "format/facts.h"
#include "interpose/recorder.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <ucontext.h>
#define UNW_LOCAL_ONLY
#include <libunwind.h>

// libunwind's names are macros for symbols that carry the architecture.
#define QUOTED(name) #name
#define SYMBOL(name) QUOTED(name)

static struct {
    __typeof__(unw_init_local) *init;
    __typeof__(unw_step) *step;
    __typeof__(unw_get_reg) *get_register;
    __typeof__(unw_get_save_loc) *get_location;
    __typeof__(unw_flush_cache) *flush;
    unw_addr_space_t *space;
} unwind;

static atomic_bool usable;

// libunwind tests addresses by writing them to a pipe that it keeps open. Once a job has closed
// all descriptors, those numbers may be the job's own files. This descriptor is opened next to
// the pipe, and shares its fate.
static int canary;
static struct stat canary_status;

static void give_up(const char *sentence)
{
    recorder_fact(FACT_UNSEEN_PREFIX "native_stacks", sentence);
}

static bool load(void)
{
    // In the global scope it would take over C++ exceptions.
    void *library = dlopen("libunwind.so.8", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return false;
    unwind.init = dlsym(library, SYMBOL(unw_init_local));
    unwind.step = dlsym(library, SYMBOL(unw_step));
    unwind.get_register = dlsym(library, SYMBOL(unw_get_reg));
    unwind.get_location = dlsym(library, SYMBOL(unw_get_save_loc));
    unwind.flush = dlsym(library, SYMBOL(unw_flush_cache));
    unwind.space = dlsym(library, SYMBOL(unw_local_addr_space));
    return unwind.init && unwind.step && unwind.get_register && unwind.get_location &&
           unwind.flush && unwind.space;
}

void unwinder_start(void)
{
    if (!load()) {
        (void)dlerror();
        give_up("Native call stacks were not recorded: libunwind.so.8 could not be loaded.");
        return;
    }
    canary = memfd_create("nccltape", MFD_CLOEXEC);
    if (canary < 0 || fstat(canary, &canary_status)) {
        give_up("Native call stacks were not recorded: no file descriptor was free.");
        return;
    }
    usable = true;
    // The first walk opens the pipe.
    struct native_stack stack;
    unwinder_walk((uintptr_t)__builtin_frame_address(0), &stack);
}

static bool pipe_is_safe(void)
{
    struct stat status;
    if (!fstat(canary, &status) && status.st_ino == canary_status.st_ino &&
        status.st_dev == canary_status.st_dev)
        return true;
    if (atomic_exchange(&usable, false))
        give_up("New native call stacks were not recorded after the job closed the unwinder's "
                "file descriptors.");
    return false;
}

static uintptr_t return_slot(unw_cursor_t *cursor, uintptr_t stack_pointer)
{
#ifdef __aarch64__
    (void)stack_pointer;
    unw_save_loc_t location;
    if (unwind.get_location(cursor, UNW_AARCH64_X30, &location) || location.type != UNW_SLT_MEMORY)
        return 0;
    return location.u.addr;
#else
    (void)cursor;
    return stack_pointer - sizeof(uintptr_t);
#endif
}

void unwinder_walk(uintptr_t frame, struct native_stack *stack)
{
    stack->count = 0;
    if (!usable || !pipe_is_safe())
        return;
    ucontext_t context;
    unw_cursor_t cursor;
    // libunwind 1.6 repeats its system calls for as long as errno reads EINTR.
    errno = 0;
    if (getcontext(&context) || unwind.init(&cursor, (unw_context_t *)&context))
        return;
    while (stack->count < UNWINDER_FRAMES_MAX && unwind.step(&cursor) > 0) {
        unw_word_t address;
        unw_word_t stack_pointer;
        if (unwind.get_register(&cursor, UNW_REG_IP, &address) ||
            unwind.get_register(&cursor, UNW_REG_SP, &stack_pointer))
            return;
        if (!stack->count && stack_pointer <= frame)
            continue;
        stack->address[stack->count] = address;
        stack->slot[stack->count++] = return_slot(&cursor, stack_pointer);
    }
}

void unwinder_forget(void)
{
    if (usable)
        unwind.flush(*unwind.space, 0, 0);
}
