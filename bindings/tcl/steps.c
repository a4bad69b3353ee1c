/* The subcommands of a run, whose command exists while its workflow is being executed. */

#include "workflow.h"

#include <string.h>

static lq_run *run_of(const Call *call)
{
    Run *run = call->self->object;
    return run ? run->run : NULL;
}

/* `catch` lets an exceeded limit through. conclude() lifts it, and so must be below on the stack. */
static void unwind(Call *call, Run *run)
{
    Tcl_Interp *interp = call->interp;
    const char *coroutine = Tcl_GetString(ask(call, "::info coroutine"));
    if (strcmp(coroutine, Tcl_GetString(run->coroutine)) != 0
        || Tcl_LimitTypeEnabled(interp, TCL_LIMIT_COMMANDS))
        return;
    int granularity = Tcl_LimitGetGranularity(interp, TCL_LIMIT_COMMANDS);
    Tcl_LimitSetGranularity(interp, TCL_LIMIT_COMMANDS, 1);
    Tcl_LimitSetCommands(interp, 0);
    Tcl_LimitTypeSet(interp, TCL_LIMIT_COMMANDS);
    Tcl_LimitCheck(interp);
    Tcl_LimitSetGranularity(interp, TCL_LIMIT_COMMANDS, granularity);
    run->is_unwinding = true;
}

/* Begins a call that takes a step. A workflow that has caught its halt gets no further. */
static lq_run *next_step(Call *call)
{
    Run *run = call->self->object;
    if (lq_run_has_halted(run->run)) {
        unwind(call, run);
        return run->run;
    }
    Tcl_Obj *frame = ask(call, "::info frame -1"), *file = entry_of(call, frame, "file");
    Tcl_Obj *site = keep(call, Tcl_NewObj());
    if (file)
        site = keep(call, Tcl_ObjPrintf("%s:%s", Tcl_GetString(file),
                                        Tcl_GetString(entry_of(call, frame, "line"))));
    lq_run_set_site(run->run, printable(call, site));
    return run->run;
}

static lq_step_options *step_options(Call *call)
{
    lq_step_options *options = lq_step_options_new();
    Tcl_Obj *word;
    if ((word = option(call, "-arguments"))) {
        Bytes arguments = utf8_of(call, word);
        lq_step_options_set_arguments(options, arguments.data, arguments.length);
    }
    if ((word = option(call, "-retries")))
        lq_step_options_set_retries(options, whole_of(call, word, 0, UINT32_MAX));
    if ((word = option(call, "-backoff")))
        lq_step_options_set_backoff_ms(options, milliseconds_of(call, word));
    if ((word = option(call, "-max_backoff")))
        lq_step_options_set_max_backoff_ms(options, milliseconds_of(call, word));
    if ((word = option(call, "-timeout")))
        lq_step_options_set_timeout_ms(options, milliseconds_of(call, word));
    if ((word = option(call, "-repeatable")))
        lq_step_options_set_repeatable(options, boolean_of(call, word));
    /* Only to refuse what is no list before the step begins. */
    texts_of(call, option(call, "-retry_on"));
    return options;
}

/* Notes that the error in the result is that of the step which has just ended. */
static void note_failure(Call *call)
{
    Run *run = call->self->object;
    Tcl_ListObjAppendElement(NULL, run->failures, Tcl_GetObjResult(call->interp));
    Tcl_ListObjAppendElement(NULL, run->failures, Tcl_NewWideIntObj(lq_run_step_number(run->run) - 1));
}

static int32_t kind_of(Call *call, Ending ending)
{
    Tcl_Obj *patterns = option(call, "-retry_on"), *pattern;
    if (is_rejection(call, ending))
        return LQ_REJECTED;
    for (int at = 0; patterns && Tcl_ListObjIndex(NULL, patterns, at, &pattern) == TCL_OK && pattern; at++)
        if (matches(ending, pattern))
            return LQ_TRANSIENT;
    return patterns ? LQ_PERMANENT : LQ_TRANSIENT;
}

static void after_attempt(Call *call, int code, void *transaction);

static void attempt(Call *call)
{
    Tcl_Obj *variable = option(call, "-transaction");
    lq_store *store = ((Run *)call->self->object)->store->object;
    Handle *transaction = NULL;
    lq_txn *txn;
    if (variable && !store)
        fail(call, LQ_INVALID, new_text("the run's store has been closed"));
    if (variable && ATTEMPT(call, lq_begin, store, &txn)) {
        Tcl_Preserve(transaction = new_transaction(call, txn));
        set_variable(call, variable, keep(call, Tcl_GetObjResult(call->interp)));
    }
    if (call->code == TCL_OK) {
        Run *run = call->self->object;
        run->limit.run = run->run;
        impose(call, &run->limit);
        evaluate_then(call, call->arguments[1], 0, after_attempt, transaction);
    } else {
        call->code = TCL_OK;
        after_attempt(call, TCL_ERROR, transaction);
    }
}

