/* Executing runs: one here and now, or one after another as a worker. */

#include "workflow.h"

#include <string.h>

Tcl_Obj *ask(Call *call, const char *script)
{
    bool is_answered = Tcl_EvalEx(call->interp, script, -1, 0) == TCL_OK;
    Tcl_Obj *answer = keep(call, is_answered ? Tcl_GetObjResult(call->interp) : Tcl_NewObj());
    Tcl_ResetResult(call->interp);
    return answer;
}

Ending ending_of(Call *call, int code)
{
    Tcl_Interp *interp = call->interp;
    Ending ending = {.how = RAISED, .result = keep(call, Tcl_GetObjResult(interp))};
    Tcl_Obj *options = keep(call, Tcl_GetReturnOptions(interp, code));
    Tcl_InterpState state = Tcl_SaveInterpState(interp, code);
    if (code == TCL_ERROR && (Tcl_LimitExceeded(interp) || !*Tcl_GetString(ask(call, "::list 1")))) {
        call->code = Tcl_RestoreInterpState(interp, state);
        return (Ending){.how = ABORTED};
    }
    Tcl_DiscardInterpState(state);
    Tcl_ResetResult(interp);

    /* A `return` ends only the script: a replay could not do more. */
    Tcl_GetIntFromObj(NULL, entry_of(call, options, "-code"), &code);
    if (code == TCL_OK)
        return (Ending){.how = RETURNED, .result = ending.result};
    if (code != TCL_ERROR)
        ending.result = keep(call, new_text("a step or a workflow cannot break or continue"));
    Tcl_Obj *trace = entry_of(call, options, "-errorinfo");
    Tcl_Obj *error_code = entry_of(call, options, "-errorcode");
    ending.error_code = error_code ? error_code : keep(call, new_text("NONE"));
    ending.description = printable(call, trace ? trace : ending.result);
    return ending;
}

Ending failure_of(Call *call)
{
    call->code = TCL_OK;
    return ending_of(call, TCL_ERROR);
}

bool matches(Ending ending, Tcl_Obj *pattern)
{
    Tcl_Obj *wanted, *found;
    for (int at = 0; Tcl_ListObjIndex(NULL, pattern, at, &wanted) == TCL_OK; at++) {
        if (!wanted)
            return true;
        if (Tcl_ListObjIndex(NULL, ending.error_code, at, &found) != TCL_OK || !found
            || strcmp(Tcl_GetString(wanted), Tcl_GetString(found)) != 0)
            break;
    }
    return false;
}

bool is_rejection(Call *call, Ending ending)
{
    return matches(ending, keep(call, new_text("LIBQUEUE rejected")));
}

static void block(Call *call, lq_run *run, const char *what)
{
    Tcl_Obj *reason = keep(call, Tcl_ObjPrintf("the run cannot take %s: %s", what,
                                               Tcl_GetStringResult(call->interp)));
    call->code = TCL_OK;
    const char *text = printable(call, reason);
    ATTEMPT(call, lq_run_block, run, text);
}

lq_value *value_or_block(Call *call, lq_run *run, Tcl_Obj *result)
{
    lq_value *value = value_of(call, result);
    if (call->code != TCL_OK)
        block(call, run, "this result");
    return value;
}

/* Makes the command for `taken`, and returns its name. */
static Tcl_Obj *new_run(Call *call, lq_run *taken, Handle **handle)
{
    Run *run = (Run *)ckalloc(sizeof *run);
    *run = (Run){.run = taken, .store = call->self, .coroutine = ask(call, "::info coroutine")};
    Tcl_IncrRefCount(run->coroutine);
    Tcl_IncrRefCount(run->failures = Tcl_NewObj());
    Tcl_Preserve(run->store);
    Tcl_Preserve(*handle = new_handle(call, &RUN, run));
    return keep(call, Tcl_GetObjResult(call->interp));
}

