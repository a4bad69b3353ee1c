/* The subcommands that keep a store's schedules. */

#include "binding.h"

static const char *name_of(Call *call)
{
    return text_of(call, call->arguments[0]);
}

static void set_action(Call *call, lq_schedule *schedule)
{
    Tcl_Obj *word;
    if ((word = option(call, "-start"))) {
        lq_value *input = value_of(call, option(call, "-input"));
        lq_run_options *options = run_options(call);
        lq_schedule_set_start(schedule, text_of(call, word), input, options);
        lq_run_options_free(options);
        lq_value_free(input);
    }
    if ((word = option(call, "-enqueue"))) {
        Tcl_Obj *given = option(call, "-body");
        Bytes body = given ? bytes_of(call, given) : (Bytes){NULL, 0};
        lq_schedule_set_enqueue(schedule, text_of(call, word), body.data, body.length);
    }
}

void store_add_schedule(Call *call)
{
    const char *name = name_of(call);
    lq_schedule *schedule = lq_schedule_new();
    Tcl_Obj *word;
    if ((word = option(call, "-cron")))
        lq_schedule_set_cron(schedule, text_of(call, word));
    if ((word = option(call, "-tz")))
        lq_schedule_set_tz(schedule, text_of(call, word));
    if ((word = option(call, "-every")))
        lq_schedule_set_every_ms(schedule, milliseconds_of(call, word));
    if ((word = option(call, "-missed")))
        lq_schedule_set_missed(schedule, text_of(call, word));
    if ((word = option(call, "-overlap")))
        lq_schedule_set_overlap(schedule, text_of(call, word));
    set_action(call, schedule);
    ATTEMPT(call, lq_add_schedule, store_of(call), name, schedule);
    lq_schedule_free(schedule);
}

void store_remove_schedule(Call *call)
{
    const char *name = name_of(call);
    ATTEMPT(call, lq_remove_schedule, store_of(call), name);
}

void store_pause_schedule(Call *call)
{
    const char *name = name_of(call);
    ATTEMPT(call, lq_pause_schedule, store_of(call), name);
}

void store_resume_schedule(Call *call)
{
    const char *name = name_of(call);
    ATTEMPT(call, lq_resume_schedule, store_of(call), name);
}

void store_trigger_schedule(Call *call)
{
    const char *name = name_of(call);
    char id[LQ_RUN_ID_SIZE];
    if (ATTEMPT(call, lq_trigger_schedule, store_of(call), name, id))
        set_result(call, new_text(id));
}

void store_schedules(Call *call)
{
    lq_record_list *schedules;
    if (ATTEMPT(call, lq_list_schedules, store_of(call), &schedules))
        deliver_records(call, schedules);
}
