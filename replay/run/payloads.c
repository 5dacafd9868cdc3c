#include "replay/run/payloads.h"

#include <glib.h>

enum { PAYLOAD_BYTES_MAX = 1 << 30 };

struct piece {
    uint64_t offset, size;
    size_t start; // in `bytes`
};

struct payloads {
    GHashTable *pieces; // by operation, an array of struct piece
    GByteArray *bytes;
    void *pinned;
};

static void add_piece(struct payloads *payloads, const struct record *record)
{
    struct piece piece = {record_get(record, FIELD_OFFSET, 0), record_get(record, FIELD_DATA, 0),
                          payloads->bytes->len};
    if (piece.size == 0 || piece.start + piece.size > PAYLOAD_BYTES_MAX)
        return;
    g_byte_array_append(payloads->bytes, (const guint8 *)record_bytes(record, FIELD_DATA),
                        piece.size);
    void *key = GSIZE_TO_POINTER(record_get(record, FIELD_OPERATION, 0));
    GArray *pieces = g_hash_table_lookup(payloads->pieces, key);
    if (!pieces)
        g_hash_table_insert(payloads->pieces, key,
                            pieces = g_array_new(false, false, sizeof piece));
    g_array_append_val(pieces, piece);
}

struct payloads *payloads_read(const struct trace *script)
{
    struct payloads *payloads = g_new0(struct payloads, 1);
    payloads->pieces = g_hash_table_new(NULL, NULL);
    payloads->bytes = g_byte_array_new();
    struct tape_reader *reader;
    if (tape_reader_open(script, 0, &reader))
        return payloads;
    for (struct record record; tape_read(reader, &record) > 0;)
        if (record.type == RECORD_PAYLOAD && record_get(&record, FIELD_PHASE, 0) == PHASE_REACHED)
            add_piece(payloads, &record);
    tape_reader_close(reader);
    return payloads;
}

CUresult payloads_pin(struct payloads *payloads)
{
    if (payloads->bytes->len == 0)
        return CUDA_SUCCESS;
    CUresult result =
        cuda.allocate_pinned(&payloads->pinned, payloads->bytes->len, CU_MEMHOSTALLOC_PORTABLE);
    if (!result)
        memcpy(payloads->pinned, payloads->bytes->data, payloads->bytes->len);
    g_clear_pointer(&payloads->bytes, g_byte_array_unref);
    return result;
}

CUresult payloads_put(const struct payloads *payloads, uint64_t operation, CUdeviceptr input,
                      uint64_t size, CUstream stream)
{
    const GArray *pieces = g_hash_table_lookup(payloads->pieces, GSIZE_TO_POINTER(operation));
    CUresult result = CUDA_SUCCESS;
    annotate(ANNOTATE_OWN_BEGIN, NULL);
    for (guint i = 0; pieces && !result && i < pieces->len; i++) {
        const struct piece *piece = &g_array_index(pieces, struct piece, i);
        if (piece->offset < size)
            result = cuda.copy_in(input + piece->offset, (char *)payloads->pinned + piece->start,
                                  MIN(piece->size, size - piece->offset), stream);
    }
    annotate(ANNOTATE_OWN_END, NULL);
    return result;
}
