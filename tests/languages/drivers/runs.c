/* Makes the one call on runs that ../test_runs.py asks for, in C. Exiting frees everything. */

#include <libqueue.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static lq_store *store;
static lq_error *error;
/* Where a failure goes: the end of the workflow, or else of the program. */
static jmp_buf *handler;

#define CALL(function, ...) check(function(__VA_ARGS__, &error))

static bool check(lq_status status)
{
    if (status < 0 && handler)
        longjmp(*handler, 1);
    if (status < 0) {
        printf("error %s\n", lq_status_name(status));
        exit(0);
    }
    return status == LQ_OK;
}

static bool is(const char *text, const char *expected)
{
    return strcmp(text, expected) == 0;
}

static const lq_value *echo(lq_run *run)
{
    size_t length;
    const void *arguments = lq_value_bytes(lq_run_input(run), &length);
    lq_step_options *options = lq_step_options_new();
    lq_step_options_set_arguments(options, arguments, length);
    lq_value *result;
    if (CALL(lq_run_step, run, "echo", options, &result))
        return result;
    CALL(lq_run_record, run, NULL, lq_run_input(run));
    return lq_run_input(run);
}

static const lq_value *listen(lq_run *run)
{
    char json[4096] = "[";
    for (int count = 0; count < 2; count++) {
        lq_value *note;
        size_t length;
        CALL(lq_run_receive, run, "note", LQ_FOREVER, &note);
        const char *text = lq_value_bytes(note, &length);
        strcat(strncat(json, text, length), count == 0 ? "," : "]");
    }
    return lq_value_new(LQ_JSON, json, strlen(json));
}

static const lq_value *parent(lq_run *run)
{
    char child[LQ_RUN_ID_SIZE];
    lq_value *result;
    CALL(lq_run_start, run, "echo", NULL, lq_run_input(run), child);
    CALL(lq_run_result, run, child, &result);
    return result;
}

static const lq_value *flaky(lq_run *run)
{
    lq_step_options *options = lq_step_options_new();
    lq_step_options_set_retries(options, 1);
    lq_step_options_set_backoff_ms(options, 0);
    lq_value *result;
    while (!CALL(lq_run_step, run, "pay", options, &result))
        if (CALL(lq_run_record_failure, run, "declined", NULL))
            return NULL;
    return result;
}

static const lq_value *nap(lq_run *run)
{
    bool is_patched;
    CALL(lq_run_patched, run, "rest", &is_patched);
    if (is_patched)
        CALL(lq_run_sleep, run, 3600 * 1000);
    return lq_run_input(run);
}

static const lq_value *choose(lq_run *run)
{
    const char *names[] = {"yes", "no"}, *ids[] = {"slow", "quick"};
    char json[100];
    size_t length, at, finished;
    const char *input = lq_value_bytes(lq_run_input(run), &length);
    if (length == 0) {
        lq_value *value;
        CALL(lq_run_receive_any, run, names, 2, LQ_FOREVER, &at, &value);
        CALL(lq_run_continue_as_new, run, lq_value_new(LQ_JSON, json, sprintf(json, "\"%s\"", names[at])));
    }
    CALL(lq_run_wait, run, ids, 2, 1, LQ_FOREVER, &at, &finished);
    return lq_value_new(LQ_JSON, json, sprintf(json, "[%.*s,\"%s\"]", (int)length, input, ids[at]));
}

#define COUNT 6
static const char *const NAMES[COUNT] = {"echo", "listen", "parent", "flaky", "nap", "choose"};
/* NULL is a failure. */
static const lq_value *(*const WORKFLOWS[COUNT])(lq_run *) = {echo, listen, parent, flaky, nap, choose};

static lq_status execute(lq_run *run, const char *workflow)
{
    jmp_buf unwound;
    if (setjmp(unwound)) {
        handler = NULL;
        return lq_run_fail(run, lq_error_message(error), NULL, NULL);
    }
    handler = &unwound;
    lq_run_set_site(run, workflow);
    for (int at = 0; at < COUNT; at++) {
        if (!is(workflow, NAMES[at]))
            continue;
        const lq_value *result = WORKFLOWS[at](run);
        handler = NULL;
        if (!result)
            return lq_run_fail(run, "declined", NULL, NULL);
        size_t length;
        const void *bytes = lq_value_bytes(result, &length);
        return lq_run_finish(run, lq_value_new(lq_value_encoding(result), bytes, length), NULL);
    }
    handler = NULL;
    return lq_run_block(run, "there is no such workflow", NULL);
}

