// Reduction operators. As in NCCL, integers wrap and floats are rounded to their type at each step.
#include "tests/sim/nccl/comm.h"

// A user's operator is its index, mixed with the communicator's address.
static unsigned mangle(ncclComm_t comm, unsigned value)
{
    unsigned mask = (unsigned)((uintptr_t)comm * 0x9e3779b97f4a7c13 >> 33) | 1U << 30;
    return value ^ mask;
}

static struct scale *find_scale(ncclComm_t comm, ncclRedOp_t reduction)
{
    unsigned index = mangle(comm, reduction);
    if (index >= comm->scales->len || !g_array_index(comm->scales, struct scale, index).present)
        return NULL;
    return &g_array_index(comm->scales, struct scale, index);
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *reduction, void *scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm)
{
    TRY(comm_check_ready(comm));
    REQUIRE(reduction && scalar && (unsigned)type < ELEMENT_TYPES, "invalid scalar");
    unsigned index = 0;
    while (find_scale(comm, mangle(comm, index)))
        index++;
    g_array_set_size(comm->scales, MAX(comm->scales->len, index + 1));
    bool on_host = residence == ncclScalarHostImmediate;
    g_array_index(comm->scales, struct scale, index) =
        (struct scale){true, type, on_host ? element_bits((enum element)type, scalar) : 0,
                       on_host ? NULL : scalar};
    *reduction = mangle(comm, index);
    return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t reduction, ncclComm_t comm)
{
    TRY(comm_check(comm));
    struct scale *scale = find_scale(comm, reduction);
    REQUIRE(scale, "ncclRedOpDestroy : operator unknown to this communicator.");
    scale->present = false;
    return ncclSuccess;
}

// Leaves ncclAvg only for integers; the rest becomes a sum of scaled inputs.
ncclResult_t resolve_reduction(ncclComm_t comm, struct operation *operation)
{
    enum element type = (enum element)operation->type;
    if ((unsigned)operation->reduction >= ncclNumOps) {
        const struct scale *scale = find_scale(comm, operation->reduction);
        REQUIRE(scale, "reduction operation %d unknown to this communicator", operation->reduction);
        REQUIRE(scale->type == operation->type,
                "Data type supplied to user-created ncclRedOp_t does not match");
        operation->scale = *scale;
        operation->reduction = ncclSum;
    } else if (operation->reduction == ncclAvg && element_is_float(type)) {
        operation->scale.present = true;
        float_set(type, &operation->scale.bits, 1.0 / comm->size);
        operation->reduction = ncclSum;
    }
    bool reduces = operation->function == REDUCE || operation->function == REDUCE_SCATTER ||
                   operation->function == ALL_REDUCE;
    if (reduces && type >= FLOAT8_E4M3) {
        int major;
        TRY(from_cuda(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                           comm->device)));
        REQUIRE(major >= 9, "FP8 reduction support begins with sm90 capable devices.");
    }
    return ncclSuccess;
}

bool load_input(const struct operation *operation, void *to, const void *from, size_t bytes)
{
    memmove(to, from, bytes);
    if (!operation->scale.present)
        return true;
    enum element type = (enum element)operation->type;
    const void *factor = operation->scale.on_device;
    if (factor && !sim_touch_pages(factor, element_size(type)))
        return false;
    uint64_t bits = factor ? element_bits(type, factor) : operation->scale.bits;
    for (char *at = to; at < (char *)to + bytes; at += element_size(type)) {
        if (element_is_float(type))
            float_set(type, at, float_get(type, at) * float_get(type, &bits));
        else
            element_set_bits(type, at, element_bits(type, at) * bits);
    }
    return true;
}

#define EACH(type, expression)                          \
    for (size_t i = 0; i < bytes / sizeof(type); i++) { \
        type a = ((type *)total)[i];                    \
        type b = ((const type *)input)[i];              \
        ((type *)total)[i] = (type)(expression);        \
    }

// Arithmetic is done in `wrapping`, comparisons in `ordered`.
#define NATIVE(name, ordered, wrapping, larger, smaller)                                  \
    static void name(void *total, const void *input, size_t bytes, ncclRedOp_t reduction) \
    {                                                                                     \
        if (reduction == ncclMax)                                                         \
            EACH(ordered, larger(a, b))                                                   \
        else if (reduction == ncclMin)                                                    \
            EACH(ordered, smaller(a, b))                                                  \
        else if (reduction == ncclProd)                                                   \
            EACH(wrapping, (a) * (b))                                                     \
        else                                                                              \
            EACH(wrapping, a + b)                                                         \
    }

NATIVE(reduce_int8, int8_t, uint8_t, MAX, MIN)
NATIVE(reduce_uint8, uint8_t, uint8_t, MAX, MIN)
NATIVE(reduce_int32, int32_t, uint32_t, MAX, MIN)
NATIVE(reduce_uint32, uint32_t, uint32_t, MAX, MIN)
NATIVE(reduce_int64, int64_t, uint64_t, MAX, MIN)
NATIVE(reduce_uint64, uint64_t, uint64_t, MAX, MIN)
NATIVE(reduce_float32, float, float, fmaxf, fminf)
NATIVE(reduce_float64, double, double, fmax, fmin)

// Inlined for each type, whose format then folds into constants.
static inline __attribute__((always_inline)) void reduce_narrow(char *total, const char *input,
                                                                size_t bytes, enum element type,
                                                                ncclRedOp_t reduction)
{
    for (size_t i = 0; i + element_size(type) <= bytes; i += element_size(type)) {
        float a = (float)float_get(type, total + i);
        float b = (float)float_get(type, input + i);
        reduce_float32(&a, &b, sizeof a, reduction);
        float_set(type, total + i, a);
    }
}

void reduce_into(void *total, const void *input, size_t bytes, enum element type,
                 ncclRedOp_t reduction)
{
    static void (*const native[ELEMENT_TYPES])(void *, const void *, size_t, ncclRedOp_t) = {
        [INT8] = reduce_int8,       [UINT8] = reduce_uint8,     [INT32] = reduce_int32,
        [UINT32] = reduce_uint32,   [INT64] = reduce_int64,     [UINT64] = reduce_uint64,
        [FLOAT32] = reduce_float32, [FLOAT64] = reduce_float64,
    };
    if (native[type])
        native[type](total, input, bytes, reduction);
    else if (type == FLOAT16)
        reduce_narrow(total, input, bytes, FLOAT16, reduction);
    else if (type == BFLOAT16)
        reduce_narrow(total, input, bytes, BFLOAT16, reduction);
    else
        reduce_narrow(total, input, bytes, type, reduction);
}

void divide_integers(void *total, size_t bytes, enum element type, int divisor)
{
    size_t size = element_size(type);
    unsigned unused_bits = 64 - 8 * (unsigned)size;
    bool is_signed = type == INT8 || type == INT32 || type == INT64;
    for (size_t i = 0; i + size <= bytes; i += size) {
        uint64_t bits = element_bits(type, (char *)total + i);
        int64_t value = (int64_t)(bits << unused_bits) >> unused_bits;
        element_set_bits(type, (char *)total + i,
                         is_signed ? (uint64_t)(value / divisor) : bits / (unsigned)divisor);
    }
}
