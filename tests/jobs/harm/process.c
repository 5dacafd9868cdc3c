// Descriptors, children, signals, threads and exits.
#include "tests/jobs/harm/harm.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

// Long enough for the shim's threads to write to the tape.
enum { FLUSH_MS = 200, DESCRIPTORS = 32 };

// Then opens files of its own under the same numbers, which nobody else may touch.
SCENARIO(close_descriptors)
{
    struct call call = work_begin(job);
    work(job, call, 5);
    closefrom(STDERR_FILENO + 1);
    int own[DESCRIPTORS];
    for (int i = 0; i < DESCRIPTORS; i++)
        EXPECT((own[i] = memfd_create("own", 0)) == STDERR_FILENO + 1 + i);
    work(job, call, 5);
    job_sleep(FLUSH_MS);
    struct stat status;
    for (int i = 0; i < DESCRIPTORS; i++)
        EXPECT(fstat(own[i], &status) == 0 && status.st_size == 0);
    work_end(job, call);
}

// For one rank, which needs no file to meet others.
BARE_SCENARIO(no_descriptors)
{
    EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS}) == 0);
    while (dup(STDERR_FILENO) >= 0)
        continue;
    struct call call = work_begin(job);
    work(job, call, 10);
    work_end(job, call);
}

// Leaves its folder and clears its environment.
SCENARIO(wander)
{
    struct call call = work_begin(job);
    work(job, call, 5);
    EXPECT(chdir("/") == 0 && clearenv() == 0);
    work(job, call, 5);
    work_end(job, call);
}

static void expect_success(pid_t child)
{
    int status;
    EXPECT(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void *fork_often(void *unused)
{
    for (int i = 0; i < 10; i++) {
        pid_t child = fork();
        if (child == 0) {
            // CUDA cannot be used here, but its hooks are still called.
            cuCtxSynchronize();
            NCCL(ncclGroupStart());
            NCCL(ncclGroupEnd());
            (i % 2 ? exit : _exit)(0);
        }
        expect_success(child);
    }
    return unused;
}

SCENARIO(children)
{
    struct call call = work_begin(job);
    pthread_t forker;
    EXPECT(pthread_create(&forker, NULL, fork_often, NULL) == 0);
    work(job, call, 5);
    pthread_join(forker, NULL);
    // A program that is started must inherit no descriptor of the shim's.
    char *const list[] = {"sh", "-c", "echo result $(ls /proc/self/fd | wc -l)", NULL};
    pid_t child;
    EXPECT(posix_spawnp(&child, "sh", NULL, NULL, list, environ) == 0);
    expect_success(child);
    EXPECT(wait(NULL) < 0 && errno == ECHILD);
    work(job, call, 5);
    work_end(job, call);
}

// The process becomes another program, and runs no exit handler.
SCENARIO(exec)
{
    struct call call = work_begin(job);
    work(job, call, 10);
    work_end(job, call);
    job_barrier(job);
    execlp("true", "true", NULL);
    EXPECT(false);
}

static void ignore(int signal)
{
    (void)signal;
}

static void print_signal_state(void)
{
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    printf("result");
    for (int signal = 1; signal < SIGSYS; signal++) {
        struct sigaction action;
        sigaction(signal, NULL, &action);
        printf(" %d%d", action.sa_handler != SIG_DFL, sigismember(&mask, signal));
    }
    puts("");
}

// Timer signals interrupt system calls, from before the first NCCL call on.
BARE_SCENARIO(signals)
{
    EXPECT(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL) == 0);
    EXPECT(setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL) == 0);
    struct call call = work_begin(job);
    work(job, call, 10);
    EXPECT(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0);
    print_signal_state();

    // This ends the process if a thread of the shim's accepts it.
    sigset_t own;
    sigemptyset(&own);
    sigaddset(&own, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &own, NULL);
    kill(getpid(), SIGUSR1);
    job_sleep(20);
    EXPECT(sigwaitinfo(&own, NULL) == SIGUSR1);
    work_end(job, call);
}

static void *call_while_cancelled(void *returned)
{
    pthread_cancel(pthread_self());
    errno = EDOM;
    ncclGroupStart();
    ncclGroupEnd();
    *(bool *)returned = errno == EDOM;
    pthread_testcancel();
    return NULL;
}

// The call that starts the recording is no cancellation point, and leaves errno alone.
BARE_SCENARIO(cancel)
{
    pthread_t thread;
    bool returned = false;
    EXPECT(pthread_create(&thread, NULL, call_while_cancelled, &returned) == 0);
    pthread_join(thread, NULL);
    EXPECT(returned);
    struct call call = work_begin(job);
    work(job, call, 10);
    work_end(job, call);
}

static void *exit_now(void *unused)
{
    (void)unused;
    exit(0);
}

static void exit_on_signal(int signal)
{
    (void)signal;
    exit(0); // NOLINT(bugprone-signal-handler): jobs do this.
}

// by=thread|signal calls exit() while this thread is in and out of hooks.
SCENARIO(sudden_exit)
{
    struct call call = work_begin(job);
    work(job, call, 10);
    work_end(job, call);
    job_barrier(job);
    pthread_t thread;
    if (job_chose("by", "signal")) {
        signal(SIGALRM, exit_on_signal);
        ualarm(1000, 0);
    } else {
        EXPECT(pthread_create(&thread, NULL, exit_now, NULL) == 0);
    }
    for (;;) {
        ncclGroupStart();
        ncclGroupEnd();
    }
}

static struct job left_behind;

// Runs after the driver's own exit handler. The calls may fail, but must return.
__attribute__((destructor)) static void call_after_teardown(void)
{
    if (!left_behind.world)
        return;
    CUevent event = NULL;
    cuEventCreate(&event, 0);
    cuEventRecord(event, left_behind.stream);
    cuStreamSynchronize(left_behind.stream);
    cuCtxSynchronize();
    ncclCommDestroy(left_behind.world);
    cuStreamDestroy(left_behind.stream);
    puts("result late");
}

SCENARIO(late_calls)
{
    struct call call = work_begin(job);
    work(job, call, 10);
    work_end(job, call);
    left_behind = *job;
    job->world = NULL;
}

// The context goes, and with it the memory that the shim had in it. Then the work starts again.
BARE_SCENARIO(reset_device)
{
    for (int life = 0; life < 2; life++) {
        struct call call = work_begin(job);
        work(job, call, 5);
        work_end(job, call);
        NCCL(ncclCommDestroy(job->world));
        job->world = NULL;
        CUDA(cuDevicePrimaryCtxReset(job->device));
        job_sleep(FLUSH_MS / 4);
        CUDA(cuDevicePrimaryCtxRetain(&job->context, job->device));
        CUDA(cuCtxSetCurrent(job->context));
        job->stream = job_stream();
    }
}

static struct job *current_job;
static struct call current_call;

static void work_in_plugin(void)
{
    work(current_job, current_call, 1);
}

// Twice loads and unloads library=PATH, in C++, which calls back while it unwinds an exception.
SCENARIO(plugin)
{
    current_job = job;
    current_call = work_begin(job);
    for (int life = 0; life < 2; life++) {
        void *library = dlopen(job_text("library", ""), RTLD_NOW | RTLD_LOCAL);
        EXPECT(library);
        int (*throw_and_catch)(void (*)(void)) = dlsym(library, "throw_and_catch");
        EXPECT(throw_and_catch && throw_and_catch(work_in_plugin) == 7);
        EXPECT(dlclose(library) == 0);
        work(job, current_call, 3);
    }
    work_end(job, current_call);
}