static const lq_value *value_of(const char *holder)
{
    lq_run *run;
    CALL(lq_take_run, store, NULL, holder, NULL, 0, &run);
    return lq_run_input(run);
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static void describe(const char *verb, char **words)
{
    if (is(verb, "run_info")) {
        lq_run_info *it;
        CALL(lq_get_run_info, store, words[0], &it);
        printf("%s|%s|%s|%s\n", lq_run_info_workflow(it), lq_run_info_state(it),
               or_empty(lq_run_info_parent(it)), or_empty(lq_run_info_signal(it)));
    } else if (is(verb, "runs")) {
        lq_run_list *runs;
        CALL(lq_list_runs, store, words[0], NULL, NULL, words[1], 2, &runs);
        for (size_t at = 0; at < lq_run_list_count(runs); at++)
            puts(lq_run_info_id(lq_run_list_at(runs, at)));
    } else {
        lq_step_list *steps;
        CALL(lq_list_steps, store, words[0], 0, SIZE_MAX, &steps);
        for (size_t at = 0; at < lq_step_list_count(steps); at++) {
            const lq_step_info *it = lq_step_list_at(steps, at);
            printf("%d|%s|%s|%d\n", (int)lq_step_info_number(it), lq_step_info_name(it),
                   lq_step_info_state(it), (int)lq_step_info_attempts(it));
        }
    }
}

static void in_transaction(const char *verb, char **words)
{
    lq_txn *txn;
    CALL(lq_begin, store, &txn);
    if (strstr(verb, ":start"))
        CALL(lq_start, txn, words[1], words[0], value_of(words[2]), NULL);
    else
        CALL(lq_signal, txn, words[0], words[1], value_of(words[2]), words[3], strlen(words[3]));
    check((strstr(verb, "commit:") ? lq_commit : lq_rollback)(txn, &error));
}

int main(int argc, char **argv)
{
    (void)argc;
    char *verb = argv[1], **words = argv + 2, *id = words[0];
    lq_run *run;
    lq_worker *worker;
    lq_value *result;
    uint64_t count;
    CALL(lq_open, NULL, NULL, &store);
    if (strchr(verb, ':')) {
        in_transaction(verb, words);
    } else if (is(verb, "work")) {
        CALL(lq_open_worker, store, NAMES, COUNT, &worker);
        while (CALL(lq_worker_next, worker, 0, &run))
            execute(run, lq_run_workflow(run));
    } else if (is(verb, "run")) {
        lq_status status = LQ_PARKED;
        while (status == LQ_PARKED)
            status = CALL(lq_take_run, store, NULL, id, NULL, 0, &run) ? execute(run, words[1]) : LQ_OK;
        check(status);
        CALL(lq_get_result, store, id, 0, &result);
    } else if (is(verb, "start")) {
        CALL(lq_start_now, store, words[1], id, value_of(words[2]), NULL);
    } else if (is(verb, "signal")) {
        CALL(lq_signal_now, store, id, words[1], value_of(words[2]), words[3], strlen(words[3]));
    } else if (is(verb, "copy_result")) {
        CALL(lq_get_result, store, id, 0, &result);
        CALL(lq_start_now, store, "echo", words[1], result, NULL);
    } else if (is(verb, "cancel") || is(verb, "retry")) {
        check((is(verb, "cancel") ? lq_cancel : lq_retry)(store, id, &error));
    } else if (is(verb, "fork")) {
        CALL(lq_fork, store, id, atoi(words[1]), words[2], NULL);
    } else if (is(verb, "prune")) {
        CALL(lq_prune, store, atoi(id) * 1000, &count);
        printf("%d\n", (int)count);
    } else {
        describe(verb, words);
    }
    return 0;
}
