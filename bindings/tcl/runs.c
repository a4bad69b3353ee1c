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
    const char *id = text_of(call, option(call, "-id"));
    lq_value *input = value_of(call, option(call, "-input"));
    char started[LQ_RUN_ID_SIZE];
    if (store ? ATTEMPT(call, lq_start_now, store, workflow, id, input, started)
        : txn ? ATTEMPT(call, lq_start, txn, workflow, id, input, started)
              : ATTEMPT(call, lq_run_start, run, workflow, id, input, started))
        set_result(call, new_text(started));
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
    ATTEMPT(call, lq_cancel, store_of(call), id);
}

void store_retry(Call *call)
{
    const char *id = id_of(call);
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

static Tcl_Obj *new_run_info(const lq_run_info *run)
{
    Tcl_Obj *dict = Tcl_NewDictObj();
    put(dict, "id", new_text(lq_run_info_id(run)));
    put(dict, "workflow", new_text(lq_run_info_workflow(run)));
    put(dict, "state", new_text(lq_run_info_state(run)));
    put(dict, "parent", new_text(lq_run_info_parent(run)));
    put(dict, "input", new_text(lq_run_info_input(run)));
    put(dict, "outcome", new_text(lq_run_info_outcome(run)));
    put(dict, "signal", new_text(lq_run_info_signal(run)));
    put(dict, "due_at", new_time(lq_run_info_due_at_ms(run)));
    put(dict, "started_at", new_time(lq_run_info_started_at_ms(run)));
    put(dict, "finished_at", new_time(lq_run_info_finished_at_ms(run)));
    return dict;
}

void store_run_info(Call *call)
{
    const char *id = id_of(call);
    lq_run_info *run;
    if (!ATTEMPT(call, lq_get_run_info, store_of(call), id, &run))
        return;
    set_result(call, new_run_info(run));
    lq_run_info_free(run);
}

void store_runs(Call *call)
{
    const char *state = text_of(call, option(call, "-state"));
    const char *workflow = text_of(call, option(call, "-workflow"));
    const char *signal = text_of(call, option(call, "-signal"));
    const char *after = text_of(call, option(call, "-after"));
    size_t limit = limit_option(call, SIZE_MAX);
    lq_run_list *runs;
    if (!ATTEMPT(call, lq_list_runs, store_of(call), state, workflow, signal, after, limit, &runs))
        return;
    Tcl_Obj *list = Tcl_NewObj();
    for (size_t at = 0; at < lq_run_list_count(runs); at++)
        Tcl_ListObjAppendElement(NULL, list, new_run_info(lq_run_list_at(runs, at)));
    set_result(call, list);
    lq_run_list_free(runs);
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
    return dict;
}

void store_steps(Call *call)
{
    const char *id = id_of(call);
    Tcl_Obj *number = option(call, "-after");
    uint64_t after = number ? count_of(call, number) : 0;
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
