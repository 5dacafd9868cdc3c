// Writes the trace of a large, made-up job, for scale.py.
#include "format/digest.h"
#include "format/facts.h"
#include "format/varint.h"
#include "format/writer.h"

#include <glib.h>
#include <stdio.h>
#include <stdlib.h>

enum { NODE_RANKS = 8, SITES = 40, LAG = 16, STEP = 100, WORLD = 1, NODE = 2, BUFFER = 1 << 30 };

static const char usage[] =
    "usage: make_large_trace FOLDER RANKS OPERATIONS collectives|streams|messages [hang]\n";

enum shape { COLLECTIVES, STREAMS, MESSAGES };

struct job {
    const char *folder;
    uint32_t ranks;
    uint64_t operations;
    enum shape shape;
    bool hangs; // the last rank leaves out the last operation
};

struct tape {
    const struct job *job;
    struct tape_writer *writer;
    uint32_t rank;
    uint64_t time, finished, sequences[3];
};

struct value {
    enum field field;
    uint64_t number;
};

static void check(int status)
{
    if (status < 0) {
        fprintf(stderr, "make_large_trace: %s\n", g_strerror(-status));
        exit(2);
    }
}

static void fill(struct record *record, enum record_type type, const struct value *values,
                 size_t count)
{
    record_init(record, type);
    for (size_t i = 0; i < count; i++)
        record_set(record, values[i].field, values[i].number);
}

#define FILL(record, type, ...)                                      \
    fill(record, RECORD_##type, (const struct value[]){__VA_ARGS__}, \
         sizeof((const struct value[]){__VA_ARGS__}) / sizeof(struct value))

#define WRITE(tape, type, ...)                       \
    do {                                             \
        struct record record_;                       \
        FILL(&record_, type, __VA_ARGS__);           \
        check(tape_write((tape)->writer, &record_)); \
    } while (0)

#define NOW(tape)                                                  \
    {FIELD_THREAD, 1},                                             \
    {                                                              \
        FIELD_TIME, (tape)->time += 3 + noise((tape)->time, 0) % 8 \
    }

static uint64_t noise(uint64_t a, uint64_t b)
{
    uint64_t x = (a * 0x9e3779b97f4a7c15U + b + 1) * 0xd6e8feb86659fd93U;
    return (x ^ x >> 32) * 0x9e3779b97f4a7c15U >> 1;
}

static void write_stacks(struct tape *tape)
{
    struct record record;
    FILL(&record, SOURCE, {FIELD_ID, 1});
    record_set_text(&record, FIELD_PATH, "train.py");
    record_set_text(&record, FIELD_FUNCTION, "step");
    check(tape_write(tape->writer, &record));
    for (uint64_t site = 1; site <= SITES; site++) {
        uint8_t frames[32 * 2 * VARINT_MAX], *end = frames;
        for (uint64_t depth = 0; depth < 32; depth++)
            end = varint_put(varint_put(end, 1), depth ? 100 + depth : site);
        FILL(&record, STACK, {FIELD_ID, site});
        record_set_bytes(&record, FIELD_LIST, frames, (size_t)(end - frames));
        check(tape_write(tape->writer, &record));
    }
}

static void write_start(struct tape *tape)
{
    uint32_t rank = tape->rank, node = rank / NODE_RANKS;
    g_autofree char *host = g_strdup_printf("node%u", node);
    check(tape_write_fact(tape->writer, FACT_ORIGIN, ORIGIN_RECORDED));
    check(tape_write_fact(tape->writer, FACT_HOST, host));
    write_stacks(tape);
    WRITE(tape, COMM, {FIELD_ID, WORLD}, {FIELD_LINEAGE, 1}, {FIELD_RANK, rank},
          {FIELD_NRANKS, tape->job->ranks}, {FIELD_DEVICE, rank % NODE_RANKS});
    WRITE(tape, COMM, {FIELD_ID, NODE}, {FIELD_LINEAGE, 2 + node}, {FIELD_RANK, rank % NODE_RANKS},
          {FIELD_NRANKS, NODE_RANKS}, {FIELD_DEVICE, rank % NODE_RANKS});
    for (uint64_t stream = 1; stream <= 2; stream++)
        WRITE(tape, STREAM, {FIELD_ID, stream}, {FIELD_STREAM_KIND, STREAM_NON_BLOCKING});
    WRITE(tape, ALLOCATION, {FIELD_ID, 1}, {FIELD_ADDRESS, BUFFER}, {FIELD_SIZE, BUFFER});
}

