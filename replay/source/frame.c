// The fixed parts of a written program. The recorded calls come first, and what they use after
// them.
#include "replay/source/writer.h"

#include <inttypes.h>

// clang-format off
#define HEADING \
"// Written by nccltape from a recording%s%s.\n" \
"//   build: cc repro.c -o repro -I/usr/local/cuda/include -L/usr/local/cuda/lib64/stubs -lcuda -lnccl\n" \
"//   run:   ./repro [SECONDS]     starts its own ranks, which share GPUs if there are too few\n" \
"//   or:    srun -n %zu ./repro, mpirun -n %zu ./repro     in a folder that all nodes share\n" \
"// Its status is 1 after a failed call, wrong data, or a call that takes more than SECONDS (30).\n" \
"#include <cuda.h>\n" \
"#include <glob.h>\n" \
"#include <nccl.h>\n" \
"#include <signal.h>\n" \
"#include <stdio.h>\n" \
"#include <stdlib.h>\n" \
"%s" \
"#include <sys/wait.h>\n" \
"#include <unistd.h>\n" \
"\n" \
"enum { RANKS = %zu };\n" \
"static volatile int rank, line, failed, seconds = 30;\n"

static const char declarations[] =
"#define CHECK(call) check((line = __LINE__, alarm(seconds), (int)(call)))\n"
"static void check(int error);\n"
"static ncclUniqueId unique_id(int number);\n";

static const char settle_declaration[] =
"static ncclResult_t settle(ncclComm_t volatile *which);\n";

#define DATA_DECLARATION \
"\n" \
"// data(stream, buffer, count, type, seed, how, who, first) fills or checks a buffer in stream order.\n" \
"%s" \
"struct data { char *buffer; size_t count; int type, seed, how, who; size_t first; char *copy; int line; };\n" \
"#define data(s, ...) queue(stream[s], (struct data){__VA_ARGS__, mirror[s], line = __LINE__})\n" \
"static void queue(CUstream on, struct data d);\n"

static const char exact_ways[] =
"// FILL writes the input of rank `who`, and FROM expects it. The rest expect what `who` ranks' inputs\n"
"// make. Each starts at element `first` of the inputs.\n"
"enum { FILL, FROM, GATHER, SUM, MAXIMUM, MINIMUM };\n";

static const char random_ways[] =
"// FILL writes the random input of rank `who`. COMPARE expects what it saw first for that `who`.\n"
"enum { FILL, COMPARE };\n";

#define SUPPORT \
"\n" \
"static void check(int error) {\n" \
"    if (!error%s) return;\n" \
"    dprintf(2, \"rank %%d: error %%d in line %%d\\n\", rank, error, line);\n" \
"    _exit(1);\n" \
"}\n" \
"\n" \
"static void hung(int signal) {\n" \
"    dprintf(2, \"rank %%d: hung in line %%d\\n\", rank, line);\n" \
"    _exit(signal != 0);\n" \
"}\n" \
"\n" \
"// The first rank to come makes the id, and the others read it from a file.\n" \
"static char job[200];\n" \
"static ncclUniqueId unique_id(int number) {\n" \
"    static int uses[%u];\n" \
"    char path[256];\n" \
"    ncclUniqueId id;\n" \
"    alarm(4 * seconds); // other ranks may still be starting\n" \
"    snprintf(path, sizeof path, \"%%s.%%d.%%d\", job, number, uses[number]++);\n" \
"    FILE *file = fopen(path, \"wx\");\n" \
"    if (file) check(ncclGetUniqueId(&id) || !fwrite(&id, sizeof id, 1, file) || fclose(file));\n" \
"    for (int whole = 0; !whole; usleep(1000)) {\n" \
"        check(!(file = fopen(path, \"r\")));\n" \
"        whole = fread(&id, sizeof id, 1, file);\n" \
"        fclose(file);\n" \
"    }\n" \
"    return id;\n" \
"}\n"

static const char settling[] =
"\n"
"// Waits for a communicator that does not block.\n"
"static ncclResult_t settle(ncclComm_t volatile *which) {\n"
"    ncclResult_t state = ncclInProgress;\n"
"    for (; state == ncclInProgress; usleep(20))\n"
"        if (*which) check(ncclCommGetAsyncError(*which, &state));\n"
"    return state;\n"
"}\n";

static const char elements[] =
"\n"
"// By type: the bytes of an element, and the bits of its fraction.\n"
"static const int widths[12] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};\n"
"static const int fractions[12] = {[6] = 10, 23, 52, 7, 3, 2};\n"
"static uint64_t bias(int type) { return (1ull << (8 * widths[type] - fractions[type] - 2)) - 1; }\n"
"static uint64_t mix(uint64_t x) { return ((x ^ x >> 29) + 1) * 0xbf58476d1ce4e5b9u >> 11; }\n";

