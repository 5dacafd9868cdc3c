#include "interpose/settings.h"
#include "interpose/recorder.h"

#include <pthread.h>
#include <stdlib.h>

static struct settings current = {
    .directory = DEFAULT_TRACE_DIR,
    .checksum = "all",
    .sample_period = 1,
    .disk_limit = 1 << 30,
    .stacks = true,
    .payload_limit = 16 << 20,
};

static void read_setting(const char *name, const char *variable, const char *help)
{
    const char *text = secure_getenv(variable);
    if (!text || !*text)
        return;
    // The job may change its environment later.
    if (!setting_parse(name, strdup(text) ?: text, &current))
        recorder_warn("ignoring %s=%s. %s", variable, text, help);
}

static void read_settings(void)
{
#define X(NAME, flag, placeholder, help) read_setting(#NAME, "NCCLTAPE_" #NAME, help);
    SETTING_TABLE(X)
#undef X
}

const struct settings *settings(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return &current;
}
