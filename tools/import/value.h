// Plain data, as read from a pickle or from JSON. Nothing in either is ever run.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum value_kind { VALUE_OTHER, VALUE_NUMBER, VALUE_TEXT, VALUE_LIST, VALUE_DICT };

// A pickle can name one value many times, and even inside itself: never walk one without a bound.
struct value {
    enum value_kind kind;
    uint32_t length; // bytes of a text, items of a list, keys plus values of a dict
    uint32_t capacity;
    uint32_t note; // for the user; starts as 0
    union {
        int64_t number;   // also a boolean
        const char *text; // with no NUL after it
        struct value **items;
    };
};

// Owns values.
struct value_pool;

struct value_pool *value_pool_new(void);
void value_pool_free(struct value_pool *pool);
struct value *value_new(struct value_pool *pool, enum value_kind kind);
void value_append(struct value_pool *pool, struct value *container, struct value *const *items,
                  size_t count);

// Each returns NULL with a phrase in *why that lasts as long as the pool. Texts may point into
// `bytes`.
struct value *value_from_pickle(struct value_pool *pool, const uint8_t *bytes, size_t size,
                                const char **why);
struct value *value_from_json(struct value_pool *pool, const uint8_t *bytes, size_t size,
                              const char **why);

// These accept NULL and values of other kinds.
struct value *value_get(const struct value *dict, const char *key); // among its first 64 keys
struct value *value_at(const struct value *list, size_t index);
size_t value_count(const struct value *list);
// Also of a text that holds one.
int64_t value_number(const struct value *value, int64_t absent);
bool value_is(const struct value *value, const char *text);
// Of a text or a number, cut to `size` - 1 bytes; else "".
const char *value_text(const struct value *value, char *buffer, size_t size);
