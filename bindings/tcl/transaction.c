/* Transactions. A command stands for one until it ends, and deleting the command rolls it back. */

#include "binding.h"

/* What one call claimed, kept for as long as one of its messages may be named. */
typedef struct {
    lq_message *message;
    lq_message_list *list;
    size_t in_use;
} Batch;

typedef struct {
    const lq_message *message;
    Batch *batch;
} Held;

typedef struct {
    lq_txn *txn;
    /* Tcl's messages are plain dicts, so each one's Held is found again by its id. */
    Tcl_HashTable held;
} Transaction;

static Transaction *transaction_of(const Call *call)
{
    return call->self->object;
}

lq_txn *txn_of(const Call *call)
{
    return transaction_of(call)->txn;
}

static void leave_batch(Batch *batch)
{
    if (--batch->in_use > 0)
        return;
    lq_message_free(batch->message);
    lq_message_list_free(batch->list);
    ckfree(batch);
}

static void free_held(Held *held)
{
    leave_batch(held->batch);
    ckfree(held);
}

/* Takes over a `message` or a `list`, and makes it the result. */
static void give_out(Call *call, lq_message *message, lq_message_list *list)
{
    Batch *batch = (Batch *)ckalloc(sizeof *batch);
    *batch = (Batch){message, list, .in_use = 1};
    for (size_t at = 0; at < (message ? 1 : lq_message_list_count(list)); at++) {
        Held *held = (Held *)ckalloc(sizeof *held);
        *held = (Held){message ? message : lq_message_list_at(list, at), batch};
        batch->in_use++;
        int is_new;
        Tcl_HashEntry *entry =
            Tcl_CreateHashEntry(&transaction_of(call)->held, lq_message_id(held->message), &is_new);
        if (!is_new)
            free_held(Tcl_GetHashValue(entry));
        Tcl_SetHashValue(entry, held);
    }
    set_result(call, message ? new_message(call, message) : new_messages(call, list));
    leave_batch(batch);
}

/* The entry for the message that is the call's first argument, or NULL after a failure. */
static Tcl_HashEntry *find_held(Call *call)
{
    const char *id = text_of(call, field_of(call, call->arguments[0], "id"));
    Tcl_HashEntry *entry = id ? Tcl_FindHashEntry(&transaction_of(call)->held, id) : NULL;
    if (id && !entry)
        fail(call, LQ_INVALID, Tcl_ObjPrintf("this transaction does not hold message %.60s", id));
    return entry;
}

static const lq_message *message_in(Tcl_HashEntry *entry)
{
    return ((Held *)Tcl_GetHashValue(entry))->message;
}

static void forget_held(Tcl_HashEntry *entry)
{
    free_held(Tcl_GetHashValue(entry));
    Tcl_DeleteHashEntry(entry);
}

static void destroy_transaction(void *object)
{
    Transaction *transaction = object;
    lq_rollback(transaction->txn, NULL);
    Tcl_HashSearch search;
    for (Tcl_HashEntry *entry = Tcl_FirstHashEntry(&transaction->held, &search); entry;
         entry = Tcl_NextHashEntry(&search))
        free_held(Tcl_GetHashValue(entry));
    Tcl_DeleteHashTable(&transaction->held);
    ckfree(transaction);
}

lq_txn *take_txn(Call *call)
{
    Transaction *transaction = transaction_of(call);
    lq_txn *txn = transaction->txn;
    transaction->txn = NULL;
    destroy_transaction(transaction);
    call->self->object = NULL;
    close_handle(call);
    return txn;
}

/* Takes exactly one of `store` and `txn`. */
static void enqueue_with(Call *call, lq_store *store, lq_txn *txn)
{
    const char *queue = text_of(call, call->arguments[0]);
    Bytes body = bytes_of(call, call->arguments[1]);
    lq_enqueue_options *options = enqueue_options(call);
    char id[LQ_ID_SIZE];
    if (store ? ATTEMPT(call, lq_enqueue_now, store, queue, body.data, body.length, options, id)
              : ATTEMPT(call, lq_enqueue, txn, queue, body.data, body.length, options, id))
        set_result(call, new_text(id));
    lq_enqueue_options_free(options);
}

static void enqueue(Call *call)
{
    enqueue_with(call, NULL, txn_of(call));
}

static void dequeue(Call *call)
{
    const char *queue = text_of(call, call->arguments[0]);
    lq_dequeue_options *options = dequeue_options(call);
    lq_message *message;
    if (ATTEMPT(call, lq_dequeue, txn_of(call), queue, options, &message))
        give_out(call, message, NULL);
    lq_dequeue_options_free(options);
}

static void dequeue_any(Call *call)
{
    Texts queues = texts_of(call, call->arguments[0]);
    lq_dequeue_options *options = dequeue_options(call);
    lq_message *message;
    if (ATTEMPT(call, lq_dequeue_any, txn_of(call), queues.items, queues.count, options, &message))
        give_out(call, message, NULL);
    lq_dequeue_options_free(options);
}

static void dequeue_many(Call *call)
{
    const char *queue = text_of(call, call->arguments[0]);
    Tcl_Obj *least = option(call, "-at_least"), *most = required_option(call, "-limit");
    size_t at_least = least ? count_of(call, least) : 1, limit = most ? count_of(call, most) : 0;
    lq_dequeue_options *options = dequeue_options(call);
    lq_message_list *messages;
    if (ATTEMPT(call, lq_dequeue_many, txn_of(call), queue, at_least, limit, options, &messages))
        give_out(call, NULL, messages);
    lq_dequeue_options_free(options);
}

