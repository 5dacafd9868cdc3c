// Compares the checksum kernel with the definition. With --large it adds the sizes that only a real
// GPU gets through quickly.
#include "tests/gauge/rig.h"
#include "tests/gauge/values.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define MIB ((size_t)1 << 20)

enum { COMPLAINTS_MAX = 30, RING_SLOTS = 1 << 16 };

// Memory on the GPU, and the same bytes on the host.
struct arena {
    CUdeviceptr device;
    char *host;
    size_t size;
};

static struct rig rig;
static bool large;
static uint64_t next_tag = 1;
static unsigned compared, wrong;

static bool same_sketch(const struct digest *got, const struct digest *want)
{
    if (!checksum_is_float(want->datatype))
        return memcmp(got->sketch.lane, want->sketch.lane, sizeof got->sketch.lane) == 0;
    double slack = want->norm * (want->datatype == DATATYPE_FLOAT64 ? 0x1p-38 : 0x1p-20);
    bool same = fabs(got->norm - want->norm) <= slack;
    for (int i = 0; i < CHECKSUM_LANES; i++)
        same &= fabs(got->sketch.bucket[i] - want->sketch.bucket[i]) <= slack;
    return same;
}

static void print_digest(const char *name, const struct digest *digest)
{
    printf("  %s parts %x hash %" PRIx64 " %" PRIx64 " nonfinite %" PRIu64 " norm %.9g sketch",
           name, digest->parts, digest->hash, digest->hash2, digest->nonfinite, digest->norm);
    for (int i = 0; i < CHECKSUM_LANES; i++)
        if (checksum_is_float(digest->datatype))
            printf(" %.9g", digest->sketch.bucket[i]);
        else
            printf(" %" PRIx64, digest->sketch.lane[i]);
    printf("\n");
}

static void compare(const struct arena *arena, struct checksum_span span, const struct digest *got)
{
    struct digest want;
    checksum_compute(span, span.address ? arena->host + (span.address - arena->device) : NULL,
                     &want);
    compared++;
    if (got->parts == want.parts && got->hash == want.hash && got->hash2 == want.hash2 &&
        got->nonfinite == want.nonfinite && same_sketch(got, &want))
        return;
    if (wrong++ >= COMPLAINTS_MAX)
        return;
    printf("%s at %" PRIx64 ": %u x %" PRIu64 " bytes from segment %u, keying %u, sketched %d\n",
           datatype_name(span.datatype), span.address, span.segments, span.segment_bytes,
           span.first_segment, span.keying, span.sketched);
    print_digest("got ", got);
    print_digest("want", &want);
}

static struct gauge_result collect(void)
{
    struct gauge_result result;
    uint64_t lost = 0;
    REQUIRE(gauge_collect(rig.gauge, &result, &lost) && lost == 0);
    return result;
}

// One launch. Every launch uses the same cells, so each must leave them clean.
static void check_spans(const struct arena *arena, const struct checksum_span *what, size_t count)
{
    struct gauge_span spans[GAUGE_SPANS_MAX] = {0};
    uint64_t first_tag = next_tag;
    for (size_t i = 0; i < count; i++)
        spans[i] = (struct gauge_span){next_tag++, what[i]};
    REQUIRE(gauge_launch(rig.gauge, rig.stream, GAUGE_CELLS - GAUGE_SPANS_MAX, spans, count,
                         next_tag % 3) == 0);
    CUDA(cuStreamSynchronize(rig.stream));
    bool seen[GAUGE_SPANS_MAX] = {false};
    for (size_t i = 0; i < count; i++) {
        struct gauge_result result = collect();
        uint64_t index = result.tag - first_tag;
        REQUIRE(index < count && !seen[index] && result.run == 0 && result.gpu_time != 0);
        seen[index] = true;
        compare(arena, what[index], &result.digest);
    }
}

static void fill(const struct arena *arena, size_t offset, size_t size, int datatype,
                 enum values kind)
{
    values_fill(arena->host + offset, size, datatype, kind, next_tag);
    CUDA(cuMemcpyHtoD(arena->device + offset, arena->host + offset, size));
}

static struct checksum_span plan(enum record_type type, bool output, uint64_t address, size_t bytes,
                                 int datatype, uint32_t nranks)
{
    return checksum_plan(type, output, address, bytes / datatype_size(datatype), datatype,
                         REDOP_SUM, nranks, nranks - 1, (int)nranks - 1);
}

