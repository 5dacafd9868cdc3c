// The ncclParam functions, over the settings that the simulator obeys. A handle is a key.
#include "tests/sim/nccl/comm.h"

#include <stdio.h>

static const char *keys[] = {"NCCL_ALGO",  "NCCL_COMM_BLOCKING",  "NCCL_COMM_ID",
                             "NCCL_DEBUG", "NCCL_HOSTID",         "NCCL_MULTI_RANK_GPU_ENABLE",
                             "NCCL_PROTO", "NCCL_CHECK_POINTERS", "NCCL_RUNTIME_CONNECT"};

NEWER(ncclParamBind, const char **handle, const char *key)
{
    for (size_t i = 0; handle && key && i < G_N_ELEMENTS(keys); i++) {
        if (!strcmp(keys[i], key)) {
            *handle = keys[i];
            return ncclSuccess;
        }
    }
    return ncclInvalidArgument;
}

NEWER(ncclParamGetStr, const char *handle, const char **value)
{
    REQUIRE(handle && value, "argument is NULL");
    const char *text = getenv(handle);
    *value = text ? text : "";
    return ncclSuccess;
}

NEWER(ncclParamGetParameter, const char *key, const char **value, int *length)
{
    TRY(newer_ncclParamBind(&key, key));
    TRY(newer_ncclParamGetStr(key, value));
    REQUIRE(length, "valueLen argument is NULL");
    *length = (int)strlen(*value);
    return ncclSuccess;
}

NEWER(ncclParamGet, const char *handle, void *out, int capacity, int *length)
{
    const char *value;
    TRY(newer_ncclParamGetParameter(handle, &value, length));
    REQUIRE(out && *length < capacity, "the buffer is too small");
    g_strlcpy(out, value, (size_t)capacity);
    return ncclSuccess;
}

#define GETTER(suffix, type)                                                 \
    NEWER(ncclParamGet##suffix, const char *handle, __typeof__(type) *value) \
    {                                                                        \
        REQUIRE(handle &&value, "argument is NULL");                         \
        *value = (type)sim_setting(handle, 0);                               \
        return ncclSuccess;                                                  \
    }

GETTER(I8, int8_t)
GETTER(I16, int16_t)
GETTER(I32, int32_t)
GETTER(I64, int64_t)
GETTER(U8, uint8_t)
GETTER(U16, uint16_t)
GETTER(U32, uint32_t)
GETTER(U64, uint64_t)

NEWER(ncclParamGetAllParameterKeys, const char ***table, int *length)
{
    REQUIRE(table && length, "argument is NULL");
    *table = keys;
    *length = G_N_ELEMENTS(keys);
    return ncclSuccess;
}

NEWER(ncclParamDumpAll, void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        const char *value;
        TRY(newer_ncclParamGetStr(keys[i], &value));
        printf("%s=%s\n", keys[i], value);
    }
    return ncclSuccess;
}
