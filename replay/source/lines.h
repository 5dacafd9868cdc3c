// Statements, held as numbers so that repeats can be rolled into loops and ranks can share code.
#pragma once

#include <glib.h>

struct lines;

struct lines *lines_new(void);
void lines_free(struct lines *lines);

// Equal statements get equal numbers.
guint lines_intern(struct lines *lines, const char *statement);
guint lines_distinct(const struct lines *lines);

// Takes over the next rank's array of such numbers.
void lines_add_rank(struct lines *lines, GArray *statements);

// The body of a function, in which `rank` chooses what is not common to all.
void lines_print(const struct lines *lines, GString *out);
