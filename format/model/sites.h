// What sites.c gathers for causes.c.
#pragma once

#include "format/model/node.h"
#include "format/model/waits.h"

struct rank_waits {
    struct whereabouts whereabouts;
    GPtrArray *blocked; // of struct call: host calls that never returned
    uint64_t progress;  // when an operation of it last finished, or 0
};

struct waits {
    const struct run *run;
    uint64_t patience;
    uint64_t longest; // of all waits
    struct rank_waits *ranks;
    struct lane_waits *lanes;
    GPtrArray *sites;
    size_t parties;
    GHashTable *site_of; // struct call to struct site
    GHashTable *tallies; // struct member to struct tally
    GPtrArray *joining;  // of struct call: inits that returned before they were done
    GPtrArray *causes;
};

// How long after it got to this call the rank was still known to be there.
uint64_t party_lifetime(const struct waits *waits, const struct party *party);
