/* What the files that evaluate the user's scripts share: of workflows, of steps and of jobs. */
#ifndef WORKFLOW_H
#define WORKFLOW_H

#include "binding.h"

/* The -timeout of a step of `run`, or of `job`. */
typedef struct {
    const lq_run *run;
    const lq_job *job;
    Tcl_Interp *interp; /* NULL unless it is imposed. */
} Limit;

void impose(Call *call, Limit *limit);
void lift(Limit *limit);

typedef struct {
    lq_run *run;
    Handle *store;
    /* Where the workflow runs: what `info coroutine` says there. */
    Tcl_Obj *coroutine;
    /* The interpreter's command limit is ours, and keeps `catch` from catching. */
    bool is_unwinding;
    Limit limit;
    /* The messages of its failed steps and their numbers, by turns. */
    Tcl_Obj *failures;
} Run;

extern const Class RUN;

/* How the script of a step or a workflow ended. Its parts last until the call ends. */
typedef struct {
    /* ABORTED is by something that no script can catch, such as the deletion of its coroutine. */
    enum { RETURNED, RAISED, ABORTED } how;
    Tcl_Obj *result;
    Tcl_Obj *error_code;
    const char *description;
} Ending;

Ending ending_of(Call *call, int code);
/* Makes the call's own failure an ending, and lets the call go on. */
Ending failure_of(Call *call);
/* Whether the error code begins with the words of `pattern`, as for `try ... trap`. */
bool matches(Ending ending, Tcl_Obj *pattern);
bool is_rejection(Call *call, Ending ending);
/* The value of `result`. If it has none, blocks the run and fails. */
lq_value *value_or_block(Call *call, lq_run *run, Tcl_Obj *result);
/* The result of a script that only asks something, or an empty one. */
Tcl_Obj *ask(Call *call, const char *script);

#endif
