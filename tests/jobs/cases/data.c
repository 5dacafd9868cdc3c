// Programs whose data goes wrong, by their own doing or by the injector's.
#include "tests/jobs/job.h"

#include <math.h>
#include <string.h>

enum { STEPS = 5, FAULTY_STEP = 2, HALF_40000 = 0x78e2, HALF_ONE = 0x3c00 };

static struct call in_place(struct call call)
{
    call.recv = call.send;
    return call;
}

// Each step feeds the next. The culprit's input turns value=nan|inf, or else is wrong in its last
// places, as from a faulty GPU.
SCENARIO(train)
{
    struct call call = in_place(job_call(job));
    float *weight = (float *)call.send + call.count / 2, value;
    for (int step = 0; step < STEPS; step++) {
        job_read(job, &value, weight, sizeof value);
        if (job_faulty(job) && step == FAULTY_STEP)
            value = job_chose("value", "nan")   ? NAN
                    : job_chose("value", "inf") ? INFINITY
                                                : value * 1.00001F;
        job_write(job, weight, &value, sizeof value);
        ISSUE(call); // at fault
    }
    job_print_result(job, call.recv, call.count * sizeof(float));
}

SCENARIO(overflow)
{
    struct call call = in_place(job_call(job));
    call.type = ncclFloat16;
    uint16_t half = job_has_fault() ? HALF_40000 : HALF_ONE;
    job_write(job, call.send, &half, sizeof half);
    for (int step = 0; step < 3; step++)
        ISSUE(call); // at fault
}

SCENARIO(two_sends)
{
    struct call calls[2] = {job_call_of(job, 100000), job_call_of(job, 100000)};
    NCCL(ncclGroupStart());
    for (int i = 0; i < 2; i++) {
        calls[i].type = ncclInt32;
        if (job->rank == 0)
            NCCL(SEND_TO(calls[i], 1));
        if (job->rank == 1)
            NCCL(RECV_FROM(calls[i], 0)); // at fault
    }
    NCCL(ncclGroupEnd());
}

// steps=3 in-place calls on fresh data, as nccl-tests makes them.
SCENARIO(in_place)
{
    for (int step = 0; step < job_number("steps", 3); step++) {
        struct call call = in_place(job_call(job));
        ISSUE(call); // at fault
    }
}

// One call of each function; all but Send have an output on rank 0.
SCENARIO(every_function)
{
    for (enum record_type function = RECORD_ALL_REDUCE; is_collective(function); function++) {
        struct call call = job_call(job);
        call.function = function;
        ISSUE(call);
        job_print_result(job, call.recv, call.count * datatype_size(call.type));
    }
    job_connect_ring(job, job->world);
}

struct float_layout {
    ncclDataType_t type;
    int mantissa_bits;
    int exponent_bits;
    int largest_exponent; // low enough that a sum over 8 ranks is finite
};

// Magnitudes halve in likelihood as they double, from the subnormal range up.
static uint16_t heavy_tailed(struct job *job, const struct float_layout *layout, int floor)
{
    uint64_t bits = job_random(job);
    int exponent = floor + __builtin_ctzll(job_random(job) | 1ULL << 63);
    if (exponent > layout->largest_exponent)
        exponent = layout->largest_exponent;
    uint16_t sign = (bits >> 63) << (layout->exponent_bits + layout->mantissa_bits);
    return sign | exponent << layout->mantissa_bits | (bits & ((1 << layout->mantissa_bits) - 1));
}

enum { POOL_ELEMENTS = 1 << 15, COUNT_MAX = 256, SCALES = 4 };

static void *heavy_tailed_pool(struct job *job, const struct float_layout *layout, int scale)
{
    size_t width = datatype_size(layout->type);
    uint8_t data[POOL_ELEMENTS * sizeof(uint16_t)];
    int floor = scale * layout->largest_exponent / SCALES;
    for (size_t i = 0; i < POOL_ELEMENTS; i++)
        memcpy(data + i * width, &(uint16_t){heavy_tailed(job, layout, floor)}, width);
    void *pool = job_allocate(sizeof data);
    job_write(job, pool, data, POOL_ELEMENTS * width);
    return pool;
}

// steps=16 correct sums and averages of small floats, of changing count, scale and function.
SCENARIO(heavy_tails)
{
    static const struct float_layout layouts[] = {
        {ncclBfloat16, 7, 8, 200},
        {ncclFloat16, 10, 5, 26},
        {ncclFloat8e4m3, 3, 4, 10},
        {ncclFloat8e5m2, 2, 5, 26},
    };
    enum { POOLS = 4 * SCALES };
    char *pools[POOLS];
    for (int i = 0; i < POOLS; i++)
        pools[i] = heavy_tailed_pool(job, &layouts[i % 4], i / 4);
    struct call call = job_call_of(job, COUNT_MAX);
    job_barrier(job);
    for (int step = 0; step < job_number("steps", POOLS); step++) {
        call.type = layouts[step % 4].type;
        call.op = step % 5 ? ncclSum : ncclAvg;
        call.function = RECORD_ALL_REDUCE + step % 3;
        call.count = 1 + step * 37 % (COUNT_MAX - 1);
        size_t first = step * 101 % (POOL_ELEMENTS - COUNT_MAX * job->size);
        call.send = pools[step % POOLS] + first * datatype_size(call.type);
        ISSUE(call);
    }
}
