/* The subcommands that start, steer and describe runs. */

#include "binding.h"

static const char *id_of(Call *call)
{
    return text_of(call, call->arguments[0]);
}

static Tcl_Obj *new_time(int64_t milliseconds)
{
    return milliseconds ? new_seconds(milliseconds) : Tcl_NewObj();
}

/* A store, a transaction and a run each start one with the same arguments. */
void start_with(Call *call, lq_store *store, lq_txn *txn, lq_run *run)
{
    const char *workflow = text_of(call, call->arguments[0]);
    lq_value *input = value_of(call, option(call, "-input"));
    lq_run_options *options = run_options(call);
    char started[LQ_RUN_ID_SIZE];
    if (store ? ATTEMPT(call, lq_start_now_with, store, workflow, input, options, started)
        : txn ? ATTEMPT(call, lq_start_with, txn, workflow, input, options, started)
              : ATTEMPT(call, lq_run_start_with, run, workflow, input, options, started))
        set_result(call, new_text(started));
    lq_run_options_free(options);
    lq_value_free(input);
}

void store_start(Call *call)
{
    start_with(call, store_of(call), NULL, NULL);
}

void transaction_start(Call *call)
{
    start_with(call, NULL, txn_of(call), NULL);
}

static void signal_with(Call *call, lq_store *store, lq_txn *txn)
{
    const char *id = id_of(call), *name = text_of(call, call->arguments[1]);
    Tcl_Obj *key_word = option(call, "-key");
    Bytes key = key_word ? utf8_of(call, key_word) : (Bytes){NULL, 0};
    lq_value *value = value_of(call, option(call, "-value"));
    if (store)
        ATTEMPT(call, lq_signal_now, store, id, name, value, key.data, key.length);
    else
        ATTEMPT(call, lq_signal, txn, id, name, value, key.data, key.length);
    lq_value_free(value);
}

void store_signal(Call *call)
{
    signal_with(call, store_of(call), NULL);
}

void transaction_signal(Call *call)
{
    signal_with(call, NULL, txn_of(call));
}

void store_result(Call *call)
{
    const char *id = id_of(call);
    int64_t timeout_ms = time_option(call, "-timeout", LQ_FOREVER);
    lq_value *result;
    if (ATTEMPT(call, lq_get_result, store_of(call), id, timeout_ms, &result))
        deliver(call, result);
}

void store_cancel(Call *call)
{
    const char *id = id_of(call);
    if (switch_option(call, "-force"))
        ATTEMPT(call, lq_force_cancel, store_of(call), id);
    else
        ATTEMPT(call, lq_cancel, store_of(call), id);
}

void store_retry(Call *call)
{
    const char *id = id_of(call);
    Tcl_Obj *word = option(call, "-step");
    uint64_t step = word ? count_of(call, word) : 0;
    if (word)
        ATTEMPT(call, lq_retry_from, store_of(call), id, step);
    else
        ATTEMPT(call, lq_retry, store_of(call), id);
}

void store_fork(Call *call)
{
    const char *id = id_of(call), *new_id = text_of(call, option(call, "-id"));
    uint64_t step = count_of(call, call->arguments[1]);
    char started[LQ_RUN_ID_SIZE];
    if (ATTEMPT(call, lq_fork, store_of(call), id, step, new_id, started))
        set_result(call, new_text(started));
}

void store_prune(Call *call)
{
    int64_t older_than_ms = time_option(call, "-older_than", 0);
    uint64_t count;
    if (ATTEMPT(call, lq_prune, store_of(call), older_than_ms, &count))
        set_result(call, Tcl_NewWideIntObj(count));
}

void store_run_info(Call *call)
{
    const char *id = id_of(call);
    lq_run_info *run;
    if (!ATTEMPT(call, lq_get_run_info, store_of(call), id, &run))
        return;
    set_result(call, new_record(call, lq_run_info_record(run)));
    lq_run_info_free(run);
}