static void join(Call *call)
{
    Texts queues = texts_of(call, call->arguments[0]);
    const char *on = text_of(call, required_option(call, "-on"));
    lq_dequeue_options *options = dequeue_options(call);
    lq_message_list *messages;
    if (ATTEMPT(call, lq_join, txn_of(call), queues.items, queues.count, on, options, &messages))
        give_out(call, NULL, messages);
    lq_dequeue_options_free(options);
}

static void list_messages(Call *call)
{
    lq_message_list *messages;
    if (ATTEMPT(call, lq_list_messages, txn_of(call), &messages))
        give_out(call, NULL, messages);
}

static void release(Call *call)
{
    Tcl_HashEntry *entry = find_held(call);
    lq_release_options *options = release_options(call);
    if (ATTEMPT(call, lq_release, txn_of(call), message_in(entry), options))
        forget_held(entry);
    lq_release_options_free(options);
}

static void fail_job(Call *call)
{
    Tcl_HashEntry *entry = find_held(call);
    const char *cause = text_of(call, call->arguments[1]);
    if (ATTEMPT(call, lq_fail, txn_of(call), message_in(entry), cause))
        forget_held(entry);
}

static void reject(Call *call)
{
    Tcl_HashEntry *entry = find_held(call);
    const char *reason = text_of(call, call->arguments[1]);
    ATTEMPT(call, lq_reject, txn_of(call), message_in(entry), reason);
}

static void extend(Call *call)
{
    int64_t lease_ms = time_option(call, "-lease", LQ_DEFAULT);
    ATTEMPT(call, lq_extend, txn_of(call), lease_ms);
}

static void commit(Call *call)
{
    Tcl_Obj *variable = option(call, "-duplicates");
    lq_name_list *duplicates;
    if (!variable) {
        ATTEMPT(call, lq_commit, take_txn(call));
    } else if (ATTEMPT(call, lq_commit_and_report, take_txn(call), &duplicates)) {
        if (duplicates)
            set_variable(call, variable, new_list(duplicates));
        else
            fail(call, LQ_VERSION, new_text("committed, but the server cannot report duplicates"));
        lq_name_list_free(duplicates);
    }
}

static void rollback(Call *call)
{
    lq_release_options *options = release_options(call);
    ATTEMPT(call, lq_rollback_with, take_txn(call), options);
    lq_release_options_free(options);
}

static void detach(Call *call)
{
    char receipt[LQ_RECEIPT_SIZE];
    if (ATTEMPT(call, lq_detach, take_txn(call), receipt))
        set_result(call, new_text(receipt));
}

static const Method METHODS[] = {
    {"commit", commit, 0, "?-duplicates varName?"},
    {"dequeue", dequeue, 1, "queue " CLAIM_USAGE " " FILTER_USAGE},
    {"dequeue_any", dequeue_any, 1, "queues " CLAIM_USAGE " " FILTER_USAGE},
    {"dequeue_many", dequeue_many, 1,
     "queue -limit count ?-at_least count? " CLAIM_USAGE " " FILTER_USAGE},
    {"detach", detach, 0, ""},
    {"enqueue", enqueue, 2, ENQUEUE_USAGE},
    {"extend", extend, 0, "?-lease seconds?"},
    {"fail", fail_job, 2, "message cause"},
    {"join", join, 1, "queues -on tag " CLAIM_USAGE},
    {"messages", list_messages, 0, "?-text?"},
    {"reject", reject, 2, "message reason"},
    {"release", release, 1, "message " RELEASE_USAGE},
    {"rollback", rollback, 0, RELEASE_USAGE},
    {"signal", transaction_signal, 2, SIGNAL_USAGE},
    {"start", transaction_start, 1, START_USAGE},
    {"table", transaction_table, ANY_WORDS, ""},
    {0},
};

static const Class TRANSACTION = {"transaction", METHODS, destroy_transaction};

Handle *new_transaction(Call *call, lq_txn *txn)
{
    Transaction *transaction = (Transaction *)ckalloc(sizeof *transaction);
    transaction->txn = txn;
    Tcl_InitHashTable(&transaction->held, TCL_STRING_KEYS);
    return new_handle(call, &TRANSACTION, transaction);
}

void store_begin(Call *call)
{
    lq_txn *txn;
    if (ATTEMPT(call, lq_begin, call->self->object, &txn))
        new_transaction(call, txn);
}

void store_resume(Call *call)
{
    const char *receipt = text_of(call, call->arguments[0]);
    lq_txn *txn;
    if (ATTEMPT(call, lq_resume, call->self->object, receipt, &txn))
        new_transaction(call, txn);
}

void store_enqueue(Call *call)
{
    enqueue_with(call, store_of(call), NULL);
}

/* As in SQLite, only an error rolls back. Deleting a suspended coroutine arrives here as one. */
static int end_after_script(void *data[], Tcl_Interp *interp, int code)
{
    Call call = {.interp = interp, .self = data[0]};
    if (call.self->object)
        (code == TCL_ERROR ? close_handle : commit)(&call);
    Tcl_Release(data[0]);
    return call.code == TCL_OK ? code : call.code;
}

void store_transaction(Call *call)
{
    lq_txn *txn;
    if (!ATTEMPT(call, lq_begin, call->self->object, &txn))
        return;
    Tcl_Interp *interp = call->interp;
    Handle *handle = new_transaction(call, txn);
    Tcl_Preserve(handle);
    Tcl_NRAddCallback(interp, end_after_script, handle, NULL, NULL, NULL);
    if (set_variable(call, call->arguments[0], keep(call, Tcl_GetObjResult(interp))))
        call->code = Tcl_NREvalObj(interp, call->arguments[1], 0);
}
