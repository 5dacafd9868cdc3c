// One call as a line of `dump`.
#pragma once

#include "format/model/call.h"
#include "tools/symbols/symbols.h"

#include <jansson.h>

// `record` is the one the call was made from. With `whole_stack`, every frame follows.
void call_print(const struct call *call, const struct record *record, struct symbols *symbols,
                bool whole_stack);
json_t *call_record_json(const struct call *call, const struct record *record,
                         struct symbols *symbols, bool whole_stack);
