/* `$store work`: evaluates a script for each job of the library's worker. */

#include "workflow.h"

static lq_status settle(Call *call, lq_job *job, Ending ending)
{
    if (ending.how == RAISED && is_rejection(call, ending))
        return lq_job_reject(job, printable(call, ending.result));
    if (ending.how == RAISED)
        return lq_job_fail(job, printable(call, ending.result));
    if (!option(call, "-to"))
        return LQ_OK;
    Bytes result = bytes_of(call, ending.result);
    if (call->code == TCL_OK)
        return lq_job_succeed(job, result.data, result.length);
    return settle(call, job, failure_of(call));
}

static lq_status do_job(lq_job *job, void *data)
{
    /* A call of its own, so that what it keeps is freed with each job. */
    Call *work = data, call = *work;
    call.borrowed = NULL;
    Limit limit = {.job = job};
    Tcl_Obj *message = keep(&call, new_message(&call, lq_job_message(job)));
    Ending ending = {.how = ABORTED};
    if (call.code != TCL_OK) {
        ending = failure_of(&call);
    } else if (set_variable(&call, call.arguments[1], message)) {
        impose(&call, &limit);
        int code = Tcl_EvalObjEx(call.interp, call.arguments[2], 0);
        lift(&limit);
        ending = ending_of(&call, code);
    }
    lq_status status = ending.how == ABORTED ? LQ_INTERRUPTED : settle(&call, job, ending);
    work->code = end_call(&call);
    return status;
}

void store_work(Call *call)
{
    Texts queues = texts_of(call, call->arguments[0]);
    lq_work_options *options = lq_work_options_new();
    Tcl_Obj *word;
    if ((word = option(call, "-to")))
        lq_work_options_set_to(options, text_of(call, word));
    if ((word = option(call, "-lease")))
        lq_work_options_set_lease_ms(options, milliseconds_of(call, word));
    if ((word = option(call, "-timeout")))
        lq_work_options_set_timeout_ms(options, milliseconds_of(call, word));
    lq_work_options_set_until_empty(options, switch_option(call, "-until_empty"));
    ATTEMPT(call, lq_work, store_of(call), queues.items, queues.count, options, do_job, call);
    lq_work_options_free(options);
}
