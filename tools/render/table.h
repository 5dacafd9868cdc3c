// Rows of untrusted text, printed in aligned columns or as CSV.
#pragma once

#include <glib.h>
#include <stdio.h>

struct table;

// One letter a column: l to align it left, r to align it right.
struct table *table_new(const char *alignments);
void table_free(struct table *table);

// Fills the next cell; a row ends with its last column.
void table_cell(struct table *table, const char *text);
void table_cellf(struct table *table, const char *format, ...) G_GNUC_PRINTF(2, 3);

// Leaves out columns that are empty throughout.
void table_print(const struct table *table, const char *indent, FILE *out);

// Text that a spreadsheet would take for a formula gets a ' in front.
void table_print_csv(const struct table *table, FILE *out);