void store_runs(Call *call)
{
    lq_run_filter *filter = run_filter_options(call);
    const char *after = text_of(call, option(call, "-after"));
    size_t limit = limit_option(call, SIZE_MAX);
    lq_run_list *runs;
    bool is_found = ATTEMPT(call, lq_find_runs, store_of(call), filter, after, limit, &runs);
    lq_run_filter_free(filter);
    if (!is_found)
        return;
    Tcl_Obj *list = Tcl_NewObj();
    for (size_t at = 0; at < lq_run_list_count(runs); at++) {
        const lq_record *run = lq_run_info_record(lq_run_list_at(runs, at));
        Tcl_ListObjAppendElement(NULL, list, new_record(call, run));
    }
    set_result(call, list);
    lq_run_list_free(runs);
}

static uint64_t after_option(Call *call)
{
    Tcl_Obj *number = option(call, "-after");
    return number ? count_of(call, number) : 0;
}

static Tcl_Obj *new_step_info(const lq_step_info *step)
{
    Tcl_Obj *dict = Tcl_NewDictObj();
    put(dict, "number", Tcl_NewWideIntObj(lq_step_info_number(step)));
    put(dict, "name", new_text(lq_step_info_name(step)));
    put(dict, "state", new_text(lq_step_info_state(step)));
    put(dict, "attempts", Tcl_NewWideIntObj(lq_step_info_attempts(step)));
    put(dict, "outcome", new_text(lq_step_info_outcome(step)));
    put(dict, "due_at", new_time(lq_step_info_due_at_ms(step)));
    put(dict, "started_at", new_time(lq_step_info_started_at_ms(step)));
    put(dict, "finished_at", new_time(lq_step_info_finished_at_ms(step)));
    put(dict, "branch", Tcl_NewWideIntObj(lq_step_info_branch(step)));
    return dict;
}

void store_steps(Call *call)
{
    const char *id = id_of(call);
    uint64_t after = after_option(call);
    size_t limit = limit_option(call, SIZE_MAX);
    lq_step_list *steps;
    if (!ATTEMPT(call, lq_list_steps, store_of(call), id, after, limit, &steps))
        return;
    Tcl_Obj *list = Tcl_NewObj();
    for (size_t at = 0; at < lq_step_list_count(steps); at++)
        Tcl_ListObjAppendElement(NULL, list, new_step_info(lq_step_list_at(steps, at)));
    set_result(call, list);
    lq_step_list_free(steps);
}

void store_history(Call *call)
{
    const char *id = id_of(call);
    uint64_t after = after_option(call);
    size_t limit = limit_option(call, SIZE_MAX);
    lq_record_list *history;
    if (ATTEMPT(call, lq_list_history, store_of(call), id, after, limit, &history))
        deliver_records(call, history);
}

void store_events(Call *call)
{
    const char *id = id_of(call);
    uint64_t after = after_option(call);
    size_t limit = limit_option(call, SIZE_MAX);
    int64_t wait_ms = time_option(call, "-wait", 0);
    lq_record_list *events;
    if (ATTEMPT(call, lq_list_events, store_of(call), id, after, limit, wait_ms, &events))
        deliver_records(call, events);
}

void store_workers(Call *call)
{
    lq_record_list *workers;
    if (ATTEMPT(call, lq_list_workers, store_of(call), &workers))
        deliver_records(call, workers);
}

void store_run_queues(Call *call)
{
    lq_name_list *names;
    if (!ATTEMPT(call, lq_list_run_queues, store_of(call), &names))
        return;
    set_result(call, new_list(names));
    lq_name_list_free(names);
}

void store_run_settings(Call *call)
{
    const char *queue = text_of(call, call->arguments[0]);
    lq_record *settings;
    if (!ATTEMPT(call, lq_get_run_settings, store_of(call), queue, &settings))
        return;
    set_result(call, new_record(call, settings));
    lq_record_free(settings);
}

void store_configure_runs(Call *call)
{
    const char *queue = text_of(call, call->arguments[0]);
    Tcl_Obj *given_names = Tcl_NewObj(), *given_values = Tcl_NewObj();
    for (Tcl_Obj *const *word = call->options; word < call->end; word += 2) {
        Tcl_ListObjAppendElement(NULL, given_names, new_text(Tcl_GetString(word[0]) + 1));
        Tcl_ListObjAppendElement(NULL, given_values, word[1]);
    }
    Texts names = texts_of(call, keep(call, given_names));
    Texts values = texts_of(call, keep(call, given_values));
    ATTEMPT(call, lq_configure_runs, store_of(call), queue, names.items, values.items, names.count);
}
