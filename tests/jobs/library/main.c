// Reads the command line, starts the ranks and runs their scenarios.
#include "tests/jobs/job.h"
#include "tests/sim/kernels/basic.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { SCENARIOS_MAX = 256, THREADS_MAX = 64 };

struct scenario_list {
    const struct scenario *items[SCENARIOS_MAX];
    int count;
};

static struct scenario_list known, chosen;
static char **parameters;

static void append(struct scenario_list *list, const struct scenario *scenario)
{
    EXPECT(list->count < SCENARIOS_MAX);
    list->items[list->count++] = scenario;
}

void job_register(const struct scenario *scenario)
{
    append(&known, scenario);
}

const char *job_text(const char *name, const char *fallback)
{
    size_t length = strlen(name);
    for (char **word = parameters; *word; word++)
        if (strncmp(*word, name, length) == 0 && (*word)[length] == '=')
            return *word + length + 1;
    return fallback;
}

static int64_t number_or(const char *text, int64_t fallback)
{
    return text ? strtoll(text, NULL, 0) : fallback;
}

int64_t job_number(const char *name, int64_t fallback)
{
    return number_or(job_text(name, NULL), fallback);
}

bool job_chose(const char *name, const char *value)
{
    return strcmp(job_text(name, ""), value) == 0;
}

bool job_faulty(const struct job *job)
{
    return job->rank == job_number("culprit", -1);
}

bool job_has_fault(void)
{
    return job_number("culprit", -1) >= 0;
}

static bool choose(char *names)
{
    for (const char *name; (name = strsep(&names, ","));) {
        int index = 0;
        while (index < known.count && strcmp(known.items[index]->name, name) != 0)
            index++;
        if (index == known.count)
            return false;
        append(&chosen, known.items[index]);
    }
    return true;
}

// Loading a kernel can wait for a running NCCL kernel, so all are loaded before there is one.
static void load_kernels(struct job *job)
{
    static const char *const names[] = {"basic_spin", "basic_wait", "basic_fill", "basic_fault"};
    CUDA(cuModuleLoadData(&job->kernels, basic_kernels));
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        CUfunction function;
        CUDA(cuModuleGetFunction(&function, job->kernels, names[i]));
    }
}

static void open_device(struct job *job)
{
    int devices;
    CUDA(cuDeviceGetCount(&devices));
    CUDA(cuDeviceGet(&job->device, number_or(getenv("LOCAL_RANK"), job->rank) % devices));
    CUDA(cuDevicePrimaryCtxRetain(&job->context, job->device));
    CUDA(cuCtxSetCurrent(job->context));
    job->stream = job_stream();
    load_kernels(job);
}

static void join_world(struct job *job)
{
    job->world = job_duplicate(job);
    job_ready();
}

static void *run_rank(void *argument)
{
    struct job *job = argument;
    job->random = (uint64_t)job_number("seed", 0) << 32 | job->rank;
    open_device(job);
    for (int i = 0; i < chosen.count; i++) {
        if (chosen.items[i]->needs_world && !job->world)
            join_world(job);
        if (chosen.count > 1 && job->rank == 0)
            printf("scenario %s\n", chosen.items[i]->name);
        chosen.items[i]->run(job);
        SYNCHRONIZE(job);
        // One rank's clean-up can wait for the whole GPU, so no other may start new work on it.
        if (i + 1 < chosen.count)
            job_barrier(job);
    }
    if (job->world)
        NCCL(ncclCommDestroy(job->world));
    return NULL;
}

static void run_threads(int count)
{
    struct job jobs[THREADS_MAX];
    pthread_t threads[THREADS_MAX];
    EXPECT(count <= THREADS_MAX);
    for (int rank = 0; rank < count; rank++) {
        jobs[rank] = (struct job){.rank = rank, .size = count};
        EXPECT(pthread_create(&threads[rank], NULL, run_rank, &jobs[rank]) == 0);
    }
    for (int rank = 0; rank < count; rank++)
        pthread_join(threads[rank], NULL);
}

int main(int argc, char **argv)
{
    if (argc < 2 || !choose(argv[1])) {
        fprintf(stderr, "usage: %s SCENARIO[,SCENARIO...] [NAME=VALUE...]\n", argv[0]);
        for (int i = 0; i < known.count; i++)
            puts(known.items[i]->name);
        return 2;
    }
    parameters = argv + 2;
    setvbuf(stdout, NULL, _IOLBF, 0);
    // Some scenarios crash on purpose.
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    CUDA(cuInit(0));
    int threads = number_or(getenv("JOB_THREADS"), 0);
    if (threads)
        run_threads(threads);
    else
        run_rank(&(struct job){.rank = number_or(getenv("RANK"), 0),
                               .size = number_or(getenv("WORLD_SIZE"), 1)});
    return 0;
}
