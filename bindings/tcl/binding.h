/* `package require libqueue`: Tcl's words as calls of libqueue.h, and their results as Tcl's values.
 *
 * A Call remembers its first failure, and from then on does nothing. So a method converts all its
 * words, makes its ATTEMPT, and frees what it made, in one straight line with no early exits.
 */
#ifndef BINDING_H
#define BINDING_H

#include <libqueue.h>
#include <tcl.h>

typedef struct Call Call;

/* A subcommand. */
typedef struct {
    const char *name;
    void (*run)(Call *);
    int argument_count;
    /* Its arguments and then its options, as in "queue ?-wait seconds?". Only the options that are
     * named here are accepted. All but -text and -json take a value. */
    const char *usage;
} Method;

/* A kind of handle. */
typedef struct {
    const char *name;
    const Method *methods; /* Ends with a NULL name. */
    void (*destroy)(void *object);
} Class;

/* A command that stands for an object. Tcl_Preserve() keeps it, but not the object. */
typedef struct {
    const Class *class;
    void *object; /* NULL once the command is deleted. */
    Tcl_Command command;
} Handle;

/* One use of a command. */
struct Call {
    Tcl_Interp *interp;
    Handle *self;
    Tcl_Obj *const *arguments;
    Tcl_Obj *const *options, *const *end;
    Tcl_Obj *borrowed; /* A list of the values that conversions have pointed into, or NULL. */
    lq_error *error;
    int code; /* TCL_OK until something fails. */
};

/* ---- call.c ---- */

/* Unless `call` has failed, calls an lq_ function with its last argument added. True for LQ_OK. */
#define ATTEMPT(call, function, ...) \
    is_ok(call, (call)->code == TCL_OK ? function(__VA_ARGS__, &(call)->error) : LQ_EMPTY)
bool is_ok(Call *call, lq_status status);

/* Each of these takes over a new Tcl value. */
void fail(Call *call, lq_status status, Tcl_Obj *message);
void set_result(Call *call, Tcl_Obj *result);
/* Raises a recorded failure: a Tcl step's own error if it has `details`, or else `failed`. */
void fail_as_recorded(Call *call, const char *description, const lq_value *details);
bool set_variable(Call *call, Tcl_Obj *name, Tcl_Obj *value);
/* Frees what the call has kept, and returns its code. */
int end_call(Call *call);
/* Keeps `value` until the call ends. */
Tcl_Obj *keep(Call *call, Tcl_Obj *value);

/* The value of an option, or NULL. For -text and -json, that word itself. */
Tcl_Obj *option(const Call *call, const char *name);
Tcl_Obj *required_option(Call *call, const char *name);

/* Runs `method` on the words of a command, of which the first `named` say which it is. */
int invoke(Tcl_Interp *interp, Handle *self, const Method *method, int named, int count,
           Tcl_Obj *const words[]);
/* Runs the one of `methods` that the call's first argument names, in the rest of its words. */
void invoke_nested(Call *call, const Method *methods);
/* In `argument_count`, leaves the words to the method. */
#define ANY_WORDS (-1)

/* Has Tcl run `script` once the method returns, so that a coroutine can yield in it. The call then
 * goes on in `sequel`, with the script's code. Its handle may have lost its object by then. */
typedef void Sequel(Call *, int code, void *data);
void evaluate_then(Call *call, Tcl_Obj *script, int flags, Sequel *sequel, void *data);

/* Makes a command for `object`, whose name becomes the result. */
Handle *new_handle(Call *call, const Class *class, void *object);
/* The method that deletes its own command. */
void close_handle(Call *call);

/* ---- values.c. A NULL word gives NULL. Pointers are valid until the call ends. ---- */

typedef struct {
    const void *data;
    size_t length;
} Bytes;

typedef struct {
    const char *const *items;
    size_t count;
} Texts;

const char *text_of(Call *call, Tcl_Obj *word);
Bytes utf8_of(Call *call, Tcl_Obj *word);
/* For people: never fails, and has "?" for what C cannot be given. */
const char *printable(Call *call, Tcl_Obj *word);
Texts texts_of(Call *call, Tcl_Obj *list);
/* A dict's keys and values, by turns. */
Texts pairs_of(Call *call, Tcl_Obj *dict);
const char *location_of(Call *call, Tcl_Obj *word);
/* A byte array, or with -text a string as UTF-8. */
Bytes bytes_of(Call *call, Tcl_Obj *word);
int64_t whole_of(Call *call, Tcl_Obj *word, int64_t least, int64_t most);
int64_t count_of(Call *call, Tcl_Obj *word);
int64_t milliseconds_of(Call *call, Tcl_Obj *seconds);
bool boolean_of(Call *call, Tcl_Obj *word);
/* One entry of a dict, or NULL. */
Tcl_Obj *entry_of(Call *call, Tcl_Obj *dict, const char *name);
/* One entry of a message's dict. */
Tcl_Obj *field_of(Call *call, Tcl_Obj *message, const char *name);