static void ask_for_step(Call *call, lq_run *run)
{
    const char *name = text_of(call, call->arguments[0]);
    lq_step_options *options = step_options(call);
    lq_value *result;
    lq_status status = LQ_EMPTY;
    if (call->code == TCL_OK)
        status = lq_run_step(run, name, options, &result, &call->error);
    lq_step_options_free(options);
    if (status == LQ_FAILED) {
        fail_as_recorded(call, lq_error_message(call->error), lq_error_details(call->error));
        note_failure(call);
        lq_error_free(call->error);
    } else if (is_ok(call, status))
        deliver(call, result);
    else if (call->code == TCL_OK)
        attempt(call);
}

static void record_failure(Call *call, Ending ending)
{
    Tcl_Obj *error = keep(call, Tcl_NewListObj(2, (Tcl_Obj *[]){ending.result, ending.error_code}));
    const char *text = printable(call, error);
    lq_value *details = json_string((Bytes){text, strlen(text)});
    int32_t kind = kind_of(call, ending);
    if (ATTEMPT(call, lq_run_record_failure_as, run_of(call), kind, ending.description, details)) {
        fail_as_recorded(call, ending.description, details);
        note_failure(call);
    } else if (call->code == TCL_OK) {
        ask_for_step(call, run_of(call));
    }
    lq_value_free(details);
}

/* If `txn` is refused, the attempt has failed, unless it has only lost a race. */
static void record(Call *call, lq_txn *txn, Tcl_Obj *result)
{
    lq_run *run = run_of(call);
    lq_value *value = value_or_block(call, run, result);
    lq_status status = LQ_EMPTY;
    if (call->code == TCL_OK)
        status = lq_run_record(run, txn, value, &call->error);
    else
        lq_rollback(txn, NULL);
    lq_value_free(value);
    if (is_ok(call, status))
        set_result(call, result);
    if (status == LQ_OK || lq_run_has_halted(run))
        return;
    call->code = TCL_OK;
    if (status == LQ_CONFLICT)
        attempt(call);
    else
        after_attempt(call, TCL_ERROR, NULL);
}

static void after_attempt(Call *call, int code, void *data)
{
    Call transaction = {.interp = call->interp, .self = data};
    if (call->self->object)
        lift(&((Run *)call->self->object)->limit);
    Ending ending = ending_of(call, code);
    lq_txn *txn = data && transaction.self->object ? take_txn(&transaction) : NULL;
    if (data)
        Tcl_Release(data);
    if (ending.how != ABORTED && !run_of(call))
        fail(call, LQ_INVALID, new_text("this run's workflow has ended"));
    if (ending.how == RETURNED && call->code == TCL_OK) {
        record(call, txn, ending.result);
        return;
    }
    lq_rollback(txn, NULL);
    if (call->code == TCL_OK)
        record_failure(call, ending);
}

static void step(Call *call)
{
    ask_for_step(call, next_step(call));
}

static void sleep_for(Call *call)
{
    lq_run *run = next_step(call);
    int64_t time_ms = milliseconds_of(call, call->arguments[0]);
    ATTEMPT(call, lq_run_sleep, run, time_ms);
}

static void receive(Call *call)
{
    lq_run *run = next_step(call);
    const char *name = text_of(call, call->arguments[0]);
    int64_t timeout_ms = time_option(call, "-timeout", LQ_FOREVER);
    lq_value *value;
    if (ATTEMPT(call, lq_run_receive, run, name, timeout_ms, &value))
        deliver(call, value);
    else if (option(call, "-default"))
        set_result(call, option(call, "-default"));
    else
        fail(call, LQ_TIMEOUT, Tcl_ObjPrintf("the signal \"%s\" did not come in time",
                                             Tcl_GetString(call->arguments[0])));
}

static void receive_any(Call *call)
{
    lq_run *run = next_step(call);
    Texts names = texts_of(call, call->arguments[0]);
    int64_t timeout_ms = time_option(call, "-timeout", LQ_FOREVER);
    size_t at;
    lq_value *value;
    if (ATTEMPT(call, lq_run_receive_any, run, names.items, names.count, timeout_ms, &at, &value)) {
        Tcl_Obj *pair[] = {new_text(names.items[at]), new_value(call, value)};
        set_result(call, Tcl_NewListObj(2, pair));
        lq_value_free(value);
    }
}

