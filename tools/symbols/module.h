// Turns addresses in one native file into functions and source lines, from local files alone.
#pragma once

#include "tools/symbols/place.h"

struct module;

// Looks for the file with this build id: at `path`, in the folders of NCCLTAPE_SYMBOLS, and among
// the system's debug files. NULL if there is none, since any other file would give wrong lines.
struct module *module_open(const char *path, const void *build_id, size_t build_id_size);
void module_close(struct module *module);

// Appends what `place`, a module and a return address, stands for to an array of struct place: one,
// or more where code was inlined, innermost first. Their text lasts as long as the module.
void module_resolve(struct module *module, struct place place, GArray *places);
