/* The journal's calls: who owns what, and what a bad argument does. */
#include "check.h"

static lq_value *json(const char *text)
{
    return lq_value_new(LQ_JSON, text, strlen(text));
}

static bool is_json(const lq_value *value, const char *expected)
{
    size_t length;
    const void *bytes = lq_value_bytes(value, &length);
    return lq_value_encoding(value) == LQ_JSON && length == strlen(expected)
        && memcmp(bytes, expected, length) == 0;
}

static lq_run *take_run(const char *id)
{
    lq_run *run;
    OK(lq_take_run(store, "flow", id, NULL, 0, &run, &error));
    return run;
}

static bool is_in_state(const char *id, const char *state)
{
    lq_run_info *info;
    OK(lq_get_run_info(store, id, &info, &error));
    bool is_so = same(lq_run_info_state(info), state);
    lq_run_info_free(info);
    return is_so;
}

static void a_failure_is_retried_and_replays_with_its_details(void)
{
    lq_step_options *options = lq_step_options_new();
    lq_step_options_set_retries(options, 1);
    lq_step_options_set_backoff_ms(options, 0);
    lq_value *details = json("402"), *result;
    lq_run *run = take_run("r");
    EMPTY(lq_run_step(run, "pay", options, &result, &error));
    EMPTY(lq_run_record_failure(run, "busy", NULL, &error));
    EMPTY(lq_run_step(run, "pay", options, &result, &error));
    OK(lq_run_record_failure(run, "declined", details, &error));
    lq_run_free(run);

    OK(lq_take_run(store, NULL, "r", NULL, 0, &run, &error));
    CHECK(lq_run_step(run, "pay", options, &result, &error) == LQ_FAILED && !result);
    CHECK(same(lq_error_message(error), "declined") && is_json(lq_error_details(error), "402"));
    forget_error();
    OK(lq_run_fail(run, "declined\nin pay()", NULL, &error));
    EMPTY(lq_take_run(store, "flow", "r", NULL, 0, &run, &error));
    FAILS(lq_get_result(store, "r", 0, &result, &error), LQ_FAILED, "in pay()");

    lq_step_list *steps;
    OK(lq_list_steps(store, "r", 0, 9, &steps, &error));
    const lq_step_info *step = lq_step_list_at(steps, 0);
    CHECK(lq_step_list_count(steps) == 1 && lq_step_info_number(step) == 1);
    CHECK(same(lq_step_info_name(step), "pay()") && same(lq_step_info_state(step), "failed"));
    CHECK(lq_step_info_attempts(step) == 2 && same(lq_step_info_outcome(step), "declined"));
    CHECK(lq_step_info_finished_at_ms(step) >= lq_step_info_started_at_ms(step));
    CHECK(lq_step_info_started_at_ms(step) > 0 && lq_step_info_due_at_ms(step) == 0);
    CHECK(lq_step_info_branch(step) == 0);
    lq_step_list_free(steps);

    char copy[LQ_RUN_ID_SIZE];
    uint64_t count;
    OK(lq_fork(store, "r", 1, NULL, copy, &error));
    OK(lq_cancel(store, copy, &error));
    OK(lq_retry(store, "r", &error));
    OK(lq_prune(store, 0, &count, &error));
    CHECK(count == 1 && is_in_state("r", "ready"));
    lq_value_free(details);
    lq_step_options_free(options);
}

