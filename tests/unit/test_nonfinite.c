// Which NaN and infinite values are a finding, and whose.
#include "tests/unit/exchange.h"

#include <math.h>
#include <setjmp.h>

#include <cmocka.h>

enum { NOBODY = -1, EVERYBODY = -2 };

static struct exchange *job(void)
{
    return exchange_new(4, RECORD_ALL_REDUCE, DATATYPE_FLOAT16, 64);
}

static void step(struct exchange *x, enum record_type type, uint64_t buffer, int who, double value)
{
    x->type = type;
    x->buffer = buffer;
    x->root = MAX(who, 0);
    exchange_fill(x);
    for (int r = 0; r < (int)x->size; r++)
        if (who == r || who == EVERYBODY)
            exchange_set(x, x->send[r], 5, value);
    exchange_run(x);
}

static void sums(struct exchange *x, int times, int who, double value)
{
    for (int i = 0; i < times; i++)
        step(x, RECORD_ALL_REDUCE, 0, who, value);
}

static void test_nan_that_stays(void **state)
{
    (void)state;
    for (int before = 0; before < 3; before++) {
        for (int after = 0; after < 5; after++) {
            struct exchange *x = job();
            sums(x, before, NOBODY, 0);
            sums(x, 1, 2, NAN);
            sums(x, after, EVERYBODY, NAN);
            EXPECT(x, "nonfinite proven rank 2", "before NCCL");
        }
    }
}

static void test_nan_in_one_bucket_of_many(void **state)
{
    (void)state;
    struct exchange *x = job();
    for (int i = 0; i < 40; i++)
        step(x, RECORD_ALL_REDUCE, i % 8, i % 8 || i < 16 ? NOBODY : i == 16 ? 1 : EVERYBODY, NAN);
    EXPECT(x, "nonfinite proven rank 1", "AllReduce #16");
}

static void test_nan_in_ever_new_buffers(void **state)
{
    (void)state;
    struct exchange *x = job();
    x->count = 8;
    for (int i = 0; i < 6000; i++)
        step(x, RECORD_ALL_REDUCE, i, i < 5 ? NOBODY : i == 5 ? 3 : EVERYBODY, NAN);
    EXPECT(x, "nonfinite proven rank 3", "AllReduce #5 ");
}

static void test_nan_on_all_ranks_at_once(void **state)
{
    (void)state;
    struct exchange *x = job();
    sums(x, 2, NOBODY, 0);
    sums(x, 2, EVERYBODY, NAN);
    EXPECT(x, "nonfinite proven no rank", NULL);
}

static void test_a_pipeline_blames_its_first_stage(void **state)
{
    (void)state;
    struct exchange *x = job();
    for (int i = 0; i < 3; i++) {
        for (int stage = 0; stage < 2; stage++)
            step(x, RECORD_SEND, 1, stage, i ? NAN : 1);
        sums(x, 1, 2, i ? NAN : 1);
    }
    EXPECT(x, "nonfinite proven rank 0", "From there it reached AllReduce #5");
}

static void test_a_mask_is_neither_fault_nor_cause(void **state)
{
    (void)state;
    for (int first_nan = 0; first_nan < 6; first_nan++) {
        struct exchange *x = job();
        for (int i = 0; i < 5; i++) {
            step(x, RECORD_BROADCAST, 1, 0, -INFINITY);
            x->redop = REDOP_MAX;
            step(x, RECORD_ALL_REDUCE, 2, EVERYBODY, -INFINITY);
            x->redop = REDOP_SUM;
            sums(x, 1, i < first_nan ? NOBODY : i == first_nan ? 3 : EVERYBODY, NAN);
        }
        EXPECT(x, first_nan < 5 ? "nonfinite proven rank 3" : "",
               first_nan < 5 ? NULL : "only passed on");
    }
}

static void test_moved_buffer_that_turns_all_nan(void **state)
{
    (void)state;
    struct exchange *x = job();
    x->count = 1;
    x->type = RECORD_SEND;
    x->root = 1;
    for (int i = 0; i < 6; i++) {
        exchange_set(x, x->send[1], 0, i < 2 ? 1 : NAN);
        exchange_run(x);
    }
    EXPECT(x, "nonfinite suspect rank 1", NULL);
}

static void test_loss_scaling(void **state)
{
    (void)state;
    for (int ending = 0; ending < 3; ending++) {
        struct exchange *x = job();
        // The first step's buckets are never used again.
        step(x, RECORD_ALL_REDUCE, 9, EVERYBODY, INFINITY);
        sums(x, 3, NOBODY, 0);
        sums(x, 2, 0, INFINITY);
        sums(x, 3, NOBODY, 0);
        sums(x, ending > 0, 1, INFINITY);
        sums(x, ending > 1 ? 5 : 0, EVERYBODY, NAN);
        EXPECT(x, ending < 2 ? "" : "nonfinite proven rank 1",
               ending < 2 ? "Loss scaling" : "AllReduce #9");
    }
}

