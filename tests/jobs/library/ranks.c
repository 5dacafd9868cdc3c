// How ranks find each other.
#include "tests/jobs/job.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { LONGEST_PAUSE_MS = 50 };

static void meeting_path(char path[PATH_MAX], unsigned meeting, int rank, const char *suffix)
{
    const char *folder = getenv("JOB_FOLDER");
    snprintf(path, PATH_MAX, "%s/meeting-%u-%d%s", folder ? folder : ".", meeting, rank, suffix);
}

static void post(const struct job *job, const void *data, size_t bytes)
{
    char draft[PATH_MAX], path[PATH_MAX];
    meeting_path(draft, job->meetings, job->rank, ".draft");
    meeting_path(path, job->meetings, job->rank, "");
    FILE *file = fopen(draft, "w");
    EXPECT(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
    EXPECT(rename(draft, path) == 0);
}

static void fetch(const struct job *job, int rank, void *data, size_t bytes)
{
    char path[PATH_MAX];
    meeting_path(path, job->meetings, rank, "");
    FILE *file;
    for (unsigned pause = 1; !(file = fopen(path, "r")); pause += pause < LONGEST_PAUSE_MS)
        job_sleep(pause);
    EXPECT(fread(data, 1, bytes, file) == bytes);
    fclose(file);
}

void job_share(struct job *job, int root, void *data, size_t bytes)
{
    if (job->rank != root)
        fetch(job, root, data, bytes);
    else if (job->size > 1)
        post(job, data, bytes);
    job->meetings++;
}

void job_barrier(struct job *job)
{
    char token = 0;
    post(job, &token, 1);
    for (int rank = 0; rank < job->size; rank++)
        fetch(job, rank, &token, 1);
    job->meetings++;
}

ncclUniqueId job_unique_id(struct job *job)
{
    ncclUniqueId id;
    if (job->rank == 0)
        NCCL(ncclGetUniqueId(&id));
    job_share(job, 0, &id, sizeof id);
    return id;
}

void job_connect(struct job *job, ncclComm_t comm)
{
    void *word = job_buffer(job, sizeof(int32_t));
    NCCL(ncclAllReduce(word, word, 1, ncclInt32, ncclSum, comm, job->stream));
    SYNCHRONIZE(job);
}

ncclComm_t job_split(struct job *job, int color)
{
    ncclComm_t comm;
    puts("connecting");
    NCCL(ncclCommSplit(job->world, color, job->rank, &comm, NULL));
    if (comm)
        job_connect(job, comm);
    puts("connected");
    return comm;
}

ncclComm_t job_duplicate(struct job *job)
{
    ncclComm_t comm;
    puts("connecting");
    NCCL(ncclCommInitRank(&comm, job->size, job_unique_id(job), job->rank));
    job_connect(job, comm);
    puts("connected");
    return comm;
}

int job_next(const struct job *job)
{
    return (job->rank + 1) % job->size;
}

int job_previous(const struct job *job)
{
    return (job->rank + job->size - 1) % job->size;
}

void job_ready(void)
{
    puts("ready");
}

void job_sleep(unsigned milliseconds)
{
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    while (nanosleep(&left, &left) != 0)
        continue;
}

void job_sleep_forever(void)
{
    for (;;)
        pause();
}
