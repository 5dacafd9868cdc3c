#include "tools/export/timeline.h"
#include "tools/options.h"
#include "tools/output.h"
#include "tools/verb.h"

// Perfetto in a browser has about 2 GB of memory.
enum { COMFORTABLE_BYTES = 1 << 30 };

static struct {
    char *run, *output, *ranks, *last;
} given;

static const GOptionEntry options[] = {
    OPTION_OUTPUT(&given.output, "FILE", "The file to write; - for standard output"),
    OPTION_TEXT("rank", &given.ranks, "RANKS", "Only these ranks, such as 0-3,8"),
    OPTION_TEXT("last", &given.last, "TIME", "Only this much before the end, such as 30s"),
    OPTION_RUN(&given.run),
    G_OPTION_ENTRY_NULL,
};

static int run(char **operands)
{
    g_autoptr(GArray) ranks = NULL;
    struct timeline_options settings = {0};
    struct input *input = NULL;
    if (option_ranges("rank", given.ranks, &ranks) != 0 ||
        option_seconds("last", given.last, &settings.last_seconds) != 0 ||
        input_open_all((const char *const *)operands, given.run, &input) != 0)
        return STATUS_TROUBLE;
    settings.ranks = ranks;
    struct output output;
    int status = output_open(given.output, &output);
    if (status == 0) {
        status = timeline_write(input, &settings, output.file);
        if (ftell(output.file) > COMFORTABLE_BYTES)
            warn_user(
                "the timeline may be too large for a browser; narrow it with --rank or --last");
        status = output_close(&output, status);
    }
    input_close(input);
    return status;
}

const struct verb verb_export = {
    .name = "export",
    .operands = "TRACE -o FILE",
    .summary = "Write a timeline for Perfetto",
    .description = "Writes JSON that ui.perfetto.dev opens, with a track for each stream and each "
                   "host thread of each rank, and arrows between matching operations. The ranks' "
                   "clocks are aligned by the collectives they share.",
    .example = "nccltape export trace -o timeline.json --rank 0-7 --last 30s",
    .options = options,
    .min_operands = 1,
    .max_operands = OPERANDS_UNLIMITED,
    .run = run,
};