static void test_padding(void **state)
{
    (void)state;
    struct exchange *x = job();
    for (int i = 0; i < 4; i++)
        step(x, RECORD_REDUCE_SCATTER, 0, EVERYBODY, NAN);
    EXPECT(x, "", "padding");

    x = job();
    sums(x, 4, 3, NAN);
    EXPECT(x, "nonfinite suspect rank 3", NULL);
}

static void test_nan_in_a_call_whose_buffer_changes(void **state)
{
    (void)state;
    for (int moves = 0; moves < 2; moves++) {
        struct exchange *x = job();
        for (int i = 0; i < 5; i++) {
            x->count = 10 + i;
            step(x, RECORD_REDUCE, 1 + i * moves, i < 2 ? NOBODY : 1, NAN);
            x->count = 64;
            sums(x, 3, NOBODY, 0);
        }
        EXPECT(x, moves ? "nonfinite suspect rank 1" : "nonfinite proven rank 1", "Reduce #8");
    }
}

static void test_later_work_does_not_excuse_a_loop(void **state)
{
    (void)state;
    for (int long_run = 0; long_run < 2; long_run++) {
        struct exchange *x = job();
        x->count = 8;
        sums(x, 2, NOBODY, 0);
        sums(x, long_run ? 20 : 2, 2, NAN);
        x->count = 64;
        for (int i = 0; i < (long_run ? 9 : 1); i++)
            step(x, RECORD_ALL_REDUCE, 1, NOBODY, 0);
        EXPECT(x, "nonfinite proven rank 2", NULL);
    }
}

static const struct stack first_line = {.site = 1}, second_line = {.site = 2};

static void test_timing_loop_then_check(void **state)
{
    (void)state;
    for (int sizes = 1; sizes < 4; sizes++) {
        struct exchange *x = job();
        for (x->count = 10; x->count < 10U + sizes; x->count++) {
            x->stack = &first_line;
            for (int i = 0; i < (sizes == 3 ? 60 : 4); i++)
                step(x, RECORD_ALL_REDUCE, i % 2, i < 2 ? NOBODY : EVERYBODY,
                     i < 4 ? 40000 : INFINITY);
            x->stack = &second_line;
            sums(x, 1, NOBODY, 0);
        }
        EXPECT(x, "", "timing loops");
    }
}

static void test_a_finite_neighbour_is_no_excuse(void **state)
{
    (void)state;
    for (int steps = 2; steps < 5; steps++) {
        struct exchange *x = job();
        for (int i = 0; i < steps; i++) {
            x->stack = &first_line;
            sums(x, 1, i ? 1 : NOBODY, NAN);
            x->stack = &second_line;
            step(x, RECORD_ALL_REDUCE, 1, NOBODY, 0);
        }
        EXPECT(x, "nonfinite proven rank 1", NULL);
    }
}

static void test_overflow(void **state)
{
    (void)state;
    static const char *const findings[] = {"nonfinite proven no rank", "nonfinite suspect no rank",
                                           ""};
    for (int recoveries = 0; recoveries < 3; recoveries++) {
        struct exchange *x = job();
        for (int i = 0; i < MAX(recoveries, 1); i++) {
            sums(x, 1, EVERYBODY, 40000);
            sums(x, recoveries > 0, NOBODY, 0);
        }
        EXPECT(x, findings[recoveries], recoveries < 2 ? "overflowed" : "Loss scaling");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_nan_that_stays),
        cmocka_unit_test(test_nan_in_one_bucket_of_many),
        cmocka_unit_test(test_nan_in_ever_new_buffers),
        cmocka_unit_test(test_nan_on_all_ranks_at_once),
        cmocka_unit_test(test_a_pipeline_blames_its_first_stage),
        cmocka_unit_test(test_a_mask_is_neither_fault_nor_cause),
        cmocka_unit_test(test_moved_buffer_that_turns_all_nan),
        cmocka_unit_test(test_loss_scaling),
        cmocka_unit_test(test_padding),
        cmocka_unit_test(test_nan_in_a_call_whose_buffer_changes),
        cmocka_unit_test(test_later_work_does_not_excuse_a_loop),
        cmocka_unit_test(test_timing_loop_then_check),
        cmocka_unit_test(test_a_finite_neighbour_is_no_excuse),
        cmocka_unit_test(test_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
