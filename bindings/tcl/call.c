/* Commands: finding the method, checking its words, and reporting its failure. */

#include "binding.h"

#include <stdatomic.h>
#include <string.h>

static void set_error_code(Tcl_Interp *interp, lq_status status)
{
    Tcl_SetErrorCode(interp, "LIBQUEUE", lq_status_name(status), (char *)NULL);
}

void fail(Call *call, lq_status status, Tcl_Obj *message)
{
    Tcl_IncrRefCount(message);
    if (call->code == TCL_OK) {
        Tcl_ResetResult(call->interp);
        Tcl_SetObjResult(call->interp, message);
        set_error_code(call->interp, status);
        call->code = TCL_ERROR;
    }
    Tcl_DecrRefCount(message);
}

void fail_as_recorded(Call *call, const char *description, const lq_value *details)
{
    Tcl_Obj *message = new_utf8((Bytes){description, strcspn(description, "\n")}), **parts;
    Tcl_Obj *options = Tcl_NewDictObj();
    int count = 0;
    if (lq_value_encoding(details) == LQ_JSON)
        Tcl_ListObjGetElements(NULL, keep(call, new_parsed(call, details)), &count, &parts);
    fail(call, LQ_FAILED, message);
    put(options, "-code", new_text("error"));
    put(options, "-level", Tcl_NewIntObj(0));
    put(options, "-errorinfo", new_text(description));
    put(options, "-errorcode", count == 2 ? parts[1] : new_text("LIBQUEUE failed"));
    if (count == 2)
        Tcl_SetObjResult(call->interp, parts[0]);
    Tcl_SetReturnOptions(call->interp, options);
}

bool is_ok(Call *call, lq_status status)
{
    if (status == LQ_FAILED)
        fail_as_recorded(call, lq_error_message(call->error), NULL);
    else if (status < 0)
        fail(call, status, new_text(lq_error_message(call->error)));
    if (status < 0)
        lq_error_free(call->error);
    return status == LQ_OK;
}

bool set_variable(Call *call, Tcl_Obj *name, Tcl_Obj *value)
{
    if (!Tcl_ObjSetVar2(call->interp, name, NULL, value, TCL_LEAVE_ERR_MSG))
        call->code = TCL_ERROR;
    return call->code == TCL_OK;
}

void set_result(Call *call, Tcl_Obj *result)
{
    Tcl_IncrRefCount(result);
    if (call->code == TCL_OK)
        Tcl_SetObjResult(call->interp, result);
    Tcl_DecrRefCount(result);
}

Tcl_Obj *keep(Call *call, Tcl_Obj *value)
{
    if (!call->borrowed) {
        call->borrowed = Tcl_NewObj();
        Tcl_IncrRefCount(call->borrowed);
    }
    Tcl_ListObjAppendElement(NULL, call->borrowed, value);
    return value;
}

static int words_taken_by(const char *name)
{
    return strcmp(name, "-text") == 0 || strcmp(name, "-json") == 0 ? 1 : 2;
}

Tcl_Obj *option(const Call *call, const char *name)
{
    Tcl_Obj *last = NULL;
    for (Tcl_Obj *const *word = call->options; word < call->end;) {
        const char *given = Tcl_GetString(*word);
        word += words_taken_by(given);
        if (strcmp(given, name) == 0)
            last = word[-1];
    }
    return last;
}

Tcl_Obj *required_option(Call *call, const char *name)
{
    Tcl_Obj *value = option(call, name);
    if (!value)
        fail(call, LQ_INVALID, Tcl_ObjPrintf("the option %s is required", name));
    return value;
}

static bool names_option(const char *usage, const char *name)
{
    for (const char *at = usage; (at = strchr(at, '-')); at++) {
        size_t length = strcspn(at, " ?");
        if (strlen(name) == length && memcmp(name, at, length) == 0)
            return true;
    }
    return false;
}

static void check_options(Call *call, const char *usage)
{
    for (Tcl_Obj *const *word = call->options; word < call->end && call->code == TCL_OK;) {
        const char *name = Tcl_GetString(*word);
        if (!names_option(usage, name))
            fail(call, LQ_INVALID, Tcl_ObjPrintf("bad option \"%.60s\": expected %s", name, usage));
        else if (call->end - word < words_taken_by(name))
            fail(call, LQ_INVALID, Tcl_ObjPrintf("the option %s needs a value", name));
        else
            word += words_taken_by(name);
    }
}