/* An error that is passed on keeps its very value, which no other with the same text is. */
static void blame(Run *run, Tcl_Obj *message)
{
    Tcl_Obj **failures;
    Tcl_WideInt step;
    int count;
    Tcl_ListObjGetElements(NULL, run->failures, &count, &failures);
    for (int at = 0; at < count; at += 2)
        if (failures[at] == message && Tcl_GetWideIntFromObj(NULL, failures[at + 1], &step) == TCL_OK)
            lq_run_blame(run->run, step);
}

static void finish(Call *call, Run *run, Ending ending)
{
    lq_value *value = ending.how == RETURNED ? value_or_block(call, run->run, ending.result) : NULL;
    if (call->code == TCL_OK) {
        blame(run, ending.result);
        lq_run *taken = run->run;
        run->run = NULL;
        if (ending.how == RETURNED && ATTEMPT(call, lq_run_finish, taken, value))
            set_result(call, ending.result);
        if (ending.how == RAISED && ATTEMPT(call, lq_run_fail, taken, ending.description, NULL))
            fail_as_recorded(call, ending.description, NULL);
    }
    lq_value_free(value);
}

/* Ends a run as its workflow has ended, and lets go of `handle`. False if that was aborted. */
static bool conclude(Call *call, Handle *handle, int code)
{
    Run *run = handle->object;
    if (run && run->is_unwinding)
        Tcl_LimitTypeReset(call->interp, TCL_LIMIT_COMMANDS);
    Ending ending = ending_of(call, code);
    if (ending.how != ABORTED && !run)
        fail(call, LQ_INVALID, new_text("the workflow has deleted its run's command"));
    if (ending.how != ABORTED && run)
        finish(call, run, ending);
    if (run)
        Tcl_DeleteCommandFromToken(call->interp, handle->command);
    Tcl_Release(handle);
    return ending.how != ABORTED;
}

static bool has_failed_with(Call *call, lq_status status)
{
    Tcl_Obj *options = keep(call, Tcl_GetReturnOptions(call->interp, call->code)), *kind = NULL;
    if (call->code == TCL_ERROR)
        Tcl_ListObjIndex(NULL, entry_of(call, options, "-errorcode"), 1, &kind);
    return kind && strcmp(Tcl_GetString(kind), lq_status_name(status)) == 0;
}

static void forget_ending(Call *call)
{
    Tcl_ResetResult(call->interp);
    call->code = TCL_OK;
}

static void after_run(Call *call, int code, void *handle)
{
    /* Here a run parks only to continue as new. */
    if (conclude(call, handle, code) && has_failed_with(call, LQ_PARKED)) {
        forget_ending(call);
        store_run(call);
    }
}

void store_run(Call *call)
{
    const char *id = text_of(call, call->arguments[0]);
    const char *workflow = text_of(call, option(call, "-workflow"));
    int64_t timeout_ms = time_option(call, "-timeout", LQ_FOREVER);
    lq_value *input = value_of(call, option(call, "-input")), *result;
    lq_run *taken;
    lq_run_options *options = run_options(call);
    bool is_taken = ATTEMPT(call, lq_take_run_with, store_of(call), workflow, id, input, options,
                            timeout_ms, &taken);
    lq_run_options_free(options);
    lq_value_free(input);
    if (!is_taken) {
        if (ATTEMPT(call, lq_get_result, store_of(call), id, 0, &result))
            deliver(call, result);
        return;
    }
    Handle *handle;
    if (set_variable(call, call->arguments[1], new_run(call, taken, &handle))) {
        /* By way of `eval`, which lets the script know its file and lines. */
        Tcl_Obj *words[] = {new_text("::eval"), call->arguments[2]};
        evaluate_then(call, Tcl_NewListObj(2, words), 0, after_run, handle);
    } else {
        Tcl_DeleteCommandFromToken(call->interp, handle->command);
        Tcl_Release(handle);
    }
}

