// Labelled lines on stdout, as a compiler writes them.
#pragma once

#include <glib.h>

enum tone { TONE_PLAIN, TONE_BAD, TONE_DOUBT, TONE_GOOD, TONE_HINT };

// "label: text", with the text escaped. The label has colour only on a terminal without NO_COLOR.
void line_print(enum tone tone, const char *label, const char *format, ...) G_GNUC_PRINTF(3, 4);

// Indented under such a line.
void line_print_detail(const char *format, ...) G_GNUC_PRINTF(1, 2);
