#include "interpose/gpu/context.h"
#include "format/contracts/settings.h"
#include "interpose/base/first_time.h"
#include "interpose/base/inlining.h"
#include "interpose/health/gpus.h"
#include "interpose/record/recorder.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static _Atomic(struct gpu *) gpus;

struct gpu *gpu_first(void)
{
    return gpus;
}

// Asks without bringing an idle context to life.
static CUcontext primary_context(CUdevice device)
{
    unsigned flags;
    int active = 0;
    CUcontext context = NULL;
    if (!driver.primary_state(device, &flags, &active) && active &&
        !driver.primary_retain(&context, device))
        driver.primary_release(device);
    return context;
}

static void define(CUdevice device)
{
    struct record record;
    record_init(&record, RECORD_GPU);
    record_set(&record, FIELD_ID, (uint64_t)device + 1);
    record_set_signed(&record, FIELD_DEVICE, device);
    char name[128] = "", pci[32] = "", uuid[48] = "GPU", *end = uuid + strlen(uuid);
    CUuuid bytes;
    if (!driver.device_name(name, sizeof(name) - 1, device))
        record_set_text(&record, FIELD_NAME, name);
    if (!driver.device_pci(pci, sizeof(pci) - 1, device))
        record_set_text(&record, FIELD_PCI, pci);
    if (driver.device_uuid && !driver.device_uuid(&bytes, device)) {
        for (int i = 0; i < 16; i++)
            end += sprintf(end, "%s%02x", i % 2 || i == 2 || i > 10 ? "" : "-",
                           (uint8_t)bytes.bytes[i]);
        record_set_text(&record, FIELD_UUID, uuid);
    }
    recorder_emit(&record);
    gpus_add(pci);
}

static struct gpu *find(CUcontext context)
{
    struct gpu *gpu = gpus;
    while (gpu && (gpu->context != context || !gpu->alive))
        gpu = gpu->next;
    return gpu;
}

static struct gpu *add(CUcontext context)
{
    CUdevice device;
    if (driver.context_push(context))
        return NULL;
    CUresult result = driver.context_device(&device);
    gpu_leave(true);
    struct gpu *gpu = result ? NULL : cache_lines_allocate(sizeof(*gpu));
    if (!gpu)
        return NULL;
    gpu->next = gpus;
    gpu->context = context;
    gpu->device = device;
    gpu->primary = primary_context(device) == context;
    gpu->progress_events = PROGRESS_EVENTS_EMPTY;
    gpu->alive = true;
    define(device);
    gpus = gpu;
    return gpu;
}

struct gpu *gpu_of(CUcontext context)
{
    static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;
    struct gpu *gpu = find(context);
    if (gpu || !context)
        return gpu;
    pthread_mutex_lock(&adding);
    gpu = find(context) ?: add(context);
    pthread_mutex_unlock(&adding);
    return gpu;
}

APART struct gpu *gpu_current(void)
{
    CUcontext context;
    return driver_load() && !driver.context_current(&context) ? gpu_of(context) : NULL;
}

struct gpu *gpu_primary(CUdevice device)
{
    return driver_load() ? gpu_of(primary_context(device)) : NULL;
}

bool gpu_enter(const struct gpu *gpu)
{
    CUcontext current = NULL;
    driver.context_current(&current);
    return current != gpu->context && !driver.context_push(gpu->context);
}

void gpu_leave(bool entered)
{
    CUcontext context;
    if (entered)
        driver.context_pop(&context);
}

// The kernel reads at nine tenths of the memory's peak rate: 3,000 GB/s on an H100.
static float time_to_read_a_byte(CUdevice device)
{
    enum { USUAL_BYTES_A_NANOSECOND = 3000 };
    int kilohertz = 0, bus_bits = 0;
    driver.device_attribute(&kilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, device);
    driver.device_attribute(&bus_bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, device);
    float peak = 2e-6F * (float)kilohertz * (float)bus_bits / 8;
    return 1 / (peak > 0 ? 0.9F * peak : USUAL_BYTES_A_NANOSECOND);
}

void gpu_open_checksummer(struct gpu *gpu)
{
    enum { ENOUGH_CONNECTIONS = 8, PROGRAMMATIC_EDGES_SINCE = 12030 };
    const char *connections = getenv("CUDA_DEVICE_MAX_CONNECTIONS"), *why = "";
    int version = 0;
    driver.version(&version);
    gpu->shares_queue = connections && strtol(connections, NULL, 10) < ENOUGH_CONNECTIONS;
    gpu->captures_dependent_launches = version >= PROGRAMMATIC_EDGES_SINCE;
    gpu->nanoseconds_a_byte = time_to_read_a_byte(gpu->device);

    struct checksummer *checksummer;
    bool entered = gpu_enter(gpu);
    int error = checksummer_open(&checksummer, &why);
    gpu_leave(entered);
    if (!error && settings()->launches_plainly)
        checksummer_launch_plainly(checksummer);
    if (!error)
        gpu->checksummer = checksummer;
    else if (FIRST_TIME())
        recorder_warn("%s; calls are recorded without checksums", why);
}

// The memory is the shim's own, so that it can still be read when the context has gone.
void gpu_open_launch_counters(struct gpu *gpu)
{
    size_t size = roundup(LAUNCH_COUNTERS * sizeof(uint32_t), (size_t)getpagesize());
    struct launch_counters *counters = calloc(1, sizeof(*counters));
    void *values =
        counters && driver.stream_write ? aligned_alloc((size_t)getpagesize(), size) : NULL;
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    if (values &&
        !driver.host_register(memset(values, 0, size), size, CU_MEMHOSTREGISTER_DEVICEMAP)) {
        counters->values = values;
        driver.host_device_pointer(&counters->address, values, 0);
        gpu->launch_counters = counters;
    } else {
        free(values);
        free(counters);
    }
    driver.capture_mode_exchange(&mode);
}

void gpu_begin_ending(struct gpu *gpu)
{
    enum { PATIENCE_MICROSECONDS = 2000000, PAUSE_MICROSECONDS = 100 };
    uint64_t deadline = recorder_now() + PATIENCE_MICROSECONDS;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    gpu->ending++;
    // Reading the ring waits for nothing, and stops at the next result.
    for (enum collector_use use; (use = gpu->collector_use) != COLLECTOR_AWAY;) {
        if (use == COLLECTOR_IN_DRIVER && recorder_now() >= deadline)
            break;
        usleep(PAUSE_MICROSECONDS);
    }
    pthread_setcancelstate(cancel_state, NULL);
}

void gpu_finish_ending(struct gpu *gpu, bool ended)
{
    if (gpu && !ended)
        gpu->ending--;
    else if (gpu && atomic_exchange(&gpu->alive, false))
        checksummer_forget(atomic_exchange(&gpu->checksummer, NULL));
}
