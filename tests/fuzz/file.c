#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

const char *fuzz_file(const uint8_t *data, size_t size)
{
    static int fd = -1;
    static char path[32];
    if (fd < 0) {
        fd = memfd_create("input", MFD_CLOEXEC);
        g_snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    }
    if (ftruncate(fd, 0) != 0 || pwrite(fd, data, size, 0) != (ssize_t)size)
        g_error("cannot write the input");
    return path;
}

struct trace *fuzz_open(const uint8_t *data, size_t size)
{
    struct trace *trace;
    if (trace_open(fuzz_file(data, size), &trace) != 0)
        g_error("a file with any content must open");
    return trace;
}
