// Journals as another process finds them on this host.
#pragma once

#include "format/journal_file.h"

#include <sys/types.h>

struct found_journal {
    uint64_t tape_id;
    char *tape_path;
    bool alive;
    // Of a dead process: the point at which it continues its tape, and a copy of what follows.
    struct journal_saved saved;
    struct journal copy;
    char alive_at[sizeof("18446744073709551615")]; // empty if unknown
};

// Lists the journals of this user and of `other_owner`. Returns 0 or -ENOMEM.
int journals_find(uid_t other_owner, struct found_journal **journals, size_t *count);
void journals_free(struct found_journal *journals, size_t count);

// Starts as zeros.
struct found_cursor {
    struct journal_cursor entries;
    bool told_time, told_gap;
};

// The next record of a dead journal. False at the end.
bool found_journal_read(const struct found_journal *journal, struct found_cursor *cursor,
                        struct record *record);

// Adds the journal of each of this user's dead processes to its tape, and removes it. Returns how
// many it added.
size_t journals_recover(void);
