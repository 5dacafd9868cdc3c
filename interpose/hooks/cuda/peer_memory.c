// Memory that the job maps from other processes, through which data can pass by NCCL.
#include "interpose/hooks/cuda/peer_memory.h"
#include "format/schema/facts.h"
#include "interpose/base/first_time.h"
#include "interpose/hooks/cuda/cuda_hook.h"
#include "interpose/kernels/shared_memory.h"
#include "interpose/kernels/watch.h"

static _Atomic bool mapped;

void peer_memory_describe(void)
{
    if (mapped && recorder_active() && FIRST_TIME())
        recorder_fact(FACT_UNSEEN_PEER_MEMORY,
                      "The job mapped GPU memory of other processes. The data that went through it "
                      "was not seen, nor were kernels that 'dump' does not list.");
}

// This also runs before recording starts, which is when many jobs map such memory.
static CUresult note(CUresult result)
{
    if (result || this_thread.inside)
        return result;
    // NCCL maps such memory too. Before recording starts it has no threads; afterwards hook_enter()
    // tells them from the job's.
    bool recording = recorder_active();
    if (recording && !hook_enter())
        return result;
    mapped = true;
    kernels_foreseen |= LAUNCHES_MAY_HAVE_PEERS;
    peer_memory_describe();
    if (recording)
        hook_leave();
    return result;
}

static CUresult name_memory(CUresult result, const CUdeviceptr *address,
                            const CUipcMemHandle *handle, bool is_own)
{
    int saved_errno = errno;
    if (!result && !this_thread.inside && recorder_state != RECORDER_ABSENT)
        shared_memory_add(*address, handle, is_own);
    errno = saved_errno;
    return result;
}

// clang-format off
CUDA_RAW_HOOK(cuIpcGetMemHandle, "cuIpcGetMemHandle", 4010, LEGACY_FLAG, (CUipcMemHandle *handle, CUdeviceptr address), name_memory(real(handle, address), &address, handle, true))
CUDA_RAW_HOOK(cuIpcOpenMemHandle_v2, "cuIpcOpenMemHandle", 11000, LEGACY_FLAG, (CUdeviceptr *address, CUipcMemHandle handle, unsigned flags), name_memory(note(real(address, handle, flags)), address, &handle, false))
CUDA_RAW_HOOK(cuMemImportFromShareableHandle, "cuMemImportFromShareableHandle", 10020, LEGACY_FLAG, (void *memory, void *shared, int type), note(real(memory, shared, type)))
// clang-format on
