#include "interpose/track/payload.h"
#include "format/contracts/settings.h"
#include "format/schema/facts.h"
#include "interpose/base/first_time.h"
#include "interpose/gpu/kernel/payload.h"
#include "interpose/gpu/progress.h"
#include "interpose/record/recorder.h"
#include "interpose/track/capture.h"
#include "interpose/track/comm.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    WINDOWS = 1 << 16,
    WINDOW_PROBES = 64,
    PIECE_BYTES = 32 * 1024,
    FINISH_PATIENCE_MICROSECONDS = 1000000,
};

// The GPU's view is at another address on some machines.
struct pinned {
    struct payload_entry entries[PAYLOAD_ENTRIES];
    struct payload_window windows[WINDOWS];
    struct checksum_block store[];
};

struct payloads {
    struct payloads *next;
    struct checksummer *checksummer;
    struct pinned *host, *device;
    // The captured operation that each window belongs to, or 0.
    _Atomic uint64_t subjects[WINDOWS];
    // Entries before `landed` have their operation, and those before `moved` are in the journal.
    uint64_t operations[PAYLOAD_ENTRIES];
    uint32_t landed, moved;
    uint64_t moved_bytes; // of the next entry
};

static _Atomic(struct payloads *) all_payloads;
static pthread_mutex_t moving = PTHREAD_MUTEX_INITIALIZER;
static uint64_t bytes_written;

#define NOTE_ONCE(name, sentence)                                     \
    do {                                                              \
        if (FIRST_TIME())                                             \
            recorder_fact(FACT_UNSEEN_PAYLOAD_PREFIX name, sentence); \
    } while (0)

static uint64_t capacity(void)
{
    return MIN(settings()->payload_limit, UINT64_C(1) << CHECKSUM_SEGMENT_BYTES_BITS) /
           CHECKSUM_BLOCK_BYTES * CHECKSUM_BLOCK_BYTES;
}

// Our own memory, lent to the driver, so that it can still be read when the context is gone.
static bool pin(struct payloads *payloads)
{
    size_t size = roundup(sizeof(struct pinned) + capacity(), (size_t)getpagesize());
    void *host = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (host == MAP_FAILED)
        return false;
    if (madvise(host, size, MADV_DONTFORK) ||
        checksummer_open_payloads(payloads->checksummer, host, size, (void **)&payloads->device)) {
        munmap(host, size);
        return false;
    }
    payloads->host = host;
    return true;
}

struct payloads *payloads_open(struct checksummer *checksummer)
{
    if (settings()->payload.kind == PAYLOAD_NONE)
        return NULL;
    struct payloads *payloads = checksummer ? calloc(1, sizeof(*payloads)) : NULL;
    if (payloads)
        payloads->checksummer = checksummer;
    if (!payloads || !pin(payloads)) {
        if (FIRST_TIME())
            recorder_warn("%s; no payloads are kept",
                          checksummer ? "cannot pin memory for payloads" : "checksums are off");
        free(payloads);
        return NULL;
    }
    payloads->next = all_payloads;
    while (!atomic_compare_exchange_weak(&all_payloads, &payloads->next, payloads))
        continue;
    return payloads;
}

// Choosing

static uint64_t captured_subject(uint32_t capture, uint32_t index)
{
    return progress_captured_tag(capture, index, PHASE_REACHED, NO_REASON);
}

// Returns WINDOWS if the subject has none and cannot get one.
static uint32_t find_window(struct payloads *payloads, uint64_t subject, bool add)
{
    uint32_t start = (uint32_t)(subject * 0x9e3779b97f4a7c15U >> 32);
    for (uint32_t probe = 0; probe < WINDOW_PROBES; probe++) {
        uint32_t slot = (start + probe) % WINDOWS;
        uint64_t occupant = payloads->subjects[slot];
        if (!occupant &&
            (!add || atomic_compare_exchange_strong(&payloads->subjects[slot], &occupant, subject)))
            return add ? slot : WINDOWS;
        if (occupant == subject)
            return slot;
    }
    return WINDOWS;
}

static bool is_in_range(uint64_t sequence)
{
    return sequence >= settings()->payload.first && sequence <= settings()->payload.last;
}

// False if the operation is sure not to be wanted.
static bool set_condition(struct payloads *payloads, const struct operation *operation,
                          struct payload_request *request)
{
    const struct payload_choice *choice = &settings()->payload;
    uint64_t subject =
        operation->capture
            ? captured_subject(capture_id(operation->capture), (uint32_t)operation->captured_index)
            : progress_tag(operation->number, PHASE_REACHED, NO_REASON);
    if (choice->kind == PAYLOAD_NAN) {
        request->nan_subject = subject;
        return checksum_is_float(request->datatype);
    }
    if (choice->comm != PAYLOAD_ANY_COMM && choice->comm != operation->comm->id - 1)
        return false;
    if (!operation->capture)
        return operation->counter && is_in_range(operation->sequence);
    uint32_t window = find_window(payloads, subject, true);
    if (window == WINDOWS)
        NOTE_ONCE("graphs", "So many operations were captured that some have no payload.");
    request->window = &payloads->device->windows[window % WINDOWS];
    return window != WINDOWS;
}

