// The fixed parts of a written program.
#include "replay/source/writer.h"

// clang-format off
#define HEADING \
"// Written by nccltape from a recording%s%s.\n" \
"//   build: cc repro.c -o repro -I/usr/local/cuda/include -L/usr/local/cuda/lib64/stubs -lcuda -lnccl\n" \
"//   run:   ./repro [SECONDS]     starts its own ranks, which share GPUs if there are too few\n" \
"//   or:    srun -n %zu ./repro, mpirun -n %zu ./repro     in a folder that all nodes share\n" \
"// Its status is 1 after a failed call, wrong data, or a call that takes more than SECONDS (30).\n" \
"#include <cuda.h>\n" \
"#include <fcntl.h>\n" \
"#include <nccl.h>\n" \
"#include <signal.h>\n" \
"#include <stdio.h>\n" \
"#include <stdlib.h>\n" \
"%s" \
"#include <sys/wait.h>\n" \
"#include <unistd.h>\n" \
"\n" \
"enum { RANKS = %zu };\n" \
"static volatile int rank, line, failed, seconds = 30;\n" \
"static char job[200];\n"

#define CHECKING \
"\n" \
"#define CHECK(call) check((line = __LINE__, alarm(seconds), (int)(call)))\n" \
"static void check(int error) {\n" \
"    if (error%s) dprintf(2, \"rank %%d: error %%d in line %%d\\n\", rank, error, line), _exit(1);\n" \
"}\n" \
"static void hung(int signal) {\n" \
"    (void)signal, dprintf(2, \"rank %%d: hung in line %%d\\n\", rank, line), _exit(1);\n" \
"}\n"

#define MEETING \
"\n" \
"// The first rank to come makes the id. The others read it from a file.\n" \
"static ncclUniqueId unique_id(int n) {\n" \
"    static int uses[%u];\n" \
"    char path[256];\n" \
"    ncclUniqueId id;\n" \
"    snprintf(path, sizeof path, \"%%s.%%d.%%d\", job, n, uses[n]++);\n" \
"    int fd = open(path, O_CREAT | O_EXCL | O_WRONLY, 0600), done = fd >= 0;\n" \
"    if (done) check(ncclGetUniqueId(&id) || write(fd, &id, sizeof id) != sizeof id || close(fd));\n" \
"    for (; !done; close(fd), usleep(1000)) done = read(fd = open(path, O_RDONLY), &id, sizeof id) == sizeof id;\n" \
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
"// By type: an element's bytes, and the bits of its fraction.\n"
"static const int widths[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1}, fractions[12] = {[6] = 10, 23, 52, 7, 3, 2};\n"
"struct data { char *mirror; size_t count; int type, seed, how, who; size_t first; int line; };\n"
"static uint64_t mix(uint64_t x) {\n"
"    x = (x ^ x >> 31) * 0x9e3779b97f4a7c15u;\n"
"    return (x ^ x >> 29) * 0xbf58476d1ce4e5b9u >> 11;\n"
"}\n";

