#include "tests/inject/inject.h"

#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct rule rules[RULES_MAX];
static size_t rule_count;

void give_up(const char *what, const char *detail)
{
    fprintf(stderr, "inject: %s: %s\n", what, detail);
    _exit(2);
}

// N, N-M or N-
static struct range parse_range(const char *text)
{
    char *end;
    uint64_t first = strtoull(text, &end, 0);
    struct range range = {first, first};
    if (end != text && *end == '-')
        range.last = *++end ? strtoull(end, &end, 0) : UINT64_MAX;
    if (end == text || *end)
        give_up("not a number or range", text);
    return range;
}

// NAME or NAME=VALUE
static bool is_set(char *text)
{
    const char *actual = getenv(strsep(&text, "="));
    return actual && (!text || !strcasecmp(actual, text));
}

static void parse_number(struct rule *rule, const char *key, const char *value)
{
    const struct {
        const char *key;
        struct range *range;
        uint64_t *number;
    } keys[] = {
        {"call", &rule->call, NULL},     {"rank", &rule->rank, NULL},
        {"from", &rule->rank, NULL},     {"bytes", &rule->bytes, NULL},
        {"seed", NULL, &rule->seed},     {"version", &rule->version, NULL},
        {"offset", NULL, &rule->offset}, {"bit", NULL, &rule->bit},
        {"count", NULL, &rule->count},   {"ms", NULL, &rule->milliseconds},
        {"code", NULL, &rule->code},
    };
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        if (strcmp(keys[i].key, key) != 0)
            continue;
        if (keys[i].range)
            *keys[i].range = parse_range(value);
        else
            *keys[i].number = parse_range(value).first;
        rule->seeded |= keys[i].number == &rule->seed;
        return;
    }
    give_up("unknown key", key);
}

static void parse_word(struct rule *rule, char *value)
{
    const char *key = strsep(&value, "=");
    if (!value)
        give_up("no value for", key);
    if (!strcmp(key, "fn"))
        rule->function = value;
    else if (!strcmp(key, "probability"))
        rule->probability = strtod(value, NULL);
    else if (!strcmp(key, "if"))
        rule->enabled &= is_set(value);
    else if (!strcmp(key, "unless"))
        rule->enabled &= !is_set(value);
    else
        parse_number(rule, key, value);
}

static enum action parse_action(const char *word)
{
#define X(name)                   \
    if (!strcasecmp(word, #name)) \
        return ACTION_##name;
    ACTIONS(X)
#undef X
    give_up("unknown action", word);
}

static void parse_rule(char *text)
{
    const struct range any = {0, UINT64_MAX};
    char *rest;
    char *word = strtok_r(text, " ", &rest);
    if (!word)
        return;
    if (rule_count == RULES_MAX)
        give_up("too many rules", word);
    struct rule *rule = &rules[rule_count++];
    *rule = (struct rule){.action = parse_action(word),
                          .enabled = true,
                          .call = any,
                          .rank = any,
                          .bytes = any,
                          .version = any,
                          .probability = 1,
                          .milliseconds = 100,
                          .code = 6};
    rule->count = rule->action == ACTION_WRONG ? 96 : rule->action == ACTION_NOISE ? 4096 : 1;
    while ((word = strtok_r(NULL, " ", &rest)))
        parse_word(rule, word);
}

static void parse_rules(void)
{
    static char text[4096];
    const char *setting = getenv("INJECT");
    if (setting && snprintf(text, sizeof text, "%s", setting) >= (int)sizeof text)
        give_up("too long", "INJECT");
    for (char *rest = text; rest;)
        parse_rule(strsep(&rest, ";"));
}

const struct rule *rules_get(size_t *count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, parse_rules);
    *count = rule_count;
    return rules;
}
