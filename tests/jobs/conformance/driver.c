// What the simulated driver claims of the real one. Run with one rank.
#include "tests/jobs/job.h"

#include <pthread.h>
#include <stdio.h>

static int surprises;

// Goes on after a surprise, so that one run on a GPU shows them all.
#define GIVES(call, code) note_result(call, CUDA_ERROR_##code, __LINE__)
#define DONE() EXPECT(surprises == 0)

static void note_result(CUresult actual, CUresult expected, int line)
{
    if (actual != expected)
        fprintf(stderr, "%s:%d: %d in place of %d\n", __FILE__, line, actual, expected);
    surprises += actual != expected;
}

static uint32_t *pinned_words(void)
{
    uint32_t *words;
    CUDA(cuMemHostAlloc((void **)&words, 2 * sizeof *words, 0));
    words[0] = words[1] = 0;
    return words;
}

// Holds the stream until the returned word is 1.
static volatile uint32_t *hold(CUstream stream)
{
    uint32_t *flag = pinned_words();
    CUDA(cuStreamWaitValue32(stream, (CUdeviceptr)flag, 1, CU_STREAM_WAIT_VALUE_GEQ));
    return flag;
}

BARE_SCENARIO(default_streams)
{
    CUstream blocking;
    CUevent on_legacy = job_event(), on_thread = job_event();
    CUresult (*record_per_thread)(CUevent, CUstream);
    CUDA(cuGetProcAddress("cuEventRecord", (void **)&record_per_thread, 12000,
                          CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL));
    CUDA(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    volatile uint32_t *flag = hold(blocking);
    CUDA(record_per_thread(on_thread, NULL));
    CUDA(cuEventSynchronize(on_thread));
    CUDA(cuEventRecord(on_legacy, NULL));
    SYNCHRONIZE(job);
    GIVES(cuEventQuery(on_legacy), NOT_READY);
    GIVES(cuStreamQuery(blocking), NOT_READY);
    *flag = 1;
    CUDA(cuEventSynchronize(on_legacy));
    CUDA(cuStreamQuery(blocking));
    DONE();
}

static void *query_event(void *event)
{
    GIVES(cuEventQuery(event), STREAM_CAPTURE_UNSUPPORTED);
    return NULL;
}

static void *query_event_relaxed(void *event)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUDA(cuThreadExchangeStreamCaptureMode(&mode));
    CUDA(cuEventQuery(event));
    return NULL;
}

