#include "replay/plan/config.h"

#include <string.h>

// The version whose structs these are. An older NCCL reads as much of them as it knows.
enum { STRUCT_VERSION = 23200, TEXT_MAX = 128 };

#define NUMBER(member, version) {#member, version, offsetof(STRUCT, member), 0, NULL},
#define TEXT(member, version) {#member, version, offsetof(STRUCT, member), 0, ""},
#define STRUCT struct comm_config
static const struct config_setting comm_members[] = {COMM_CONFIG_TABLE(NUMBER, TEXT){0}};
#undef STRUCT
#define STRUCT struct call_config
static const struct config_setting call_members[] = {CALL_CONFIG_TABLE(NUMBER, TEXT){0}};

static bool parse_value(struct config_setting *setting, const char *value)
{
    gint64 number;
    if (setting->text) {
        bool usable = strlen(value) < TEXT_MAX && !g_str_equal(setting->name, "netName");
        setting->text = usable ? g_intern_string(value) : NULL;
        return usable;
    }
    if (!g_ascii_string_to_signed(value, 10, INT_MIN, INT_MAX, &number, NULL))
        return false;
    setting->number = (int)number;
    return true;
}

GArray *config_settings(const char *text, bool of_call)
{
    GArray *settings = g_array_new(false, false, sizeof(struct config_setting));
    g_auto(GStrv) lines = g_strsplit(text ? text : "", "\n", -1);
    for (const struct config_setting *member = of_call ? call_members : comm_members; member->name;
         member++) {
        size_t length = strlen(member->name);
        for (char **line = lines; *line; line++) {
            struct config_setting setting = *member;
            if (g_str_has_prefix(*line, member->name) && (*line)[length] == '=' &&
                parse_value(&setting, *line + length + 1)) {
                g_array_append_val(settings, setting);
                break;
            }
        }
    }
    return settings;
}

static void apply(void *config, const char *text, bool of_call)
{
    g_autoptr(GArray) settings = config_settings(text, of_call);
    for (guint i = 0; i < settings->len; i++) {
        const struct config_setting *setting = &g_array_index(settings, struct config_setting, i);
        if (setting->text)
            memcpy((char *)config + setting->offset, &setting->text, sizeof setting->text);
        else
            memcpy((char *)config + setting->offset, &setting->number, sizeof setting->number);
    }
}

#define UNSET_NUMBER(member, version) .member = NCCL_CONFIG_UNSET,
#define UNSET_TEXT(member, version)

void comm_config_fill(struct comm_config *config, const char *text)
{
    *config = (struct comm_config){sizeof *config, NCCL_CONFIG_MAGIC, STRUCT_VERSION,
                                   COMM_CONFIG_TABLE(UNSET_NUMBER, UNSET_TEXT)};
    apply(config, text, false);
}

void call_config_fill(struct call_config *config, const char *text)
{
    *config = (struct call_config){sizeof *config, NCCL_CONFIG_MAGIC, STRUCT_VERSION,
                                   CALL_CONFIG_TABLE(UNSET_NUMBER, UNSET_TEXT)};
    config->forceAlgSelection = 1;
    apply(config, text, true);
}