void payloads_keep(struct payloads *payloads, CUstream stream, const struct operation *operation,
                   const struct checksummer_span *span, uint32_t cell, bool trailing)
{
    struct payload_request request = {
        .entries = payloads->device->entries,
        .store = payloads->device->store,
        .capacity = capacity(),
        .tag = span->tag,
        .address = span->what.address,
        .size = checksum_span_bytes(span->what),
        .cell = cell,
        .datatype = span->what.datatype,
    };
    if (!set_condition(payloads, operation, &request))
        return;
    if (progress_phase(span->tag) == PHASE_FINISHED && operation->comm->gpu->shares_queue)
        NOTE_ONCE("outputs", "Payloads hold no outputs: with so few hardware queues, copying one "
                             "could have held up other streams.");
    else if (checksummer_copy_payload(payloads->checksummer, stream, &request, trailing))
        NOTE_ONCE("launch", "Some payloads are missing, as their kernel failed to launch.");
}

void payloads_expect(struct payloads *payloads, uint32_t capture, uint32_t index, uint32_t run,
                     uint64_t sequence)
{
    if (settings()->payload.kind != PAYLOAD_RANGE || !is_in_range(sequence))
        return;
    uint32_t slot = find_window(payloads, captured_subject(capture, index), false);
    if (slot == WINDOWS)
        return;
    // Sequences only grow, so the wanted runs follow one another.
    uint64_t *runs = &payloads->host->windows[slot].runs;
    uint32_t first = *runs ? (uint32_t)*runs : run;
    __atomic_store_n(runs, ((uint64_t)run + 1) << 32 | first, __ATOMIC_RELEASE);
}

// Collecting

static void note_landings(struct payloads *payloads)
{
    while (payloads->landed < PAYLOAD_ENTRIES) {
        const struct payload_entry *entry = &payloads->host->entries[payloads->landed];
        if (!__atomic_load_n(&entry->ready, __ATOMIC_ACQUIRE))
            return;
        payloads->operations[payloads->landed++] = progress_operation(entry->tag, entry->run);
    }
    NOTE_ONCE("count", "Only the first 16,384 payloads on each GPU were kept.");
}

static void write_piece(struct payloads *payloads, const struct payload_entry *entry,
                        uint64_t length)
{
    struct record record;
    record_init(&record, RECORD_PAYLOAD);
    record_set(&record, FIELD_OPERATION, payloads->operations[payloads->moved]);
    record_set(&record, FIELD_PHASE, progress_phase(entry->tag));
    record_set(&record, FIELD_OFFSET, entry->offset + payloads->moved_bytes);
    record_set(&record, FIELD_SIZE, entry->size);
    record_set_bytes(&record, FIELD_DATA,
                     (const char *)payloads->host->store + entry->position + payloads->moved_bytes,
                     length);
    recorder_emit(&record);
    payloads->moved_bytes += length;
    bytes_written += length;
}

// The job's own records come first, so this stops well before the journal is full.
static bool move_landed(struct payloads *payloads)
{
    while (payloads->moved < payloads->landed && recorder_is_roomy()) {
        const struct payload_entry *entry = &payloads->host->entries[payloads->moved];
        uint64_t rest = MIN(entry->length - payloads->moved_bytes, capacity() - bytes_written);
        bool known = payloads->operations[payloads->moved] != 0;
        if (rest && known) {
            write_piece(payloads, entry, MIN(rest, PIECE_BYTES));
            continue;
        }
        if (known && payloads->moved_bytes < entry->size)
            NOTE_ONCE("limit", "Payloads were cut short at NCCLTAPE_PAYLOAD_LIMIT.");
        payloads->moved++;
        payloads->moved_bytes = 0;
    }
    return payloads->moved < payloads->landed;
}

static bool move_all(bool from_collector, uint64_t *written)
{
    bool more = false;
    pthread_mutex_lock(&moving);
    for (struct payloads *payloads = all_payloads; payloads; payloads = payloads->next) {
        if (from_collector)
            note_landings(payloads);
        more |= move_landed(payloads);
    }
    *written = bytes_written;
    pthread_mutex_unlock(&moving);
    return more;
}

bool payloads_collect(void)
{
    uint64_t written;
    return all_payloads && move_all(true, &written);
}

void payloads_finish(void)
{
    uint64_t written, before = 0, moved_at = recorder_now();
    while (all_payloads && recorder_active() && move_all(false, &written)) {
        if (written != before)
            moved_at = recorder_now();
        else if (recorder_now() - moved_at > FINISH_PATIENCE_MICROSECONDS)
            return;
        before = written;
        usleep(1000);
    }
}