static const char exact_data[] =
"\n"
"// FILL writes the input of rank `who`. FROM expects that rank's input, from element `first` on. The\n"
"// others expect what `who` ranks' inputs make. Inputs are small, so that sums are exact.\n"
"enum { FILL, FROM, GATHER, SUM, MAXIMUM, MINIMUM };\n"
"static unsigned input(const struct data *d, int of, size_t i) {\n"
"    unsigned limit = fractions[d->type] && fractions[d->type] < 6 ? 2u << fractions[d->type] : 127;\n"
"    unsigned value = mix(mix(i) + d->seed * 4096 + of) % 64;\n"
"    return !fractions[d->type] ? value : (i + of) % RANKS < limit / 2 ? value % 3 : 0;\n"
"}\n"
"static void visit(void *argument) {\n"
"    const struct data *d = argument;\n"
"    size_t wrong = 0, first = 0, width = widths[d->type], each = d->how == GATHER ? d->count / d->who : d->count;\n"
"    for (size_t i = 0; i < d->count; i++) {\n"
"        uint64_t n = input(d, d->how <= FROM ? d->who : (int)(i / each), d->first + i % each);\n"
"        for (int of = 1; d->how >= SUM && of < d->who; of++) {\n"
"            unsigned other = input(d, of, d->first + i);\n"
"            n = d->how == SUM ? n + other : (other > n) == (d->how == MAXIMUM) ? other : n;\n"
"        }\n"
"        int fraction = fractions[d->type], top = 63 - __builtin_clzll(n | 1);\n"
"        if (fraction && n) n = (((1ull << (8 * width - fraction - 2)) - 2 + top) << fraction) + (n << fraction >> top);\n"
"        if (d->how == FILL) memcpy(d->mirror + i * width, &n, width);\n"
"        else if (memcmp(d->mirror + i * width, &n, width) && !wrong++) first = i;\n"
"    }\n"
"    if (wrong) failed = dprintf(2, \"rank %d: %zu wrong in line %d, the first at %zu\\n\", rank, wrong, d->line, first);\n"
"}\n";

#define RANDOM_DATA \
"\n" \
"// FILL writes the same random input of rank `who` each time. COMPARE expects the same output as the\n" \
"// first time that `who` was given, and prints its hash then, for comparing two runs.\n" \
"enum { FILL, COMPARE };\n" \
"static void visit(void *argument) {\n" \
"    static uint64_t earlier[%u];\n" \
"    const struct data *d = argument;\n" \
"    uint64_t hash = 1, width = widths[d->type], fraction = fractions[d->type];\n" \
"    for (size_t i = 0; i < d->count; i++) {\n" \
"        uint64_t n = (((1ull << (8 * width - fraction - 2)) - 2) << fraction) + mix(mix(i) + d->who) %% (2ull << fraction);\n" \
"        memcpy(d->how == FILL ? d->mirror + i * width : (char *)&n, d->how == FILL ? (char *)&n : d->mirror + i * width, width);\n" \
"        hash = mix(hash + n) + 1;\n" \
"    }\n" \
"    if (d->how == FILL) return;\n" \
"    if (!earlier[d->who]) printf(\"rank %%d: result %%016llx in line %%d\\n\", rank, (unsigned long long)(earlier[d->who] = hash), d->line);\n" \
"    if (earlier[d->who] != hash) failed = dprintf(2, \"rank %%d: a different result in line %%d\\n\", rank, d->line);\n" \
"}\n"

static const char data_calls[] =
"\n"
"// Fills or checks a buffer in the order of stream `s`; the host does not wait. A checked one is spoilt.\n"
"#define data(s, buffer, ...) queue(stream[s], (CUdeviceptr)(buffer), (struct data){mirror[s], __VA_ARGS__, __LINE__})\n"
"static void queue(CUstream on, CUdeviceptr buffer, struct data d) {\n"
"    size_t bytes = d.count * widths[d.type];\n"
"    line = d.line;\n"
"    if (d.how != FILL) check(cuMemcpyDtoHAsync(d.mirror, buffer, bytes, on));\n"
"    check(cuLaunchHostFunc(on, visit, memcpy(malloc(sizeof d), &d, sizeof d)));\n"
"    check(d.how == FILL ? cuMemcpyHtoDAsync(buffer, d.mirror, bytes, on) : cuMemsetD8Async(buffer, 0x4b, bytes, on));\n"
"}\n";

