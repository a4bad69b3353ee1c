/* Ending a script at its -timeout, with the interpreter's time limit, which no `catch` holds.
 *
 * The limit is always a moment away, and its handler puts it off until the script should stop. */

#include "workflow.h"

enum { LOOK_EVERY_US = 20000, US_PER_SECOND = 1000000, NEVER_SECONDS = 1000000000 };

static void put_off(Tcl_Interp *interp, long seconds, long microseconds)
{
    Tcl_Time time;
    Tcl_GetTime(&time);
    time.usec += microseconds;
    time.sec += seconds + time.usec / US_PER_SECOND;
    time.usec %= US_PER_SECOND;
    Tcl_LimitSetTime(interp, &time);
}

static void look(void *data, Tcl_Interp *interp)
{
    Limit *limit = data;
    if (!(limit->run ? lq_run_should_stop(limit->run) : lq_job_should_stop(limit->job)))
        put_off(interp, 0, LOOK_EVERY_US);
}

void impose(Call *call, Limit *limit)
{
    /* While a coroutine is suspended, the limit would end somebody else's script. */
    if (!option(call, "-timeout") || Tcl_LimitTypeEnabled(call->interp, TCL_LIMIT_TIME)
        || (limit->run && *Tcl_GetString(ask(call, "::info coroutine"))))
        return;
    limit->interp = call->interp;
    put_off(limit->interp, 0, LOOK_EVERY_US);
    Tcl_LimitAddHandler(limit->interp, TCL_LIMIT_TIME, look, limit, NULL);
    Tcl_LimitTypeSet(limit->interp, TCL_LIMIT_TIME);
}

void lift(Limit *limit)
{
    if (!limit->interp)
        return;
    Tcl_LimitRemoveHandler(limit->interp, TCL_LIMIT_TIME, look, limit);
    /* `after` would spin on a time that has passed, even with the limit off. */
    put_off(limit->interp, NEVER_SECONDS, 0);
    Tcl_LimitTypeReset(limit->interp, TCL_LIMIT_TIME);
    limit->interp = NULL;
}
