/* The package's entry point, libqueue::open, and the subcommands of a store. */

#include "binding.h"

static void store_interrupt(Call *call)
{
    lq_interrupt(call->self->object);
}

static void store_upgrade(Call *call)
{
    ATTEMPT(call, lq_upgrade, store_of(call));
}

static void store_backup(Call *call)
{
    const char *destination = location_of(call, call->arguments[0]);
    ATTEMPT(call, lq_backup, store_of(call), destination);
}

static void store_compact(Call *call)
{
    ATTEMPT(call, lq_compact, store_of(call));
}

static void close_store(void *store)
{
    lq_close(store);
}

static const Method METHODS[] = {
    {"add_schedule", store_add_schedule, 1,
     "name ?-cron line? ?-tz zone? ?-every seconds? ?-missed one|all|none? ?-overlap allow|skip? "
     "?-enqueue queue? ?-text? ?-body body? ?-start workflow? " RUN_USAGE},
    {"backup", store_backup, 1, "destination"},
    {"begin", store_begin, 0, ""},
    {"cancel", store_cancel, 1, "id ?-force boolean?"},
    {"claims", store_claims, 0, ""},
    {"close", close_handle, 0, ""},
    {"compact", store_compact, 0, ""},
    {"configure", store_configure, ANY_WORDS, ""},
    {"configure_runs", store_configure_runs, 1,
     "queue ?-max_attempts count? ?-lease seconds? ?-paused boolean? ?-group_limit count? "
     "?-max_claimed count? ?-rate rate? ?-keep seconds?"},
    {"enqueue", store_enqueue, 2, ENQUEUE_USAGE},
    {"events", store_events, 1, "id ?-json? ?-after number? ?-limit count? ?-wait seconds?"},
    {"fork", store_fork, 2, "id step ?-id id?"},
    {"history", store_history, 1, "id ?-after number? ?-limit count?"},
    {"interrupt", store_interrupt, 0, ""},
    {"move", store_move, 2, "queue to ?-limit count? " FILTER_USAGE},
    {"oldest_age", store_oldest_age, 1, "queue"},
    {"pause_schedule", store_pause_schedule, 1, "name"},
    {"peek", store_peek, 1, "queue ?-text? ?-limit count? ?-cursor cursor? " FILTER_USAGE},
    {"prune", store_prune, 0, "?-older_than seconds?"},
    {"purge", store_purge, 1, "queue " FILTER_USAGE},
    {"queues", store_queues, 0, ""},
    {"remove", store_remove, 1, "queue"},
    {"remove_schedule", store_remove_schedule, 1, "name"},
    {"result", store_result, 1, "id ?-json? ?-timeout seconds?"},
    {"resume", store_resume, 1, "receipt"},
    {"resume_schedule", store_resume_schedule, 1, "name"},
    {"retry", store_retry, 1, "id ?-step number?"},
    {"run", store_run, 3, "id varName script ?-workflow name? ?-timeout seconds? " RUN_USAGE},
    {"run_info", store_run_info, 1, "id"},
    {"run_queues", store_run_queues, 0, ""},
    {"run_settings", store_run_settings, 1, "queue"},
    {"run_worker", store_run_worker, 1, "workflows ?-json? ?-queues list? ?-until_idle boolean?"},
    {"runs", store_runs, 0,
     "?-state state? ?-workflow name? ?-signal name? ?-queue name? ?-tags dict? ?-since time? "
     "?-newest_first boolean? ?-after id? ?-limit count?"},
    {"schedules", store_schedules, 0, ""},
    {"settings", store_settings, 1, "queue"},
    {"signal", store_signal, 2, SIGNAL_USAGE},
    {"start", store_start, 1, START_USAGE},
    {"stats", store_stats, 1, "queue"},
    {"steps", store_steps, 1, "id ?-after number? ?-limit count?"},
    {"tables", store_tables, 0, ""},
    {"transaction", store_transaction, 2, "varName script"},
    {"trigger_schedule", store_trigger_schedule, 1, "name"},
    {"upgrade", store_upgrade, 0, ""},
    {"watch", store_watch, 2, "queues script"},
    {"work", store_work, 3,
     "queues varName script ?-text? ?-to queue? ?-lease seconds? ?-timeout seconds? "
     "?-until_empty boolean?"},
    {"workers", store_workers, 0, ""},
    {0},
};

static const Class STORE = {"store", METHODS, close_store};

static void open_store(Call *call)
{
    bool has_location = call->arguments < call->options;
    const char *location = location_of(call, has_location ? call->arguments[0] : NULL);
    lq_open_options *options = lq_open_options_new();
    Tcl_Obj *sync = option(call, "-sync");
    if (sync)
        lq_open_options_set_sync(options, boolean_of(call, sync));
    lq_store *store;
    if (ATTEMPT(call, lq_open, location, options, &store))
        new_handle(call, &STORE, store);
    lq_open_options_free(options);
}

static int open_command(void *unused, Tcl_Interp *interp, int count, Tcl_Obj *const words[])
{
    (void)unused;
    int has_location = count > 1 && *Tcl_GetString(words[1]) != '-';
    Method method = {"open", open_store, has_location, "?location? ?-sync boolean?"};
    return invoke(interp, NULL, &method, 1, count, words);
}

DLLEXPORT int Libqueue_Init(Tcl_Interp *interp)
{
    if (!Tcl_InitStubs(interp, "8.6", 0))
        return TCL_ERROR;
    Tcl_CreateObjCommand(interp, "::libqueue::open", open_command, NULL, NULL);
    return Tcl_PkgProvide(interp, "libqueue", VERSION);
}