typedef struct {
    lq_worker *worker;
    /* The run in hand. */
    Handle *handle;
    char id[LQ_RUN_ID_SIZE];
} Worker;

/* What has become of one run is no reason for the worker to stop. */
static void report(Call *call, const Worker *worker)
{
    Tcl_Channel channel = Tcl_GetStdChannel(TCL_STDERR);
    if (channel && call->code != TCL_OK && !has_failed_with(call, LQ_PARKED)) {
        const char *id = Tcl_GetString(keep(call, new_text(worker->id)));
        const char *message = Tcl_GetStringResult(call->interp);
        Tcl_WriteObj(channel, keep(call, Tcl_ObjPrintf("libqueue: %s: %s\n", id, message)));
    }
    forget_ending(call);
}

static void stop(Worker *worker)
{
    lq_worker_free(worker->worker);
    ckfree(worker);
}

static void work(Call *call, Worker *worker);

static void after_work(Call *call, int code, void *data)
{
    Worker *worker = data;
    if (conclude(call, worker->handle, code)) {
        report(call, worker);
        work(call, worker);
    } else {
        stop(worker);
    }
}

static void work(Call *call, Worker *worker)
{
    lq_run *taken;
    while (ATTEMPT(call, lq_worker_next, worker->worker, LQ_FOREVER, &taken)) {
        strcpy(worker->id, lq_run_id(taken));
        Tcl_Obj *input = keep(call, new_value(call, lq_run_input(taken)));
        if (call->code == TCL_OK) {
            Tcl_Obj *prefix = entry_of(call, call->arguments[0], lq_run_workflow(taken));
            Tcl_Obj *command = Tcl_DuplicateObj(prefix);
            Tcl_ListObjAppendElement(NULL, command, new_run(call, taken, &worker->handle));
            Tcl_ListObjAppendElement(NULL, command, input);
            evaluate_then(call, command, TCL_EVAL_GLOBAL, after_work, worker);
            return;
        }
        block(call, taken, "its input");
        lq_run_free(taken);
        report(call, worker);
    }
    if (has_failed_with(call, LQ_INTERRUPTED))
        forget_ending(call);
    stop(worker);
}

/* The keys of a dict of command prefixes. */
static Texts workflows_of(Call *call, Tcl_Obj *dict)
{
    Texts pairs = pairs_of(call, dict);
    Tcl_Obj *keys = Tcl_NewObj();
    for (size_t at = 0; at < pairs.count && call->code == TCL_OK; at += 2) {
        Tcl_ListObjAppendElement(NULL, keys, new_text(pairs.items[at]));
        Texts words = texts_of(call, entry_of(call, dict, pairs.items[at]));
        Tcl_Obj *command = keep(call, new_text(words.count ? words.items[0] : ""));
        /* A slip here would otherwise fail every run in turn. */
        if (!Tcl_FindCommand(call->interp, Tcl_GetString(command), NULL, TCL_GLOBAL_ONLY))
            fail(call, LQ_INVALID, Tcl_ObjPrintf("there is no command \"%s\" at global level",
                                                 Tcl_GetString(command)));
    }
    return texts_of(call, keep(call, keys));
}

void store_run_worker(Call *call)
{
    Texts names = workflows_of(call, call->arguments[0]);
    Texts queues = texts_of(call, option(call, "-queues"));
    lq_worker_options *options = lq_worker_options_new();
    for (size_t at = 0; at < queues.count; at++)
        lq_worker_options_add_queue(options, queues.items[at]);
    lq_worker_options_set_until_idle(options, switch_option(call, "-until_idle"));
    lq_worker *opened;
    bool is_open = ATTEMPT(call, lq_open_worker_with, store_of(call), names.items, names.count,
                           options, &opened);
    lq_worker_options_free(options);
    if (!is_open)
        return;
    Worker *worker = (Worker *)ckalloc(sizeof *worker);
    *worker = (Worker){.worker = opened};
    work(call, worker);
}