// Nothing is mapped on either side of it, so reading past an end is a fault.
static struct arena fenced_arena(size_t size)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, rig.device}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr range;
    CUDA(cuMemAddressReserve(&range, size + 4 * MIB, 2 * MIB, 0, 0));
    CUDA(cuMemCreate(&handle, size, &properties, 0));
    CUDA(cuMemMap(range + 2 * MIB, size, 0, handle, 0));
    CUDA(cuMemSetAccess(range + 2 * MIB, size, &access, 1));
    struct arena arena = {range + 2 * MIB, NULL, size};
    arena.host = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(arena.host != MAP_FAILED);
    CUDA(cuMemsetD8(arena.device, 0, size));
    return arena;
}

// Sizes lie around a block, a tile with and without its margins, and one thread block's share.
static void check_sizes(const struct arena *arena, int datatype, enum values kind, size_t skew)
{
    static const size_t sizes[] = {0,    1,    8,    15,   16,    17,    40,    511,   2047,
                                   2048, 2056, 2079, 2080, 10000, 32768, 32784, 70001, 300008};
    size_t count = LENGTH(sizes) - (large ? 0 : 4);
    fill(arena, skew, sizes[count - 1], datatype, kind);
    struct checksum_span spans[2 * LENGTH(sizes)];
    for (size_t i = 0; i < 2 * count; i++)
        spans[i] = plan(i % 2 ? RECORD_BROADCAST : RECORD_ALL_REDUCE, true, arena->device + skew,
                        sizes[i / 2], datatype, 1);
    for (size_t done = 0, step = 1 + skew; done < 2 * count; done += step)
        check_spans(arena, spans + done, done + step < 2 * count ? step : 2 * count - done);
}

static void check_segments(const struct arena *arena, int datatype)
{
    static const enum record_type types[] = {RECORD_ALL_GATHER, RECORD_ALL_TO_ALL,
                                             RECORD_REDUCE_SCATTER};
    static const uint32_t shapes[][2] = {{1, 100},  {2, 4096},  {3, 5003},  {1024, 8},
                                         {37, 331}, {8, 65536}, {7, 99999}, {300, 4111}};
    size_t count = large ? LENGTH(shapes) : 5;
    fill(arena, 0, large ? 2 * MIB : 16384, datatype, VALUES_ORDINARY);
    for (size_t shape = 0; shape < count; shape++) {
        struct checksum_span spans[2 * LENGTH(types)];
        for (size_t i = 0; i < LENGTH(spans); i++)
            spans[i] = plan(types[i / 2], i % 2, arena->device + shape % 2 * 8, shapes[shape][1],
                            datatype, shapes[shape][0]);
        check_spans(arena, spans, LENGTH(spans));
    }
}

static void check_a_full_group_at_the_end(const struct arena *arena, int datatype)
{
    struct checksum_span spans[GAUGE_SPANS_MAX];
    size_t step = large ? 1033 : 33;
    size_t most = step * GAUGE_SPANS_MAX;
    fill(arena, arena->size - most, most, datatype, VALUES_ORDINARY);
    for (size_t i = 0; i < GAUGE_SPANS_MAX; i++) {
        size_t bytes = i * step - i * step % datatype_size(datatype);
        spans[i] =
            plan(RECORD_ALL_REDUCE, false, arena->device + arena->size - bytes, bytes, datatype, 1);
    }
    check_spans(arena, spans, GAUGE_SPANS_MAX);
}

// Enough for each warp to go round its loop several times.
static void check_whole_arena(const struct arena *arena, int datatype)
{
    size_t skew = datatype % 2 * 8;
    fill(arena, 0, arena->size, datatype, VALUES_ORDINARY);
    struct checksum_span span =
        plan(RECORD_ALL_REDUCE, false, arena->device + skew, arena->size - skew, datatype, 1);
    check_spans(arena, &span, 1);
}

static void check_above_4_gib(void)
{
    struct arena arena = fenced_arena(4200 * MIB);
    for (size_t offset = 0; offset < arena.size; offset += 512 * MIB)
        fill(&arena, offset, MIB, DATATYPE_FLOAT32, VALUES_ORDINARY);
    fill(&arena, arena.size - MIB, MIB, DATATYPE_FLOAT32, VALUES_ORDINARY);
    struct checksum_span spans[] = {
        plan(RECORD_ALL_REDUCE, false, arena.device + 4, arena.size - 4, DATATYPE_FLOAT32, 1),
        plan(RECORD_ALL_GATHER, true, arena.device, arena.size / 100, DATATYPE_UINT8, 100),
    };
    check_spans(&arena, spans, LENGTH(spans));
}

