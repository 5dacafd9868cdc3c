#include "tools/help.h"

static int run(char **operands)
{
    if (!operands[0]) {
        help_print_overview(stdout);
        return STATUS_OK;
    }
    const struct verb *verb = verb_find(operands[0]);
    if (!verb)
        return STATUS_TROUBLE;
    help_print_verb(verb);
    return STATUS_OK;
}

const struct verb verb_help = {
    .name = "help",
    .operands = "[COMMAND]",
    .summary = "Explain a command",
    .description = "Lists the commands, or explains one.",
    .example = "nccltape help diagnose",
    .max_operands = 1,
    .run = run,
};
