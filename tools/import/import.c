// Finds the files, tells logs from dumps by their first bytes, and hands each to its reader.
#include "tools/import/import.h"

#include "tools/analysis/words.h"
#include "tools/import/flight.h"
#include "tools/import/log.h"

#include <errno.h>
#include <sys/stat.h>

enum { START_SIZE = 4096, DUMP_SIZE_MAX = 256 << 20, FOLDER_DEPTH_MAX = 8, LEFT_OUT_SHOWN = 3 };

struct importer {
    struct sink *sink;
    struct import_report *report;
    struct log *log;
    struct flight *flight;
    GPtrArray *left_out; // "path: why"
    uint64_t unrelated;  // files in folders that are neither logs nor dumps
};

static const char unrelated[] = "it is not a trace, an NCCL log or a Flight Recorder dump";

#define STARTS(bytes, magic) \
    ((bytes)->len >= sizeof(magic) - 1 && memcmp((bytes)->data, magic, sizeof(magic) - 1) == 0)

static const char *unreadable_form(const GByteArray *start)
{
    if (STARTS(start, "\x1f\x8b") || STARTS(start, "\xfd\x37zXZ") || STARTS(start, "BZh9") ||
        STARTS(start, "\x28\xb5\x2f\xfd") || STARTS(start, "PK\3\4") ||
        (start->len > 262 && memcmp(start->data + 257, "ustar", 5) == 0))
        return "it is compressed or an archive; unpack it first";
    if (STARTS(start, "\xff\xfe") || STARTS(start, "\xfe\xff"))
        return "it is UTF-16 text; convert it with iconv -f UTF-16 -t UTF-8";
    return NULL;
}

static bool append_from(FILE *file, GByteArray *bytes, size_t size)
{
    guint length = bytes->len;
    g_byte_array_set_size(bytes, length + (guint)size);
    size_t got = fread(bytes->data + length, 1, size, file);
    g_byte_array_set_size(bytes, length + (guint)got);
    return got == size;
}

// A log can be JSON too, a line at a time, so a dump is known by its keys.
static size_t json_dump_start(const GByteArray *start, bool *found)
{
    static const char *const keys[] = {"\"entries\"", "\"pg_config\"", "\"comm_lib_version\"",
                                       "\"nccl_comm_state\""};
    size_t at = STARTS(start, "\xef\xbb\xbf") ? 3 : 0;
    while (at < start->len && g_ascii_isspace(start->data[at]))
        at++;
    *found = false;
    for (size_t i = 0; i < G_N_ELEMENTS(keys) && at < start->len && start->data[at] == '{'; i++)
        *found |= memmem(start->data, start->len, keys[i], strlen(keys[i])) != NULL;
    return at;
}

// These return NULL, or why the file was left out, for g_free().

static char *read_dump(struct importer *importer, const char *path, GByteArray *bytes, FILE *file,
                       size_t start, bool is_json)
{
    while (append_from(file, bytes, bytes->len))
        if (bytes->len >= DUMP_SIZE_MAX)
            return g_strdup("it is larger than 256 MiB, the limit for one dump");
    if (ferror(file))
        return g_strdup(g_strerror(errno));
    struct value_pool *pool = value_pool_new();
    const char *why;
    struct value *top = is_json
                            ? value_from_json(pool, bytes->data + start, bytes->len - start, &why)
                            : value_from_pickle(pool, bytes->data, bytes->len, &why);
    if (top)
        why =
            flight_is_dump(top) ? flight_read(importer->flight, path, top, bytes->len) : unrelated;
    char *problem = g_strdup(why);
    value_pool_free(pool);
    return problem;
}

static char *read_stream(struct importer *importer, const char *path, FILE *file, bool named)
{
    g_autoptr(GByteArray) start = g_byte_array_new();
    append_from(file, start, START_SIZE);
    if (ferror(file))
        return g_strdup(g_strerror(errno));
    if (start->len == 0)
        return g_strdup("it is empty");
    if (unreadable_form(start))
        return g_strdup(unreadable_form(start));
    bool is_json;
    size_t json_start = json_dump_start(start, &is_json);
    if (is_json || (start->len > 1 && start->data[0] == 0x80 && start->data[1] <= 5))
        return read_dump(importer, path, start, file, json_start, is_json);
    // A job's folder may hold checkpoints as well.
    if (!named && memchr(start->data, '\0', start->len) &&
        !memmem(start->data, start->len, " NCCL ", strlen(" NCCL ")))
        return g_strdup(unrelated);
    return log_read(importer->log, path, start, file) ? NULL : g_strdup(unrelated);
}