static const char starting[] =
"\n"
"static const char *either(const char *slurm, const char *mpi) {\n"
"    return getenv(mpi) || !getenv(\"SLURM_STEP_ID\") ? getenv(mpi) : getenv(slurm);\n"
"}\n"
"int main(int argc, char **argv) {\n"
"    const char *tasks = either(\"SLURM_NTASKS\", \"OMPI_COMM_WORLD_SIZE\");\n"
"    int local = 0, gpus = 0, status = 0;\n"
"    CUcontext context;\n"
"    if (argc > 1) seconds = atoi(argv[1]);\n"
"    if (tasks && atoi(tasks) > 1) {\n"
"        if (atoi(tasks) != RANKS) return dprintf(2, \"start %d tasks\\n\", RANKS), 2;\n"
"        rank = atoi(either(\"SLURM_PROCID\", \"OMPI_COMM_WORLD_RANK\"));\n"
"        local = atoi(either(\"SLURM_LOCALID\", \"OMPI_COMM_WORLD_LOCAL_RANK\"));\n"
"        snprintf(job, sizeof job, \"repro-id.%s.%s\", either(\"SLURM_JOB_ID\", \"PMIX_NAMESPACE\"), either(\"SLURM_STEP_ID\", \"OMPI_COMM_WORLD_SIZE\"));\n"
"    } else {\n"
"        char folder[] = \"/tmp/repro-XXXXXX\";\n"
"        check(!mkdtemp(folder) || setenv(\"NCCL_SOCKET_IFNAME\", \"lo\", 0) || setenv(\"NCCL_IB_DISABLE\", \"1\", 0));\n"
"        snprintf(job, sizeof job, \"%s/id\", folder);\n"
"        while (rank < RANKS && fork()) local = ++rank;\n"
"        while (rank == RANKS && wait(&status) > 0) failed |= status;\n"
"        if (rank == RANKS) return snprintf(job, sizeof job, \"rm -r %s\", folder), system(job) || failed ? puts(\"FAILED\"), 1 : (puts(\"ok\"), 0);\n"
"    }\n"
"    signal(SIGALRM, hung);\n"
"    setenv(\"CUDA_DEVICE_MAX_CONNECTIONS\", \"32\", 0), setenv(\"NCCL_RAS_ENABLE\", \"0\", 0);\n"
"    CHECK(cuInit(0) || cuDeviceGetCount(&gpus) || cuDevicePrimaryCtxRetain(&context, local % gpus) || cuCtxSetCurrent(context));\n"
"    char host[32]; // ranks may share a GPU if NCCL takes them to be on different hosts\n"
"    if (local >= gpus) snprintf(host, sizeof host, \"fold%d\", rank), setenv(\"NCCL_HOSTID\", host, 1);\n"
"    play();\n"
"    alarm(0), sleep(1); // NCCL may still be sending for its peers\n"
"    return failed != 0;\n"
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
    g_string_append(out, program->configs[0] ? "static ncclConfig_t config;\n" : "");
    g_string_append(out, program->configs[1] ? "static ncclCollConfig_t call_config;\n" : "");
}

void frame_print(const struct program *program, GString *out)
{
    bool has_data = program->sizes[ARRAY_MIRROR] > 0;
    g_string_append_printf(
        out, HEADING, fact_phrase(program, FACT_SCRIPT_VERSION, " on NCCL ").text,
        fact_phrase(program, FACT_SCRIPT_FAILURE, " that showed ").text, program->ranks,
        program->ranks, has_data ? "#include <string.h>\n" : "", program->ranks);
    print_arrays(program, out);
    g_string_append_printf(out, CHECKING,
                           program->nonblocking ? " && error != ncclInProgress" : "");
    if (program->meeting_count)
        g_string_append_printf(out, MEETING, program->meeting_count);
    g_string_append(out, program->nonblocking ? settling : "");
    if (has_data) {
        g_string_append(out, elements);
        if (program->data == DATA_RANDOM)
            g_string_append_printf(out, RANDOM_DATA, MAX(program->shapes, 1));
        else
            g_string_append(out, exact_data);
        g_string_append(out, data_calls);
    }
    g_string_append(out, "\n// The recorded calls.\nstatic void play(void) {\n");
    lines_print(program->lines, out);
    g_string_append(out, "}\n");
    g_string_append(out, starting);
}
