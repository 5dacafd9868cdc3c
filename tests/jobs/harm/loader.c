// The dynamic loader's locks, which the shim takes where the job would not.
#include "tests/jobs/harm/harm.h"

#include <alloca.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_bool forked_enough;

static void record_from_depth(const struct job *job, CUevent event, size_t depth)
{
    *(volatile char *)alloca(depth) = 0;
    CUDA(cuEventRecord(event, job->stream));
}

// Each call has a stack that the shim has not met.
static void *call_from_new_stacks(void *data)
{
    const struct job *job = data;
    CUDA(cuCtxSetCurrent(job->context));
    CUevent event = job_event();
    for (size_t i = 0; !forked_enough; i++)
        record_from_depth(job, event, 16 + i % 50000 * 16);
    return NULL;
}

static int stop_at_once(struct dl_phdr_info *module, size_t size, void *data)
{
    (void)module, (void)size, (void)data;
    return 1;
}

// Each child takes the lock that loading a library needs, as a data loader's worker does.
SCENARIO(children_use_the_loader)
{
    pthread_t caller;
    EXPECT(pthread_create(&caller, NULL, call_from_new_stacks, job) == 0);
    for (int i = 0, status; i < 500; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(10);
            _exit(!dl_iterate_phdr(stop_at_once, NULL));
        }
        EXPECT(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    }
    forked_enough = true;
    pthread_join(caller, NULL);
}

static void *load(void *path)
{
    return dlopen(path, RTLD_NOW);
}

// The constructor of library=PATH makes the file "loading", and waits for the file "aborted".
SCENARIO(abort_during_dlopen)
{
    pthread_t loader;
    EXPECT(pthread_create(&loader, NULL, load, (void *)job_text("library", NULL)) == 0);
    while (access("loading", F_OK) != 0)
        job_sleep(5);
    NCCL(ncclCommAbort(job->world));
    job->world = NULL;
    EXPECT(close(creat("aborted", 0600)) == 0);
    pthread_join(loader, NULL);
}
