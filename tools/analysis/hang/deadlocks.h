// Findings about circles of waits.
#pragma once

#include "tools/analysis/verdict/diagnosis_state.h"

struct deadlocks;

struct deadlocks *deadlocks_new(struct diagnosis_state *diagnosis);
// Holds calls, so comes before walk_close().
void deadlocks_free(struct deadlocks *deadlocks);

// Takes the circles of the walk, which the job may have got through.
void deadlocks_see(struct deadlocks *deadlocks, const struct circle *circle);
void deadlocks_see_match(struct deadlocks *deadlocks, const struct match *match);

// The finding for a circle that an abort later broke, if the site is on one; else NULL.
struct finding *deadlocks_explain(struct deadlocks *deadlocks, const struct wait_point *point);

// For a circle in which the job was left.
struct finding *deadlocks_report(struct deadlocks *deadlocks, const struct cause *cause);

// Adds latent deadlocks, unless other findings have made the pairing of calls meaningless.
void deadlocks_finish(struct deadlocks *deadlocks);