static void check_pinned_memory(void)
{
    struct arena arena = {.size = 100000};
    CUDA(cuMemHostAlloc((void **)&arena.host, arena.size, CU_MEMHOSTALLOC_DEVICEMAP));
    CUDA(cuMemHostGetDevicePointer(&arena.device, arena.host, 0));
    for (size_t skew = 0; skew <= 6; skew += 6) {
        values_fill(arena.host, arena.size, DATATYPE_BFLOAT16, VALUES_ORDINARY, skew);
        struct checksum_span span = plan(RECORD_ALL_REDUCE, false, arena.device + skew,
                                         arena.size - skew, DATATYPE_BFLOAT16, 1);
        check_spans(&arena, &span, 1);
    }
}

// As the shim lays it out: a digest, work that changes the buffer, and a trailing digest.
static void check_graph(const struct arena *arena)
{
    struct checksum_span span = plan(RECORD_ALL_REDUCE, false, arena->device, 99999, 0, 1);
    struct gauge_span before = {next_tag++, span};
    struct gauge_span after[] = {{next_tag++, span}, {next_tag++, {0}}};
    CUgraph graph;
    CUgraphExec exec;
    CUDA(cuStreamBeginCapture(rig.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    gauge_forget(rig_open_gauge());
    REQUIRE(gauge_launch(rig.gauge, rig.stream, 0, &before, 1, GAUGE_PLAIN) == 0);
    CUDA(cuMemsetD8Async(arena->device, 7, span.segment_bytes, rig.stream));
    REQUIRE(gauge_launch(rig.gauge, rig.stream, 1, &after[0], 1, GAUGE_TRAILING) == 0);
    REQUIRE(gauge_launch(rig.gauge, rig.stream, 2, &after[1], 1, GAUGE_TRAILING) == 0);
    CUDA(cuStreamEndCapture(rig.stream, &graph));
    CUDA(cuGraphInstantiateWithFlags(&exec, graph, 0));

    uint64_t time = 0;
    for (uint32_t run = 0; run < 3; run++) {
        fill(arena, 0, span.segment_bytes, DATATYPE_INT8, VALUES_ORDINARY);
        CUDA(cuGraphLaunch(exec, rig.stream));
        CUDA(cuStreamSynchronize(rig.stream));
        for (int i = 0; i < 3; i++) {
            struct gauge_result result = collect();
            REQUIRE(result.tag == before.tag + i && result.run == run && result.gpu_time >= time);
            time = result.gpu_time;
            compare(arena, i < 2 ? span : after[1].what, &result.digest);
            memset(arena->host, 7, span.segment_bytes);
        }
    }
    CUDA(cuGraphExecDestroy(exec));
    CUDA(cuGraphDestroy(graph));
}

static void check_lapping(void)
{
    enum { LAUNCHES = RING_SLOTS / GAUGE_SPANS_MAX + 3 };
    struct gauge_span marks[GAUGE_SPANS_MAX] = {0};
    for (int launch = 0; launch < LAUNCHES; launch++) {
        for (int i = 0; i < GAUGE_SPANS_MAX; i++)
            marks[i].tag = next_tag + launch;
        REQUIRE(gauge_launch(rig.gauge, rig.stream, 0, marks, GAUGE_SPANS_MAX, launch % 3) == 0);
    }
    CUDA(cuStreamSynchronize(rig.stream));
    struct gauge_result result;
    uint64_t lost = 0;
    uint64_t taken = 0;
    while (gauge_collect(rig.gauge, &result, &lost))
        REQUIRE(result.tag == next_tag + (lost + taken++) / GAUGE_SPANS_MAX);
    REQUIRE(taken == RING_SLOTS && lost == 3 * GAUGE_SPANS_MAX);
    next_tag += LAUNCHES;
}

int main(int argc, char **argv)
{
    large = argc > 1 && strcmp(argv[1], "--large") == 0;
    rig = rig_open();
    rig.gauge = rig_open_gauge();
    struct arena arena = fenced_arena(large ? 24 * MIB : 2 * MIB);

    for (int datatype = 0; datatype < DATATYPE_LIMIT; datatype++) {
        for (size_t skew = 0; skew < 16; skew++)
            for (int kind = 0; kind < VALUES_LIMIT; kind++)
                if (skew == 0 || (skew + datatype) % VALUES_LIMIT == (size_t)kind)
                    check_sizes(&arena, datatype, kind, skew);
        check_segments(&arena, datatype);
        check_a_full_group_at_the_end(&arena, datatype);
        if (large)
            check_whole_arena(&arena, datatype);
    }
    check_pinned_memory();
    check_graph(&arena);
    check_lapping();
    if (large)
        check_above_4_gib();

    printf("%u digests compared, %u wrong\n", compared, wrong);
    gauge_forget(rig.gauge);
    return wrong != 0;
}