Tcl_Obj *new_text(const char *text);
Tcl_Obj *new_utf8(Bytes utf8);
Tcl_Obj *new_bytes(Call *call, Bytes bytes);
Tcl_Obj *new_seconds(int64_t milliseconds);
Tcl_Obj *new_list(const lq_name_list *names);
Tcl_Obj *new_message(Call *call, const lq_message *message);
Tcl_Obj *new_messages(Call *call, const lq_message_list *messages);
Tcl_Obj *new_record(Call *call, const lq_record *record);
/* Makes `records` the result, and frees them. */
void deliver_records(Call *call, lq_record_list *records);
void put(Tcl_Obj *dict, const char *name, Tcl_Obj *value);

/* ---- json.c. The caller frees the lq_values that these return. ---- */

lq_value *value_of(Call *call, Tcl_Obj *word);
lq_value *json_string(Bytes utf8);
Tcl_Obj *new_value(Call *call, const lq_value *value);
/* As new_value() without -json, for a value that is JSON. */
Tcl_Obj *new_parsed(Call *call, const lq_value *json);
/* Makes `value` the result, and frees it. */
void deliver(Call *call, lq_value *value);

/* ---- options.c. The caller frees the objects that these return. ---- */

#define ENQUEUE_USAGE \
    "queue body ?-text? ?-tags dict? ?-inherit_tags message? ?-priority number? " \
    "?-delay seconds? ?-at time? ?-ttl seconds? ?-group name? ?-key key? ?-replace boolean? " \
    "?-wait seconds?"
#define CLAIM_USAGE "?-text? ?-wait seconds? ?-lease seconds?"
#define FILTER_USAGE "?-match dict? ?-prefix dict? ?-id id?"
#define RELEASE_USAGE "?-delay seconds? ?-count_attempt boolean?"
#define RUN_USAGE \
    "?-json? ?-input value? ?-queue name? ?-priority number? ?-delay seconds? ?-at time? " \
    "?-group name? ?-tags dict? ?-deadline seconds?"
#define START_USAGE "workflow ?-id id? " RUN_USAGE
#define SIGNAL_USAGE "id name ?-json? ?-value value? ?-key key?"

lq_enqueue_options *enqueue_options(Call *call);
lq_dequeue_options *dequeue_options(Call *call);
lq_release_options *release_options(Call *call);
lq_filter *filter_options(Call *call);
lq_run_options *run_options(Call *call);
lq_run_filter *run_filter_options(Call *call);
uint64_t limit_option(Call *call, uint64_t otherwise);
int64_t time_option(Call *call, const char *name, int64_t otherwise_ms);
bool switch_option(Call *call, const char *name);

/* ---- The methods that one file lends to another. ---- */

void store_begin(Call *), store_resume(Call *), store_transaction(Call *), store_enqueue(Call *);
void store_watch(Call *);
void store_stats(Call *), store_oldest_age(Call *), store_settings(Call *), store_configure(Call *);
void store_queues(Call *), store_tables(Call *), store_claims(Call *);
void store_peek(Call *), store_move(Call *), store_purge(Call *), store_remove(Call *);
void store_run(Call *), store_run_worker(Call *), store_start(Call *), store_signal(Call *);
void store_result(Call *), store_run_info(Call *), store_runs(Call *), store_steps(Call *);
void store_cancel(Call *), store_retry(Call *), store_fork(Call *), store_prune(Call *);
void store_history(Call *), store_events(Call *), store_workers(Call *), store_work(Call *);
void store_run_queues(Call *), store_run_settings(Call *), store_configure_runs(Call *);
void store_add_schedule(Call *), store_remove_schedule(Call *), store_schedules(Call *);
void store_pause_schedule(Call *), store_resume_schedule(Call *), store_trigger_schedule(Call *);
void transaction_table(Call *), transaction_start(Call *), transaction_signal(Call *);
/* Takes exactly one of `store`, `txn` and `run`. */
void start_with(Call *call, lq_store *store, lq_txn *txn, lq_run *run);

lq_store *store_of(const Call *call);
lq_txn *txn_of(const Call *call);
Handle *new_transaction(Call *call, lq_txn *txn);
/* Deletes a transaction's command, and leaves the transaction for the caller to end. */
lq_txn *take_txn(Call *call);

#endif
