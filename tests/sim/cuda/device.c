// Start-up, the table of live handles, and the devices.
#include "tests/sim/cuda/core.h"

#include <stdio.h>
#include <string.h>

enum { DRIVER_VERSION = 13000 };

pthread_mutex_t driver_mutex = PTHREAD_MUTEX_INITIALIZER;

static CUresult state = CUDA_ERROR_NOT_INITIALIZED;
static bool forked;
static GHashTable *handles;
static int visible[DEVICES_MAX];
static int visible_count;

int driver_lock(void)
{
    return pthread_mutex_lock(&driver_mutex);
}

void driver_unlock(const int *unused)
{
    (void)unused;
    pthread_mutex_unlock(&driver_mutex);
}

CUresult driver_usable(void)
{
    return in_host_function ? CUDA_ERROR_NOT_PERMITTED : state;
}

uint64_t next_id(void)
{
    static uint64_t last;
    return ++last;
}

void handle_add(void *handle, enum handle_kind kind)
{
    g_hash_table_insert(handles, handle, GINT_TO_POINTER(kind));
}

void handle_remove(void *handle)
{
    g_hash_table_remove(handles, handle);
}

CUresult handle_check(const void *handle, enum handle_kind kind)
{
    bool live = GPOINTER_TO_UINT(g_hash_table_lookup(handles, handle)) == kind;
    return live ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static void find_visible_devices(void)
{
    long installed = CLAMP(sim_setting("SIM_DEVICES", DEVICES_MAX), 0, DEVICES_MAX);
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (!list)
        list = "0,1,2,3,4,5,6,7";
    // As in the real driver, the list ends at the first entry that names no device.
    for (visible_count = 0; visible_count < DEVICES_MAX;) {
        char *end;
        long index = strtol(list, &end, 10);
        if (end == list || index < 0 || index >= installed)
            break;
        visible[visible_count++] = (int)index;
        list = end + (*end == ',');
    }
}

static void disable_in_child(void)
{
    driver_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    state = CUDA_ERROR_NOT_INITIALIZED;
    forked = true;
}

static void shut_down(void)
{
    LOCKED;
    state = CUDA_ERROR_DEINITIALIZED;
}

CUresult cuInit(unsigned flags)
{
    LOCKED;
    REQUIRE(flags == 0);
    if (forked || state != CUDA_ERROR_NOT_INITIALIZED)
        return state;
    find_visible_devices();
    if (visible_count == 0)
        return CUDA_ERROR_NO_DEVICE;
    handles = g_hash_table_new(NULL, NULL);
    if (pthread_atfork(NULL, NULL, disable_in_child) || atexit(shut_down))
        return CUDA_ERROR_OUT_OF_MEMORY;
    state = CUDA_SUCCESS;
    return state;
}

CUresult cuDriverGetVersion(int *version)
{
    REQUIRE(version);
    *version = DRIVER_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status)
{
    REQUIRE(name && function && version <= DRIVER_VERSION);
    *function = entry_find(name, version, flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    GIVE(status, *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    return CUDA_SUCCESS;
}

ABI(cuGetProcAddress, const char *name, void **function, int version, cuuint64_t flags)
{
    TRY(cuGetProcAddress(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult device_check(CUdevice device)
{
    return device >= 0 && device < visible_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

int device_capability(void)
{
    return (int)sim_setting("SIM_COMPUTE_CAPABILITY", 90);
}

size_t device_memory(void)
{
    return (size_t)sim_setting("SIM_MEMORY_MB", 80 << 10) << 20;
}

static int device_bus(CUdevice device)
{
    return 0x10 * (visible[device] + 1);
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER;
    REQUIRE(count);
    *count = visible_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER;
    REQUIRE(device);
    TRY(device_check(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    ENTER;
    REQUIRE(name && size > 0);
    TRY(device_check(device));
    g_strlcpy(name, "Simulated GPU", (size_t)size);
    return CUDA_SUCCESS;
}

ABI(cuDeviceGetUuid_v2, CUuuid *uuid, CUdevice device)
{
    ENTER;
    REQUIRE(uuid);
    TRY(device_check(device));
    *uuid = (CUuuid){"simulated gpu"};
    uuid->bytes[15] = (char)visible[device];
    return CUDA_SUCCESS;
}

ABI(cuDeviceGetUuid, CUuuid *uuid, CUdevice device)
{
    return abi_cuDeviceGetUuid_v2(uuid, device);
}

CUresult cuDeviceGetPCIBusId(char *text, int size, CUdevice device)
{
    ENTER;
    REQUIRE(text && size > 0);
    TRY(device_check(device));
    g_snprintf(text, (gulong)size, "0000:%02X:00.0", device_bus(device));
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    ENTER;
    REQUIRE(bytes);
    TRY(device_check(device));
    *bytes = device_memory();
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    ENTER;
    REQUIRE(can);
    TRY(device_check(device));
    TRY(device_check(peer));
    *can = device != peer;
    return CUDA_SUCCESS;
}

// An H100's figures. What is not listed reads as 0, which for a feature means that it is absent.
static const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = INT32_MAX,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65535,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 48 << 10,
    [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
    [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1980000,
    [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 132,
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = 32,
    [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 50 << 20,
    [CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT] = 3,
    [CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY] = 1,
    [CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS] = 1,
    [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
    [CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM] = 1,
    [CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS] = 1,
    [CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1,
};

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    ENTER;
    REQUIRE(value && attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
    TRY(device_check(device));
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        *value = device_capability() / 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        *value = device_capability() % 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)
        *value = device_bus(device);
    else
        *value = attributes[attribute];
    return CUDA_SUCCESS;
}
