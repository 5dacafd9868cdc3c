// Which of a recording's settings a replay applies. A trace is untrusted, and other settings load
// libraries, write files or name hosts, so only those that tune NCCL are ever taken from one.
#pragma once

#include "format/model/run.h"

// "NAME=value" for each one that the process had, sorted. With `folded`, those are left out that
// ranks on one GPU cannot obey. For g_strfreev().
char **settings_to_apply(const struct process *process, bool folded);

// The names of its other NCCL settings that may matter, added to a set of strings that owns them.
void settings_left_out(const struct process *process, bool folded, GHashTable *names);

// The value from the command line's "NAME=value" list, which may be NULL, else from the
// environment.
const char *users_setting(char **given, const char *name);

// What a setting needs in order to have any effect.
enum setting_need {
    NEEDS_NOTHING,
    NEEDS_PEERS_ON_HOST, // two ranks that NCCL takes to be on one host
    NEEDS_NETWORK,       // two that it does not
    NEEDS_HOSTS,         // several real hosts
    NEEDS_NVSWITCH,
};

enum setting_need setting_need(const char *name, const char *value);