static CUresult capture_beside(struct job *job, void *(*other_thread)(void *))
{
    CUevent event = job_event();
    CUgraph graph;
    pthread_t thread;
    CUDA(cuEventRecord(event, job->stream));
    SYNCHRONIZE(job);
    CUDA(cuStreamBeginCapture(job->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT(pthread_create(&thread, NULL, other_thread, event) == 0);
    pthread_join(thread, NULL);
    return cuStreamEndCapture(job->stream, &graph);
}

BARE_SCENARIO(capture_rules)
{
    CUgraph graph;
    CUdeviceptr memory;
    CUstream side = job_stream();
    void *words = job_allocate(4);
    CUDA(capture_beside(job, query_event_relaxed));
    GIVES(capture_beside(job, query_event), STREAM_CAPTURE_INVALIDATED);

    CUDA(cuStreamBeginCapture(job->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    GIVES(cuMemAlloc(&memory, 4), STREAM_CAPTURE_UNSUPPORTED);
    GIVES(cuStreamEndCapture(job->stream, &graph), STREAM_CAPTURE_INVALIDATED);

    CUDA(cuStreamBeginCapture(job->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    GIVES(cuStreamSynchronize(job->stream), STREAM_CAPTURE_UNSUPPORTED);
    GIVES(cuStreamEndCapture(job->stream, &graph), STREAM_CAPTURE_INVALIDATED);

    CUDA(cuStreamBeginCapture(job->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    job_order(job->stream, side);
    CUDA(cuMemsetD32Async((CUdeviceptr)words, 1, 1, side));
    GIVES(cuStreamEndCapture(job->stream, &graph), STREAM_CAPTURE_UNJOINED);
    DONE();
}

static void add_words(void *data)
{
    uint32_t *words = data;
    words[1] += words[0];
}

static CUgraph capture_addition(struct job *job, uint32_t *words, uint32_t value)
{
    CUgraph graph;
    CUstream side = job_stream();
    CUDA(cuStreamBeginCapture(job->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    job_order(job->stream, side);
    job_fill(job, side, words, 1, value);
    job_order(side, job->stream);
    CUDA(cuLaunchHostFunc(job->stream, add_words, words));
    CUDA(cuStreamEndCapture(job->stream, &graph));
    return graph;
}

BARE_SCENARIO(graph_life)
{
    uint32_t *words = pinned_words();
    CUgraph parent, clone;
    CUgraphNode node;
    CUgraphExec plain, nested;
    CUgraphExecUpdateResultInfo update;
    CUDA(cuGraphInstantiate(&plain, capture_addition(job, words, 1), 0));
    CUDA(cuGraphLaunch(plain, job->stream));
    CUDA(cuGraphExecUpdate(plain, capture_addition(job, words, 10), &update));
    CUDA(cuGraphLaunch(plain, job->stream));
    CUDA(cuGraphLaunch(plain, job->stream));
    CUDA(cuGraphCreate(&parent, 0));
    CUDA(cuGraphAddChildGraphNode(&node, parent, NULL, 0, capture_addition(job, words, 100)));
    CUDA(cuGraphClone(&clone, parent));
    CUDA(cuGraphDestroy(parent));
    CUDA(cuGraphInstantiate(&nested, clone, 0));
    CUDA(cuGraphLaunch(nested, job->stream));
    CUDA(cuGraphExecDestroy(nested));
    SYNCHRONIZE(job);
    EXPECT(words[1] == 121);
    GIVES(cuGraphExecUpdate(plain, clone, &update), GRAPH_EXEC_UPDATE_FAILURE);
    DONE();
}

BARE_SCENARIO(pointers)
{
    CUdeviceptr reserved, base;
    size_t page, size;
    unsigned type = 1;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, job->device}};
    CUmemAccessDesc rights = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    CUDA(cuMemGetAllocationGranularity(&page, &properties, 0));
    CUDA(cuMemAddressReserve(&reserved, 3 * page, 0, 0, 0));
    CUDA(cuMemCreate(&handle, page, &properties, 0));
    CUDA(cuMemMap(reserved, page, 0, handle, 0));
    CUDA(cuMemMap(reserved + page, page, 0, handle, 0));
    CUDA(cuMemSetAccess(reserved, 2 * page, &rights, 1));
    uint32_t word = 7, alias = 0;
    CUDA(cuMemcpyHtoD(reserved, &word, sizeof word));
    CUDA(cuMemcpyDtoH(&alias, reserved + page, sizeof alias));
    EXPECT(alias == word);
    CUDA(cuMemGetAddressRange(&base, &size, reserved + page + 8));
    EXPECT(base == reserved + page && size == page);
    GIVES(cuMemGetAddressRange(&base, &size, reserved + 2 * page), NOT_FOUND);

    CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    GIVES(cuPointerGetAttribute(&type, asked, (CUdeviceptr)&word), INVALID_VALUE);
    CUDA(cuPointerGetAttributes(1, &asked, (void *[]){&type}, (CUdeviceptr)&word));
    EXPECT(type == 0);
    CUdeviceptr plain = (CUdeviceptr)job_allocate(1000);
    CUDA(cuMemGetAddressRange(&base, &size, plain + 999));
    EXPECT(base == plain && size == 1000);
    GIVES(cuMemsetD8(plain, 0, 1001), INVALID_VALUE);
    DONE();
}

BARE_SCENARIO(sticky_error)
{
    CUdeviceptr memory;
    job_kernel(job, job->stream, "basic_fault", NULL);
    GIVES(cuStreamSynchronize(job->stream), ILLEGAL_ADDRESS);
    GIVES(cuMemAlloc(&memory, 4), ILLEGAL_ADDRESS);
    GIVES(cuCtxSynchronize(), ILLEGAL_ADDRESS);
    DONE();
    puts("faulted");
    job_sleep_forever();
}

// Prints whether a kernel on another stream runs while behind=event|kernel|programmatic waits.
BARE_SCENARIO(hardware_queue)
{
    CUfunction spin;
    uint64_t no_time = 0;
    uint32_t one = 1, *words = pinned_words();
    CUstream other = job_stream();
    CUDA(cuModuleGetFunction(&spin, job->kernels, "basic_spin"));
    job_fill(job, other, &words[1], 1, 0);
    CUDA(cuStreamSynchronize(other));

    job_kernel(job, job->stream, "basic_wait", (void *[]){&words, &one});
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, job->stream, &early, 0};
    config.numAttrs = job_chose("behind", "programmatic");
    if (job_chose("behind", "event"))
        CUDA(cuEventRecord(job_event(), job->stream));
    else
        CUDA(cuLaunchKernelEx(&config, spin, (void *[]){&no_time}, NULL));
    job_fill(job, other, &words[1], 1, 1);
    for (int waited = 0; waited < job_number("patience", 0) && cuStreamQuery(other); waited++)
        job_sleep(1);
    puts(cuStreamQuery(other) == CUDA_SUCCESS ? "ran" : "held up");
    __atomic_store_n(words, 1, __ATOMIC_RELEASE);
}
