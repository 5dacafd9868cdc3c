// Jobs of one rank that overflow a small journal while the file "away" keeps the disk from them.
#include "tests/jobs/harm/harm.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { OVERFLOW_STEPS = 4000, RETRY_MS = 1000 };

static void take_disk(void)
{
    EXPECT(close(creat("away", 0600)) == 0);
}

static void return_disk(void)
{
    unlink("away");
}

// The disk comes back after the last call, and after the shim's own exit handler.
BARE_SCENARIO(overflow_at_exit)
{
    EXPECT(atexit(return_disk) == 0);
    struct call call = work_begin(job);
    take_disk();
    work(job, call, OVERFLOW_STEPS);
}

// The buffers that were used last in the overflow are used again after it.
SCENARIO(overflow_with_many_buffers)
{
    enum { BUFFERS = 1024 };
    static void *buffers[BUFFERS];
    struct call call = work_begin(job);
    for (int i = 0; i < BUFFERS; i++)
        buffers[i] = job_allocate(WORK_COUNT * sizeof(int32_t));
    take_disk();
    for (int step = 0; step < 4 * BUFFERS; step++) {
        call.send = call.recv = buffers[step % BUFFERS];
        ISSUE(call);
    }
    SYNCHRONIZE(job);
    return_disk();
    job_sleep(RETRY_MS);
    for (int i = BUFFERS - 64; i < BUFFERS; i++) {
        call.send = call.recv = buffers[i];
        ISSUE(call);
    }
}