static void wait_for_runs(Call *call)
{
    lq_run *run = next_step(call);
    Texts ids = texts_of(call, call->arguments[0]);
    Tcl_Obj *count = option(call, "-count");
    size_t wanted = count ? whole_of(call, count, 0, UINT32_MAX) : 1, finished = 0;
    int64_t timeout_ms = time_option(call, "-timeout", LQ_FOREVER);
    /* The library refuses to wait for more than there are. */
    size_t *indexes = (size_t *)ckalloc((ids.count + 1) * sizeof *indexes);
    ATTEMPT(call, lq_run_wait, run, ids.items, ids.count, wanted, timeout_ms, indexes, &finished);
    Tcl_Obj *list = Tcl_NewObj();
    for (size_t at = 0; at < finished; at++)
        Tcl_ListObjAppendElement(NULL, list, new_text(ids.items[indexes[at]]));
    set_result(call, list);
    ckfree(indexes);
}

static void continue_as_new(Call *call)
{
    lq_run *run = next_step(call);
    lq_value *value = value_of(call, option(call, "-input"));
    ATTEMPT(call, lq_run_continue_as_new, run, value);
    lq_value_free(value);
}

static void patched(Call *call)
{
    lq_run *run = next_step(call);
    const char *name = text_of(call, call->arguments[0]);
    bool is_patched;
    if (ATTEMPT(call, lq_run_patched, run, name, &is_patched))
        set_result(call, Tcl_NewBooleanObj(is_patched));
}

static void start_child(Call *call)
{
    start_with(call, NULL, NULL, next_step(call));
}

static void result_of_child(Call *call)
{
    lq_run *run = next_step(call);
    const char *id = text_of(call, call->arguments[0]);
    lq_value *result;
    uint64_t step = lq_run_step_number(run);
    if (ATTEMPT(call, lq_run_result, run, id, &result))
        deliver(call, result);
    else if (lq_run_step_number(run) > step)
        note_failure(call);
}

static void emit(Call *call)
{
    lq_run *run = next_step(call);
    const char *name = text_of(call, call->arguments[0]);
    lq_value *value = value_of(call, option(call, "-value"));
    ATTEMPT(call, lq_run_emit, run, name, value);
    lq_value_free(value);
}

static void should_stop(Call *call)
{
    set_result(call, Tcl_NewBooleanObj(lq_run_should_stop(run_of(call))));
}

static void id(Call *call)
{
    set_result(call, new_text(lq_run_id(run_of(call))));
}

static void workflow(Call *call)
{
    set_result(call, new_text(lq_run_workflow(run_of(call))));
}

static void input(Call *call)
{
    set_result(call, new_value(call, lq_run_input(run_of(call))));
}

static void idempotency_key(Call *call)
{
    set_result(call, new_text(lq_run_idempotency_key(run_of(call))));
}

static void destroy_run(void *object)
{
    Run *run = object;
    lift(&run->limit);
    lq_run_free(run->run);
    Tcl_DecrRefCount(run->failures);
    Tcl_Release(run->store);
    Tcl_DecrRefCount(run->coroutine);
    ckfree(run);
}

static const Method METHODS[] = {
    {"continue_as_new", continue_as_new, 0, "?-json? ?-input value?"},
    {"emit", emit, 1, "name ?-json? ?-value value?"},
    {"id", id, 0, ""},
    {"idempotency_key", idempotency_key, 0, ""},
    {"input", input, 0, "?-json?"},
    {"patched", patched, 1, "name"},
    {"receive", receive, 1, "name ?-json? ?-timeout seconds? ?-default value?"},
    {"receive_any", receive_any, 1, "names ?-json? ?-timeout seconds?"},
    {"result", result_of_child, 1, "id ?-json?"},
    {"should_stop", should_stop, 0, ""},
    {"sleep", sleep_for, 1, "seconds"},
    {"start", start_child, 1, START_USAGE},
    {"step", step, 2,
     "name script ?-json? ?-arguments value? ?-retries count? ?-backoff seconds? "
     "?-max_backoff seconds? ?-retry_on patterns? ?-timeout seconds? ?-repeatable boolean? "
     "?-transaction varName?"},
    {"wait", wait_for_runs, 1, "ids ?-count count? ?-timeout seconds?"},
    {"workflow", workflow, 0, ""},
    {0},
};

const Class RUN = {"run", METHODS, destroy_run};
