// Matching calls whose arguments differ.
#include "tests/jobs/job.h"

enum { LARGE_COUNT = 1 << 20 };

static struct call with_difference(const struct job *job, struct call call)
{
    if (job_chose("differ", "count"))
        call.count = call.count == LARGE_COUNT ? 1024 : LARGE_COUNT;
    if (job_chose("differ", "last_element"))
        call.count--;
    if (job_chose("differ", "type"))
        call.type = call.type == ncclInt32 ? ncclFloat32 : ncclInt32;
    if (job_chose("differ", "op"))
        call.op = call.op == ncclMax ? ncclSum : ncclMax;
    if (job_chose("differ", "root"))
        call.root = (call.root + 1) % job->size;
    if (job_chose("differ", "function"))
        call.function =
            call.function == RECORD_ALL_REDUCE ? RECORD_REDUCE_SCATTER : RECORD_ALL_REDUCE;
    return call;
}

// differ=count|last_element|type|op|root|function, at step=2, perhaps grouped=1.
SCENARIO(arguments)
{
    struct call usual =
        job_chose("differ", "count") ? job_call_of(job, LARGE_COUNT) : job_call(job);
    usual.count = job_number("count", 1024);
    struct call companion = job_call_of(job, 64);
    bool grouped = job_number("grouped", 0);
    int faulty_step = job_number("step", 2);
    for (int step = 0; step < faulty_step + 2; step++) {
        bool faulty = job_faulty(job) && step == faulty_step;
        struct call call = faulty ? with_difference(job, usual) : usual;
        if (grouped) {
            NCCL(ncclGroupStart());
            ISSUE(companion);
        }
        ISSUE(call); // at fault
        if (grouped)
            NCCL(ncclGroupEnd());
        SYNCHRONIZE(job);
    }
}

// A ring of sends, of which the culprit's last receive is somewhat too long.
SCENARIO(long_receive)
{
    struct call call = job_call_of(job, 32);
    for (int step = 0; step < 3; step++) {
        size_t expected = job_faulty(job) && step == 2 ? 20 : 16;
        NCCL(ncclGroupStart());
        NCCL(ncclSend(call.send, 16, call.type, job_next(job), PLACE_OF(call)));
        NCCL(ncclRecv(call.recv, expected, call.type, job_previous(job), PLACE_OF(call)));
        NCCL(ncclGroupEnd());
        SYNCHRONIZE(job);
    }
}
