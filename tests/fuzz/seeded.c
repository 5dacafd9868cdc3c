// Drives a fuzz target with no libFuzzer and no coverage, the same way in every run:
//
//     TARGET RUNS TRACE_FILE...
//
// Each input is first saved as ./last-input.
#include "tests/fuzz/fuzz.h"

#include <stdio.h>

enum { CAPACITY = 1 << 20, GENERATIONS = 8 };

static GRand *generator;

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity)
{
    size_t at = fuzz_pick(generator, size);
    guint way = fuzz_pick(generator, 8);
    if (size > 0 && way == 0)
        return at;
    if (size < capacity && (size == 0 || way == 1))
        memmove(data + at + 1, data + at, size++ - at);
    if (size > 0)
        data[at] ^= (uint8_t)(way % 2 ? fuzz_pick(generator, 256) : 1U << fuzz_pick(generator, 8));
    return size;
}

static size_t load(const char *path, uint8_t *data)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        g_error("cannot read %s", path);
    size_t size = fread(data, 1, CAPACITY, file);
    fclose(file);
    return size;
}

int main(int argc, char **argv)
{
    static uint8_t data[CAPACITY];
    if (argc < 3)
        return 2;
    generator = g_rand_new_with_seed(1);
    size_t size = 0;
    long runs = strtol(argv[1], NULL, 10);
    for (long run = 0; run < runs; run++) {
        if (run % GENERATIONS == 0)
            size = load(argv[2 + run / GENERATIONS % (argc - 2)], data);
        size = LLVMFuzzerCustomMutator(data, size, CAPACITY, g_rand_int(generator));
        g_file_set_contents_full("last-input", (char *)data, (gssize)size, G_FILE_SET_CONTENTS_NONE,
                                 0600, NULL);
        LLVMFuzzerTestOneInput(data, size);
    }
    fprintf(stderr, "%ld inputs survived\n", runs);
    return 0;
}