static void read_file(struct importer *importer, const char *path, bool named)
{
    bool is_stdin = named && strcmp(path, "-") == 0;
    if (named && g_str_has_suffix(path, ".tape") && g_file_test(path, G_FILE_TEST_EXISTS)) {
        sink_fail(importer->sink, "%s is a tape; name the folder that holds the tapes", path);
        return;
    }
    FILE *file = is_stdin ? stdin : fopen(path, "rbe");
    path = is_stdin ? "standard input" : path;
    if (!file && named) {
        sink_fail(importer->sink, "cannot read %s: %s", path, g_strerror(errno));
        return;
    }
    g_autofree char *why =
        file ? read_stream(importer, path, file, named) : g_strdup(g_strerror(errno));
    if (file && !is_stdin)
        fclose(file);
    if (!why)
        importer->report->files++;
    else if (!named && strcmp(why, unrelated) == 0)
        importer->unrelated++;
    else
        g_ptr_array_add(importer->left_out, g_strdup_printf("%s: %s", path, why));
}

static int compare_names(gconstpointer left, gconstpointer right)
{
    return strverscmp(*(char *const *)left, *(char *const *)right);
}

static void read_folder(struct importer *importer, const char *path, unsigned depth)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    GDir *folder = g_dir_open(path, 0, &error);
    if (!folder) {
        g_ptr_array_add(importer->left_out, g_strdup(error->message));
        return;
    }
    for (const char *name; (name = g_dir_read_name(folder));)
        if (*name != '.')
            g_ptr_array_add(paths, g_build_filename(path, name, NULL));
    g_dir_close(folder);
    g_ptr_array_sort(paths, compare_names);
    for (guint i = 0; i < paths->len && !sink_failed(importer->sink); i++) {
        const char *entry = paths->pdata[i];
        struct stat status;
        if (lstat(entry, &status) == 0 && S_ISDIR(status.st_mode) && depth < FOLDER_DEPTH_MAX)
            read_folder(importer, entry, depth + 1);
        else if (g_file_test(entry, G_FILE_TEST_IS_REGULAR))
            read_file(importer, entry, false);
    }
}

static void conclude(struct importer *importer, const char *first_path, char *const lacks[2])
{
    struct sink *sink = importer->sink;
    const GPtrArray *left_out = importer->left_out;
    if (importer->report->tapes == 0) {
        if (lacks[0] || lacks[1])
            sink_fail(sink, "%s", lacks[0] ? lacks[0] : lacks[1]);
        else if (left_out->len)
            sink_fail(sink, "cannot use %s", (char *)left_out->pdata[0]);
        else
            sink_fail(sink, "%s holds no trace, NCCL log or Flight Recorder dump", first_path);
        return;
    }
    for (int i = 0; i < 2; i++)
        if (lacks[i])
            sink_note(sink, "%s", lacks[i]);
    for (guint i = 0; i < MIN(left_out->len, LEFT_OUT_SHOWN); i++)
        sink_note(sink, "left out %s", (char *)left_out->pdata[i]);
    if (left_out->len > LEFT_OUT_SHOWN)
        sink_note(sink, "left out %s",
                  words_plural(left_out->len - LEFT_OUT_SHOWN, "more file").text);
    if (importer->unrelated)
        sink_note(sink, "passed over %s with no NCCL log or dump in it",
                  words_plural(importer->unrelated, "file").text);
}

bool import_paths(const char *const *paths, size_t count, const char *folder,
                  struct import_report *report, GError **error)
{
    *report = (struct import_report){.notes = g_ptr_array_new_with_free_func(g_free)};
    g_autoptr(GPtrArray) left_out = g_ptr_array_new_with_free_func(g_free);
    struct sink *sink = sink_new(folder, report);
    struct importer importer = {sink, report, log_new(sink), flight_new(sink), left_out, 0};
    for (size_t i = 0; i < count && !sink_failed(sink); i++) {
        if (g_file_test(paths[i], G_FILE_TEST_IS_DIR))
            read_folder(&importer, paths[i], 0);
        else
            read_file(&importer, paths[i], true);
    }
    if (!sink_failed(sink)) {
        g_autofree char *log_lacks = log_write(importer.log);
        g_autofree char *dumps_lack = flight_write(importer.flight);
        conclude(&importer, paths[0], (char *[]){log_lacks, dumps_lack});
    }
    log_free(importer.log);
    flight_free(importer.flight);
    return sink_finish(sink, error);
}

void import_report_clear(struct import_report *report)
{
    g_clear_pointer(&report->notes, g_ptr_array_unref);
}
