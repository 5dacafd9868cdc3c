#include "tools/input.h"

#include "tools/message.h"
#include "tools/progress.h"

int input_diagnose(const struct input *input, const struct diagnose_options *options,
                   struct verdict **verdict)
{
    struct diagnose_options with_progress = options ? *options : (struct diagnose_options){0};
    with_progress.progress = progress_update;
    const char *why = NULL;
    progress_begin("checking");
    int error = diagnose_run(input->run, &with_progress, verdict, &why);
    progress_end();
    return error ? fail("cannot diagnose %s: %s", input->path, why) : 0;
}