static const char exact_data[] =
"\n"
"// Small whole numbers, and for floats few enough of them that their sum is exact in any order.\n"
"static unsigned input(const struct data *d, int of, size_t i) {\n"
"    unsigned value = mix(mix(i) + d->seed * 4096 + of) % 64;\n"
"    if (!fractions[d->type]) return value;\n"
"    return (i + of) % RANKS < 1ull << fractions[d->type] ? value % 3 : 0;\n"
"}\n"
"\n"
"static void visit(void *argument) {\n"
"    const struct data *d = argument;\n"
"    alarm(seconds);\n"
"    size_t wrong = 0, first = 0, each = d->how == GATHER ? d->count / d->who : d->count;\n"
"    int width = widths[d->type], fraction = fractions[d->type];\n"
"    for (size_t i = 0; i < d->count; i++) {\n"
"        uint64_t n = input(d, d->how <= FROM ? d->who : (int)(i / each), d->first + i % each);\n"
"        for (int of = 1; d->how >= SUM && of < d->who; of++) {\n"
"            unsigned other = input(d, of, d->first + i);\n"
"            if (d->how == SUM) n += other;\n"
"            else if ((other > n) == (d->how == MAXIMUM)) n = other;\n"
"        }\n"
"        int top = 63 - __builtin_clzll(n | 1);\n"
"        if (fraction && n) n = ((bias(d->type) + top - 1) << fraction) + (n << fraction >> top);\n"
"        if (d->how == FILL) memcpy(d->copy + i * width, &n, width);\n"
"        else if (memcmp(d->copy + i * width, &n, width) && !wrong++) first = i;\n"
"    }\n"
"    if (!wrong) return;\n"
"    failed = 1;\n"
"    dprintf(2, \"rank %d: %zu wrong in line %d, the first at %zu\\n\", rank, wrong, d->line, first);\n"
"}\n";

#define RANDOM_DATA \
"\n" \
"static void visit(void *argument) {\n" \
"    static uint64_t earlier[%u];\n" \
"    const struct data *d = argument;\n" \
"    alarm(seconds);\n" \
"    uint64_t hash = 1, width = widths[d->type], fraction = fractions[d->type];\n" \
"    for (size_t i = 0; i < d->count; i++) {\n" \
"        uint64_t n = ((bias(d->type) - 1) << fraction) + mix(mix(i) + d->who) %% (2ull << fraction);\n" \
"        if (d->how == FILL) memcpy(d->copy + i * width, &n, width);\n" \
"        else memcpy(&n, d->copy + i * width, width);\n" \
"        hash = hash * 0x9e3779b97f4a7c15u + n;\n" \
"    }\n" \
"    if (d->how == FILL || hash == earlier[d->who]) return;\n" \
"    const char *which = earlier[d->who] ? \"a different\" : \"the first\";\n" \
"    dprintf(2, \"rank %%d: %%s result, %%lx, in line %%d\\n\", rank, which, (long)hash, d->line);\n" \
"    if (earlier[d->who]) failed = 1;\n" \
"    else earlier[d->who] = hash;\n" \
"}\n"

static const char queueing[] =
"\n"
"// A buffer is spoilt after its check, so that it cannot pass the next one unchanged.\n"
"static void queue(CUstream on, struct data d) {\n"
"    size_t bytes = d.count * widths[d.type];\n"
"    if (d.how != FILL) check(cuMemcpyDtoHAsync(d.copy, (CUdeviceptr)d.buffer, bytes, on));\n"
"    check(cuLaunchHostFunc(on, visit, memcpy(malloc(sizeof d), &d, sizeof d)));\n"
"    if (d.how == FILL) check(cuMemcpyHtoDAsync((CUdeviceptr)d.buffer, d.copy, bytes, on));\n"
"    else check(cuMemsetD8Async((CUdeviceptr)d.buffer, 0x4b, bytes, on));\n"
"}\n";