static uint64_t comm_of(uint64_t index)
{
    return index % 4 == 1 ? NODE : WORLD;
}

static void write_collective(struct tape *tape, uint64_t index)
{
    uint64_t site = index % SITES, address = BUFFER + (site << 20), comm = comm_of(index);
    bool streams = tape->job->shape == STREAMS;
    if (streams) {
        WRITE(tape, EVENT_RECORD, NOW(tape), {FIELD_STREAM, 2}, {FIELD_EVENT, 1});
        WRITE(tape, STREAM_WAIT, NOW(tape), {FIELD_STREAM, 1}, {FIELD_EVENT, 1});
    }
    WRITE(tape, ALL_REDUCE, NOW(tape), {FIELD_STACK, site + 1}, {FIELD_OPERATION, index + 1},
          {FIELD_COMM, comm}, {FIELD_SEQUENCE, tape->sequences[comm]++}, {FIELD_STREAM, 1},
          {FIELD_SEND, address}, {FIELD_RECV, address}, {FIELD_SEND_ALLOCATION, 1},
          {FIELD_RECV_ALLOCATION, 1}, {FIELD_COUNT, 1024 * (site + 1)},
          {FIELD_DATATYPE, DATATYPE_FLOAT32}, {FIELD_REDOP, REDOP_SUM});
    WRITE(tape, LEAVE, NOW(tape), {FIELD_RESULT, 0});
    if (streams) {
        WRITE(tape, EVENT_RECORD, NOW(tape), {FIELD_STREAM, 1}, {FIELD_EVENT, 2});
        WRITE(tape, STREAM_WAIT, NOW(tape), {FIELD_STREAM, 2}, {FIELD_EVENT, 2});
    }
}

// Pairs of a send and a receive, in a group, with a peer that moves round the ring.
static uint32_t peer_of(const struct tape *tape, uint64_t index)
{
    uint32_t ranks = tape->job->ranks, distance = 1 + index / 2 % 4;
    return (tape->rank + (index % 2 ? ranks - distance : distance)) % ranks;
}

static void write_message(struct tape *tape, uint64_t index)
{
    bool receives = index % 2;
    struct record record;
    if (!receives) {
        WRITE(tape, GROUP_START, NOW(tape));
        WRITE(tape, LEAVE, NOW(tape), {FIELD_RESULT, 0});
    }
    FILL(&record, SEND, NOW(tape), {FIELD_STACK, 1 + receives}, {FIELD_OPERATION, index + 1},
         {FIELD_GROUP, index + 1 - receives}, {FIELD_COMM, WORLD},
         {FIELD_PEER, peer_of(tape, index)}, {FIELD_SEQUENCE, index / 8}, {FIELD_STREAM, 1},
         {receives ? FIELD_RECV : FIELD_SEND, BUFFER + (receives << 20)},
         {receives ? FIELD_RECV_ALLOCATION : FIELD_SEND_ALLOCATION, 1}, {FIELD_COUNT, 1024},
         {FIELD_DATATYPE, DATATYPE_FLOAT32});
    record.type = receives ? RECORD_RECV : RECORD_SEND;
    check(tape_write(tape->writer, &record));
    WRITE(tape, LEAVE, NOW(tape), {FIELD_RESULT, 0});
    if (receives) {
        WRITE(tape, GROUP_END, NOW(tape), {FIELD_GROUP, index});
        WRITE(tape, LEAVE, NOW(tape), {FIELD_RESULT, 0});
    }
}

