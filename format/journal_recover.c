#include "format/journal_recover.h"
#include "format/encoder.h"
#include "format/facts.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// A dead journal that cannot be read, or whose tape cannot be written, goes after this long.
enum { KEEP_SECONDS = 24 * 60 * 60 };

// Returns a descriptor of the next journal that belongs to either user, or -1.
static int open_next(DIR *directory, uid_t other_owner, int access, const char **name,
                     struct stat *status)
{
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (fnmatch(JOURNAL_PREFIX "*" JOURNAL_SUFFIX, entry->d_name, 0))
            continue;
        int fd =
            openat(dirfd(directory), entry->d_name, access | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (fd < 0)
            continue;
        *name = entry->d_name;
        if (!fstat(fd, status) && S_ISREG(status->st_mode) &&
            (status->st_uid == geteuid() || status->st_uid == other_owner))
            return fd;
        close(fd);
    }
    return -1;
}

static bool owner_is_alive(int fd)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = JOURNAL_LOCK_OWNER, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK;
}

static bool copy_words(int fd, const struct journal *copy, uint64_t *words, size_t count)
{
    size_t bytes = count * sizeof(*words);
    return pread(fd, words, bytes, (char *)words - (char *)copy->header) == (ssize_t)bytes;
}

// Only what the tape lacks, which is mostly a small part.
static bool copy_ring(int fd, const struct journal *copy, unsigned index, uint64_t tail,
                      uint64_t head)
{
    const struct journal_ring *ring = &copy->rings[index];
    if (head < tail || head - tail > ring->size)
        return false;
    uint64_t from = tail & (ring->size - 1), to = from + head - tail;
    return head == tail ||
           (copy_words(fd, copy, ring->words + from, MIN(to, ring->size + ring->slack) - from) &&
            copy_words(fd, copy, ring->words, to - MIN(to, ring->size)));
}