/* Makes the error that Tcl has just left in the result one of ours. */
static int refused(Tcl_Interp *interp)
{
    set_error_code(interp, LQ_INVALID);
    return TCL_ERROR;
}

int end_call(Call *call)
{
    if (call->borrowed)
        Tcl_DecrRefCount(call->borrowed);
    return call->code;
}

/* Tcl keeps a command's words until its callbacks have run. */
typedef struct {
    Call call;
    Sequel *sequel;
    void *data;
} Suspended;

static int resume(void *data[], Tcl_Interp *interp, int code)
{
    (void)interp;
    Suspended it = *(Suspended *)data[0];
    ckfree(data[0]);
    it.sequel(&it.call, code, it.data);
    Tcl_Release(it.call.self);
    return end_call(&it.call);
}

void evaluate_then(Call *call, Tcl_Obj *script, int flags, Sequel *sequel, void *data)
{
    Suspended *suspended = (Suspended *)ckalloc(sizeof *suspended);
    *suspended = (Suspended){*call, sequel, data};
    suspended->call.borrowed = NULL;
    Tcl_Preserve(call->self);
    Tcl_NRAddCallback(call->interp, resume, suspended, NULL, NULL, NULL);
    call->code = Tcl_NREvalObj(call->interp, script, flags);
}

int invoke(Tcl_Interp *interp, Handle *self, const Method *method, int named, int count,
           Tcl_Obj *const words[])
{
    Call call = {.interp = interp, .self = self, .arguments = words + named, .end = words + count};
    call.options = call.end;
    if (method->argument_count != ANY_WORDS) {
        int extra = count - named - method->argument_count;
        if (extra < 0 || (extra > 0 && !strchr(method->usage, '-'))) {
            Tcl_WrongNumArgs(interp, named, words, *method->usage ? method->usage : NULL);
            return refused(interp);
        }
        call.options -= extra;
        check_options(&call, method->usage);
    }
    if (call.code == TCL_OK)
        method->run(&call);
    return end_call(&call);
}

/* Runs the method that `words[at]` names. In full: a new method could break an abbreviation. */
static int dispatch(Tcl_Interp *interp, Handle *self, const Method *methods, int at, int count,
                    Tcl_Obj *const words[])
{
    int index;
    if (count <= at) {
        Tcl_WrongNumArgs(interp, at, words, "subcommand ?arg ...?");
        return refused(interp);
    }
    if (Tcl_GetIndexFromObjStruct(interp, words[at], methods, sizeof *methods, "subcommand",
                                  TCL_EXACT, &index) != TCL_OK)
        return refused(interp);
    return invoke(interp, self, &methods[index], at + 1, count, words);
}

void invoke_nested(Call *call, const Method *methods)
{
    Tcl_Obj *const *words = call->arguments - 2;
    call->code = dispatch(call->interp, call->self, methods, 2, (int)(call->end - words), words);
}

static int run_handle(void *data, Tcl_Interp *interp, int count, Tcl_Obj *const words[])
{
    Handle *handle = data;
    /* A trace on the command's deletion can still call it. */
    if (!handle->object) {
        Tcl_SetObjResult(interp, Tcl_ObjPrintf("this %s has ended", handle->class->name));
        return refused(interp);
    }
    return dispatch(interp, handle, handle->class->methods, 1, count, words);
}

/* For callers outside Tcl's non-recursive engine, which lets a coroutine yield in a method. */
static int run_handle_recursively(void *data, Tcl_Interp *interp, int count, Tcl_Obj *const words[])
{
    return Tcl_NRCallObjProc(interp, run_handle, data, count, words);
}

static void forget_handle(void *data)
{
    Handle *handle = data;
    if (handle->object)
        handle->class->destroy(handle->object);
    handle->object = NULL;
    Tcl_EventuallyFree(handle, TCL_DYNAMIC);
}

Handle *new_handle(Call *call, const Class *class, void *object)
{
    /* Names are never used again, so a stale one cannot reach somebody else's transaction. */
    static atomic_long made;
    Tcl_Obj *name = Tcl_ObjPrintf("::libqueue::%s%ld", class->name, ++made);
    Handle *handle = (Handle *)ckalloc(sizeof *handle);
    *handle = (Handle){.class = class, .object = object};
    handle->command = Tcl_NRCreateCommand(call->interp, Tcl_GetString(name), run_handle_recursively,
                                          run_handle, handle, forget_handle);
    set_result(call, name);
    return handle;
}

void close_handle(Call *call)
{
    Tcl_DeleteCommandFromToken(call->interp, call->self->command);
}