// Digests that pass every check: all inputs have one sketch, and the output its multiple.
static struct digest digest_of(const struct tape *tape, uint64_t index, enum phase phase)
{
    struct digest digest = {.parts = DIGEST_HASH | DIGEST_NONFINITE, .datatype = DATATYPE_FLOAT32};
    if (tape->job->shape == MESSAGES) {
        digest.hash = noise(index / 2, index % 2 ? peer_of(tape, index) : tape->rank);
        digest.parts = index % 2 == (phase == PHASE_FINISHED) ? digest.parts : 0;
        return digest;
    }
    bool local = comm_of(index) == NODE;
    double inputs = phase == PHASE_REACHED ? 1 : local ? NODE_RANKS : tape->job->ranks;
    digest.hash = phase == PHASE_REACHED ? noise(index, tape->rank)
                                         : noise(~index, local ? tape->rank / NODE_RANKS : 0);
    digest.parts |= DIGEST_SKETCH;
    digest.sketch.bucket[0] = inputs * (double)(noise(index, 0) % 1000);
    digest.norm = inputs * 1000;
    return digest;
}

static void write_progress(struct tape *tape, uint64_t index, enum phase phase)
{
    struct record record;
    uint64_t gpu_time =
        index * 100000 + (phase == PHASE_FINISHED) * 50000 + noise(index, tape->rank) % 2000;
    FILL(&record, PROGRESS, {FIELD_OPERATION, index + 1}, {FIELD_PHASE, phase},
         {FIELD_GPU_TIME, gpu_time});
    struct digest digest = digest_of(tape, index, phase);
    digest_pack(&digest, &record);
    check(tape_write(tape->writer, &record));
}

static void finish_up_to(struct tape *tape, uint64_t end)
{
    for (; tape->finished < end; tape->finished++) {
        write_progress(tape, tape->finished, PHASE_REACHED);
        write_progress(tape, tape->finished, PHASE_FINISHED);
    }
}

static void write_tape(const struct job *job, uint32_t rank)
{
    struct tape tape = {.job = job, .rank = rank};
    g_autofree char *path = g_strdup_printf("%s/%05u.tape", job->folder, rank);
    check(tape_writer_create(path, &tape.writer));
    write_start(&tape);
    uint64_t made = job->operations - (job->hangs && rank == job->ranks - 1);
    for (uint64_t index = 0; index < made; index++) {
        if (index % LAG == 0)
            finish_up_to(&tape, index);
        if (index % STEP == 0 && index) {
            WRITE(&tape, STREAM_SYNC, NOW(&tape), {FIELD_STREAM, 1});
            finish_up_to(&tape, index);
            WRITE(&tape, LEAVE, NOW(&tape), {FIELD_RESULT, 0});
            WRITE(&tape, HEARTBEAT, {FIELD_TIME, tape.time});
        }
        (job->shape == MESSAGES ? write_message : write_collective)(&tape, index);
    }
    finish_up_to(&tape, job->operations - job->hangs);
    if (tape.finished < made)
        write_progress(&tape, tape.finished, PHASE_REACHED);
    WRITE(&tape, HEARTBEAT, {FIELD_TIME, tape.time + 600 * G_USEC_PER_SEC});
    check(tape_writer_close(tape.writer));
}

int main(int argc, char **argv)
{
    static const char *const shapes[] = {"collectives", "streams", "messages"};
    guint64 ranks, operations;
    size_t shape = 0;
    while (argc > 4 && shape < G_N_ELEMENTS(shapes) && strcmp(argv[4], shapes[shape]) != 0)
        shape++;
    if (argc < 5 || shape == G_N_ELEMENTS(shapes) ||
        !g_ascii_string_to_unsigned(argv[2], 10, NODE_RANKS, 1 << 20, &ranks, NULL) ||
        !g_ascii_string_to_unsigned(argv[3], 10, 4, UINT32_MAX, &operations, NULL) ||
        ranks % NODE_RANKS || operations % 4) {
        fputs(usage, stderr);
        fputs("RANKS is a multiple of 8, and OPERATIONS of 4.\n", stderr);
        return 2;
    }
    struct job job = {argv[1], (uint32_t)ranks, operations, (enum shape)shape, argc > 5};
    for (uint32_t rank = 0; rank < job.ranks; rank++)
        write_tape(&job, rank);
    return 0;
}