static void a_worker_parks_a_parent_until_its_child_is_done(void)
{
    char longest[LQ_RUN_ID_SIZE] = "", parent[LQ_RUN_ID_SIZE], child[LQ_RUN_ID_SIZE];
    memset(longest, 'x', LQ_RUN_ID_SIZE - 1);
    lq_value *seven = json("7"), *value;
    OK(lq_start_now(store, "flow", longest, NULL, parent, &error));
    lq_worker *worker;
    lq_run *run;
    OK(lq_open_worker(store, (const char *[]){"flow", "part"}, 2, &worker, &error));
    OK(lq_worker_next(worker, 0, &run, &error));
    CHECK(same(lq_run_id(run), longest) && same(parent, longest));
    OK(lq_run_start(run, "part", NULL, seven, child, &error));
    FAILS(lq_run_result(run, child, &value, &error), LQ_PARKED, "parked");
    FAILS(lq_run_finish(run, NULL, &error), LQ_PARKED, "parked");

    OK(lq_worker_next(worker, 0, &run, &error));
    FAILS(lq_run_receive(run, "go", HOUR_MS, &value, &error), LQ_PARKED, "receive go");
    lq_run_free(run);
    EMPTY(lq_worker_next(worker, 0, &run, &error));
    lq_run_list *runs;
    OK(lq_list_runs(store, "waiting", "part", "go", NULL, 9, &runs, &error));
    const lq_run_info *info = lq_run_list_at(runs, 0);
    CHECK(lq_run_list_count(runs) == 1 && same(lq_run_info_id(info), child));
    CHECK(same(lq_run_info_workflow(info), "part") && same(lq_run_info_parent(info), parent));
    CHECK(same(lq_run_info_input(info), "7") && same(lq_run_info_signal(info), "go"));
    CHECK(lq_run_info_due_at_ms(info) >= lq_run_info_started_at_ms(info) + HOUR_MS);
    CHECK(!lq_run_info_outcome(info) && !lq_run_info_finished_at_ms(info));
    lq_run_list_free(runs);

    OK(lq_signal_now(store, child, "go", seven, "key", 3, &error));
    OK(lq_worker_next(worker, 0, &run, &error));
    CHECK(same(lq_run_workflow(run), "part") && is_json(lq_run_input(run), "7"));
    OK(lq_run_receive(run, "go", HOUR_MS, &value, &error));
    OK(lq_run_finish(run, value, &error));
    lq_value_free(value);

    OK(lq_worker_next(worker, 0, &run, &error));
    lq_interrupt(store);
    lq_run *none;
    FAILS(lq_worker_next(worker, 0, &none, &error), LQ_INTERRUPTED, "interrupted");
    lq_worker_free(worker);
    OK(lq_run_start(run, "part", NULL, seven, NULL, &error));
    OK(lq_run_result(run, child, &value, &error));
    CHECK(is_json(value, "7"));
    lq_run_free(run);
    lq_value_free(value);
    lq_value_free(seven);
}

static void a_run_waits_for_one_of_several_and_continues_as_new(void)
{
    const char *names[] = {"no", "yes"}, *ids[] = {"slow", "quick"};
    lq_value *seven = json("7"), *value;
    size_t index, indexes[2], finished;
    lq_run *run = take_run("r");
    EMPTY(lq_run_receive_any(run, names, 2, 0, &index, &value, &error));
    OK(lq_signal_now(store, "r", "yes", seven, NULL, 0, &error));
    OK(lq_run_receive_any(run, names, 2, HOUR_MS, &index, &value, &error));
    CHECK(index == 1 && is_json(value, "7"));

    OK(lq_start_now(store, "part", "slow", NULL, NULL, &error));
    OK(lq_run_finish(take_run("quick"), NULL, &error));
    EMPTY(lq_run_wait(run, ids, 2, 2, 0, indexes, &finished, &error));
    CHECK(finished == 1 && indexes[0] == 1);

    FAILS(lq_run_continue_as_new(run, seven, &error), LQ_PARKED, "");
    lq_run_free(run);
    run = take_run("r");
    CHECK(is_json(lq_run_input(run), "7"));
    lq_run_free(run);
    lq_value_free(value);
    lq_value_free(seven);
}