static const char starting[] =
"\n"
"static int run_rank(int local_rank) {\n"
"    int gpus = 0;\n"
"    CUcontext context;\n"
"    signal(SIGALRM, hung);\n"
"    setenv(\"CUDA_DEVICE_MAX_CONNECTIONS\", \"32\", 0);\n"
"    setenv(\"NCCL_RAS_ENABLE\", \"0\", 0);\n"
"    check(cuInit(0) || cuDeviceGetCount(&gpus));\n"
"    check(cuDevicePrimaryCtxRetain(&context, local_rank % gpus) || cuCtxSetCurrent(context));\n"
"    char host[32]; // ranks may share a GPU if NCCL takes them to be on different hosts\n"
"    snprintf(host, sizeof host, \"fold%d\", rank);\n"
"    if (local_rank >= gpus) setenv(\"NCCL_HOSTID\", host, 1);\n"
"    play();\n"
"    alarm(0);\n"
"    sleep(1); // NCCL may still be sending for its peers\n"
"    return failed;\n"
"}\n"
"\n"
"static const char *given(const char *by_mpirun, const char *by_srun) {\n"
"    const char *value = getenv(by_mpirun) || !getenv(\"SLURM_STEP_ID\") ? getenv(by_mpirun) : getenv(by_srun);\n"
"    return value ? value : \"0\";\n"
"}\n"
"\n"
"int main(int argc, char **argv) {\n"
"    int tasks = atoi(given(\"OMPI_COMM_WORLD_SIZE\", \"SLURM_NTASKS\"));\n"
"    if (argc > 1) seconds = atoi(argv[1]);\n"
"    if (tasks > 1) {\n"
"        if (tasks != RANKS) return fprintf(stderr, \"start %d tasks\\n\", RANKS), 2;\n"
"        rank = atoi(given(\"OMPI_COMM_WORLD_RANK\", \"SLURM_PROCID\"));\n"
"        snprintf(job, sizeof job, \"repro-id.%s.%s\", given(\"PMIX_NAMESPACE\", \"SLURM_JOB_ID\"), given(\"\", \"SLURM_STEP_ID\"));\n"
"        return run_rank(atoi(given(\"OMPI_COMM_WORLD_LOCAL_RANK\", \"SLURM_LOCALID\")));\n"
"    }\n"
"    char folder[] = \"/tmp/repro-XXXXXX\";\n"
"    check(!mkdtemp(folder));\n"
"    snprintf(job, sizeof job, \"%s/id\", folder);\n"
"    setenv(\"NCCL_SOCKET_IFNAME\", \"lo\", 0);\n"
"    setenv(\"NCCL_IB_DISABLE\", \"1\", 0);\n"
"    for (; rank < RANKS; rank++)\n"
"        if (fork() == 0) return run_rank(rank);\n"
"    for (int status; wait(&status) > 0;) failed |= status != 0;\n"
"    glob_t ids = {0};\n"
"    snprintf(job, sizeof job, \"%s/*\", folder);\n"
"    for (glob(job, 0, NULL, &ids); ids.gl_pathc > 0;) unlink(ids.gl_pathv[--ids.gl_pathc]);\n"
"    rmdir(folder);\n"
"    puts(failed ? \"FAILED\" : \"ok\");\n"
"    return failed;\n"
"}\n";
// clang-format on

// Only letters and digits of the script's own facts get into a comment.
static struct code fact_phrase(const struct program *program, const char *name, const char *before)
{
    const char *text = g_hash_table_lookup(program->facts, name);
    bool plain = text && !text[strspn(text, G_CSET_a_2_z G_CSET_DIGITS "_.")];
    return plain ? code("%s%s", before, text) : code("%s", "");
}

static void print_arrays(const struct program *program, GString *out)
{
#define X(NAME, type, name)           \
    if (program->sizes[ARRAY_##NAME]) \
        g_string_append_printf(out, "static " type name "[%u];\n", program->sizes[ARRAY_##NAME]);
    ARRAY_TABLE(X)
#undef X
    if (program->mirror_bytes->len)
        g_string_append_printf(out, "static char *mirror[%u]; // each stream's data, on the host\n",
                               program->mirror_bytes->len);
    g_string_append(out, program->configs[0] ? "static ncclConfig_t config;\n" : "");
    g_string_append(out, program->configs[1] ? "static ncclCollConfig_t call_config;\n" : "");
}

static void print_play(const struct program *program, GString *out)
{
    g_string_append(out, "\n// The recorded calls.\nstatic void play(void) {\n");
    for (guint i = 0; i < program->mirror_bytes->len; i++) {
        uint64_t bytes = g_array_index(program->mirror_bytes, uint64_t, i);
        if (bytes)
            g_string_append_printf(
                out, "    CHECK(cuMemAllocHost((void **)&mirror[%u], %" PRIu64 "));\n", i, bytes);
    }
    lines_print(program->lines, out);
    g_string_append(out, "}\n");
}

void frame_print(const struct program *program, GString *out)
{
    bool has_data = program->mirror_bytes->len > 0, random = program->data == DATA_RANDOM;
    g_string_append_printf(
        out, HEADING, fact_phrase(program, FACT_SCRIPT_VERSION, " on NCCL ").text,
        fact_phrase(program, FACT_SCRIPT_FAILURE, " that showed ").text, program->ranks,
        program->ranks, has_data ? "#include <string.h>\n" : "", program->ranks);
    print_arrays(program, out);
    g_string_append(out, declarations);
    g_string_append(out, program->nonblocking ? settle_declaration : "");
    if (has_data)
        g_string_append_printf(out, DATA_DECLARATION, random ? random_ways : exact_ways);
    print_play(program, out);
    g_string_append_printf(out, SUPPORT, program->nonblocking ? " || error == ncclInProgress" : "",
                           MAX(program->meeting_count, 1));
    g_string_append(out, program->nonblocking ? settling : "");
    if (has_data) {
        g_string_append(out, elements);
        if (random)
            g_string_append_printf(out, RANDOM_DATA, MAX(program->shapes, 1));
        else
            g_string_append(out, exact_data);
        g_string_append(out, queueing);
    }
    g_string_append(out, starting);
}