static int copy_rings(int fd, const struct journal_header *header, struct found_journal *journal)
{
    journal->saved = header->saved[header->saved_index % 2];
    if (header->alive_at)
        (void)snprintf(journal->alive_at, sizeof(journal->alive_at), "%" PRIu64, header->alive_at);
    uint64_t words = header->shape.main_words;
    if (words < JOURNAL_MAIN_WORDS_MIN || words > JOURNAL_MAIN_WORDS_MAX || !powerof2(words))
        return -EBADMSG;
    // Pages that nothing is copied to take no memory.
    struct journal_header *image = mmap(NULL, journal_bytes(header->shape), PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (image == MAP_FAILED)
        return -ENOMEM;
    journal->copy = journal_at(memcpy(image, header, sizeof(*header)));
    for (unsigned ring = 0; ring < JOURNAL_RINGS; ring++)
        if (!copy_ring(fd, &journal->copy, ring, journal->saved.tails.in[ring],
                       header->ends[ring].head))
            return -EBADMSG;
    return 0;
}

static void clear(struct found_journal *journal)
{
    free(journal->tape_path);
    if (journal->copy.header)
        munmap(journal->copy.header, journal_bytes(journal->copy.header->shape));
}

static int load(int fd, struct found_journal *journal, unsigned *tape_mode)
{
    // Asked first: only a dead process's header stands still.
    *journal = (struct found_journal){.alive = owner_is_alive(fd)};
    struct journal_header header;
    if (pread(fd, &header, sizeof(header), 0) != sizeof(header) || header.magic != JOURNAL_MAGIC)
        return -EBADMSG;
    *tape_mode = header.tape_mode & 0660;
    journal->tape_id = header.tape_id;
    journal->tape_path = strndup(header.tape_path, sizeof(header.tape_path) - 1);
    int error = journal->tape_path ? 0 : -ENOMEM;
    if (!error && !journal->alive)
        error = copy_rings(fd, &header, journal);
    if (error)
        clear(journal);
    return error;
}

int journals_find(uid_t other_owner, struct found_journal **journals, size_t *count)
{
    *journals = NULL;
    *count = 0;
    DIR *directory = opendir(journal_directory());
    if (!directory)
        return 0;
    int error = 0, fd;
    const char *name;
    struct stat status;
    while (error != -ENOMEM &&
           (fd = open_next(directory, other_owner, O_RDONLY, &name, &status)) >= 0) {
        struct found_journal *grown = reallocarray(*journals, *count + 1, sizeof(*grown));
        unsigned mode;
        if (grown)
            *journals = grown;
        error = grown ? load(fd, &grown[*count], &mode) : -ENOMEM;
        *count += !error;
        close(fd);
    }
    closedir(directory);
    return error == -ENOMEM ? error : 0;
}

void journals_free(struct found_journal *journals, size_t count)
{
    for (size_t i = 0; i < count; i++)
        clear(&journals[i]);
    free(journals);
}

bool found_journal_read(const struct found_journal *journal, struct found_cursor *cursor,
                        struct record *record)
{
    if (!cursor->entries.last) {
        cursor->entries.at = journal->saved.tails;
        journal_look(&journal->copy, &cursor->entries, true);
    }
    if (journal_read(&journal->copy, &cursor->entries, record))
        return true;
    if (*journal->alive_at && !cursor->told_time) {
        record_init_fact(record, FACT_ALIVE_AT, journal->alive_at);
        return cursor->told_time = true;
    }
    if (!journal->copy.header->dropped || cursor->told_gap)
        return false;
    record_init_gap(record, REASON_NO_ROOM);
    record_set(record, FIELD_COUNT, journal->copy.header->dropped);
    return cursor->told_gap = true;
}

// Another file may have taken the tape's name since.
static bool is_its_tape(int fd, const struct found_journal *journal)
{
    struct chunk_header header;
    if (pread(fd, &header, sizeof(header), 0) == sizeof(header))
        return header.tape_id == journal->tape_id;
    return journal->saved.tape.chunks == 0;
}

static int append_records(int fd, const struct found_journal *journal)
{
    struct encoder *encoder = encoder_new(journal->tape_id, journal->saved.tape, 0);
    int error = encoder ? 0 : -ENOMEM;
    struct record record;
    struct found_cursor cursor = {0};
    while (!error && found_journal_read(journal, &cursor, &record))
        error = encoder_add(encoder, &record);
    if (!error)
        error = encoder_flush(encoder, fd, BLOCK_KILLED);
    // The process may have written blocks that its journal does not yet count.
    if (!error && !journal->saved.tape.wrapped &&
        ftruncate(fd, (off_t)encoder_position(encoder).offset))
        error = -errno;
    encoder_free(encoder);
    return error;
}

static int add_to_tape(const struct found_journal *journal, unsigned mode)
{
    int create = journal->saved.tape.chunks == 0 ? O_CREAT : 0;
    int fd = open(journal->tape_path, O_RDWR | O_NOFOLLOW | O_CLOEXEC | create, mode);
    if (fd < 0)
        return -errno;
    int error = is_its_tape(fd, journal) ? append_records(fd, journal) : -EEXIST;
    if (close(fd) && !error)
        error = -errno;
    return error;
}

// Returns 0 if the tape has it all now, and -EBUSY if the journal is not ours to touch.
static int recover(int fd)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = JOURNAL_LOCK_RECOVERY, .l_len = 1};
    struct stat status;
    if (owner_is_alive(fd) || fcntl(fd, F_OFD_SETLK, &lock) || fstat(fd, &status) ||
        status.st_nlink == 0)
        return -EBUSY;
    struct found_journal journal;
    unsigned mode;
    int error = load(fd, &journal, &mode);
    if (error)
        return error;
    error = journal.alive ? -EBUSY : add_to_tape(&journal, mode);
    clear(&journal);
    return error;
}

// Its owner died before the first record, or is just about to lock it and will then make another.
static bool claim_if_blank(int fd)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = JOURNAL_LOCK_OWNER, .l_len = 1};
    uint64_t before = 0, after = 0;
    return pread(fd, &before, sizeof(before), 0) >= 0 && !before &&
           !fcntl(fd, F_OFD_SETLK, &lock) && pread(fd, &after, sizeof(after), 0) >= 0 && !after;
}

size_t journals_recover(void)
{
    DIR *directory = opendir(journal_directory());
    if (!directory)
        return 0;
    size_t recovered = 0;
    const char *name;
    struct stat status;
    for (int fd; (fd = open_next(directory, geteuid(), O_RDWR, &name, &status)) >= 0;) {
        int error = recover(fd);
        bool expired = error != -EBUSY && time(NULL) - status.st_mtime > KEEP_SECONDS;
        if (!error || error == -ENOENT || error == -ENOTDIR || expired || claim_if_blank(fd))
            unlinkat(dirfd(directory), name, 0);
        recovered += !error;
        close(fd);
    }
    closedir(directory);
    return recovered;
}