static void other_arguments_diverge_at_the_site_given(void)
{
    lq_step_options *options = lq_step_options_new();
    lq_value *result;
    bool is_patched;
    lq_run *run = take_run("r");
    EMPTY(lq_run_step(run, "pay", options, &result, &error));
    OK(lq_run_record(run, NULL, NULL, &error));
    lq_run_free(run);
    run = take_run("r");
    OK(lq_run_patched(run, "tip", &is_patched, &error));
    CHECK(!is_patched && !lq_run_has_halted(run));
    lq_step_options_set_arguments(options, "999", 3);
    lq_run_set_site(run, "flow.c:12");
    FAILS(lq_run_step(run, "pay", options, &result, &error), LQ_DIVERGED, "flow.c:12 now calls");
    FAILS(lq_run_sleep(run, 0, &error), LQ_DIVERGED, "flow.c:12");
    CHECK(lq_run_has_halted(run));
    lq_run_free(run);
    lq_step_options_free(options);
}

static void a_result_that_cannot_be_kept_blocks_the_run(void)
{
    size_t size = (256 << 20) + 1;
    void *bytes = calloc(size, 1);
    lq_value *huge = lq_value_new(LQ_BYTES, bytes, size), *result;
    free(bytes);
    lq_run *run = take_run("huge");
    EMPTY(lq_run_step(run, "read", NULL, &result, &error));
    FAILS(lq_run_record(run, begin(), huge, &error), LQ_TOO_LARGE, "keep the data in a file");
    lq_run_free(run);
    lq_value_free(huge);
    run = take_run("odd");
    FAILS(lq_run_block(run, "ask Ann", &error), LQ_BLOCKED, "ask Ann");
    lq_run_free(run);
    CHECK(is_in_state("huge", "blocked") && is_in_state("odd", "blocked"));
}

static void bad_arguments_are_named_and_change_nothing(void)
{
    lq_value *bad[] = {lq_value_new(9, "", 0), lq_value_new(LQ_JSON, NULL, 1),
                       lq_value_new(LQ_PICKLE, "", SIZE_MAX)};
    lq_value *result;
    lq_run *run = take_run("r"), *other;
    lq_txn *txn = begin();
    FAILS(lq_start(txn, "flow", NULL, bad[0], NULL, &error), LQ_INVALID, "not an encoding");
    FAILS(lq_start(txn, NULL, NULL, NULL, NULL, &error), LQ_INVALID, "`workflow`");
    FAILS(lq_signal(txn, "r", "go", bad[2], NULL, 0, &error), LQ_TOO_LARGE, "`bytes`");
    FAILS(lq_take_run(store, "flow", NULL, NULL, 0, &other, &error), LQ_INVALID, "`id`");
    FAILS(lq_take_run(store, NULL, "r", NULL, 0, &other, &error), LQ_TIMEOUT, "somebody else");
    FAILS(lq_run_step(run, "pay", NULL, NULL, &error), LQ_INVALID, "`result`");
    FAILS(lq_run_record(run, txn, NULL, &error), LQ_INVALID, "no step to record");

    put("jobs", "job", NULL);
    EMPTY(lq_run_step(run, "pay", NULL, &result, &error));
    FAILS(lq_run_record(run, hold("jobs"), bad[1], &error), LQ_INVALID, "`bytes` is NULL");
    CHECK(next_is("jobs", "job", 1));
    OK(lq_run_record(run, NULL, NULL, &error));
    OK(lq_run_finish(run, NULL, &error));
    FAILS(lq_run_finish(NULL, NULL, &error), LQ_INVALID, "`run`");
    CHECK(!lq_run_idempotency_key(NULL) && !lq_error_details(NULL) && !lq_value_bytes(bad[0], NULL));
    for (size_t at = 0; at < 3; at++)
        lq_value_free(bad[at]);
}

int main(void)
{
    RUN(a_failure_is_retried_and_replays_with_its_details);
    RUN(a_worker_parks_a_parent_until_its_child_is_done);
    RUN(a_run_waits_for_one_of_several_and_continues_as_new);
    RUN(other_arguments_diverge_at_the_site_given);
    RUN(a_result_that_cannot_be_kept_blocks_the_run);
    RUN(bad_arguments_are_named_and_change_nothing);
    return 0;
}
