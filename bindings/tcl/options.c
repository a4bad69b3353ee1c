/* A call's -options as the library's objects. */

#include "binding.h"

#include <string.h>

/* Gives each key and value of a dict option to `add`. */
#define ADD_PAIRS(call, name, add, object) \
    do { \
        Texts pairs = pairs_of(call, option(call, name)); \
        for (size_t at = 0; at < pairs.count; at += 2) \
            add(object, pairs.items[at], pairs.items[at + 1]); \
    } while (0)

/* As lq_enqueue_options_inherit_tags(), which cannot be given a dict. */
static void inherit_tags(Call *call, lq_enqueue_options *options, Tcl_Obj *message)
{
    Texts tags = pairs_of(call, field_of(call, message, "tags"));
    for (size_t at = 0; at < tags.count; at += 2)
        if (strncmp(tags.items[at], "lq.", 3) != 0)
            lq_enqueue_options_set_tag(options, tags.items[at], tags.items[at + 1]);
}

lq_enqueue_options *enqueue_options(Call *call)
{
    lq_enqueue_options *options = lq_enqueue_options_new();
    Tcl_Obj *word;
    if ((word = option(call, "-inherit_tags")))
        inherit_tags(call, options, word);
    ADD_PAIRS(call, "-tags", lq_enqueue_options_set_tag, options);
    if ((word = option(call, "-priority")))
        lq_enqueue_options_set_priority(options, whole_of(call, word, INT32_MIN, INT32_MAX));
    if ((word = option(call, "-delay")))
        lq_enqueue_options_set_delay_ms(options, milliseconds_of(call, word));
    if ((word = option(call, "-at")))
        lq_enqueue_options_set_at_ms(options, milliseconds_of(call, word));
    if ((word = option(call, "-group")))
        lq_enqueue_options_set_group(options, text_of(call, word));
    if ((word = option(call, "-replace")))
        lq_enqueue_options_set_replace(options, boolean_of(call, word));
    if ((word = option(call, "-ttl")))
        lq_enqueue_options_set_ttl_ms(options, milliseconds_of(call, word));
    if ((word = option(call, "-wait")))
        lq_enqueue_options_set_wait_ms(options, milliseconds_of(call, word));
    if ((word = option(call, "-key"))) {
        Bytes key = bytes_of(call, word);
        lq_enqueue_options_set_key(options, key.data, key.length);
    }
    return options;
}

lq_dequeue_options *dequeue_options(Call *call)
{
    lq_dequeue_options *options = lq_dequeue_options_new();
    Tcl_Obj *word;
    if ((word = option(call, "-wait")))
        lq_dequeue_options_set_wait_ms(options, milliseconds_of(call, word));
    if ((word = option(call, "-lease")))
        lq_dequeue_options_set_lease_ms(options, milliseconds_of(call, word));
    if ((word = option(call, "-id")))
        lq_dequeue_options_set_id(options, text_of(call, word));
    ADD_PAIRS(call, "-match", lq_dequeue_options_add_match, options);
    ADD_PAIRS(call, "-prefix", lq_dequeue_options_add_prefix, options);
    return options;
}

lq_release_options *release_options(Call *call)
{
    lq_release_options *options = lq_release_options_new();
    Tcl_Obj *word;
    if ((word = option(call, "-delay")))
        lq_release_options_set_delay_ms(options, milliseconds_of(call, word));
    if ((word = option(call, "-count_attempt")))
        lq_release_options_set_count_attempt(options, boolean_of(call, word));
    return options;
}

lq_filter *filter_options(Call *call)
{
    lq_filter *filter = lq_filter_new();
    Tcl_Obj *id = option(call, "-id");
    if (id)
        lq_filter_set_id(filter, text_of(call, id));
    ADD_PAIRS(call, "-match", lq_filter_add_match, filter);
    ADD_PAIRS(call, "-prefix", lq_filter_add_prefix, filter);
    return filter;
}

lq_run_options *run_options(Call *call)
{
    lq_run_options *options = lq_run_options_new();
    Tcl_Obj *word;
    if ((word = option(call, "-id")))
        lq_run_options_set_id(options, text_of(call, word));
    if ((word = option(call, "-queue")))
        lq_run_options_set_queue(options, text_of(call, word));
    if ((word = option(call, "-priority")))
        lq_run_options_set_priority(options, whole_of(call, word, INT32_MIN, INT32_MAX));
    if ((word = option(call, "-delay")))
        lq_run_options_set_delay_ms(options, milliseconds_of(call, word));
    if ((word = option(call, "-at")))
        lq_run_options_set_at_ms(options, milliseconds_of(call, word));
    if ((word = option(call, "-group")))
        lq_run_options_set_group(options, text_of(call, word));
    if ((word = option(call, "-deadline")))
        lq_run_options_set_deadline_ms(options, milliseconds_of(call, word));
    ADD_PAIRS(call, "-tags", lq_run_options_set_tag, options);
    return options;
}

lq_run_filter *run_filter_options(Call *call)
{
    lq_run_filter *filter = lq_run_filter_new();
    lq_run_filter_set_state(filter, text_of(call, option(call, "-state")));
    lq_run_filter_set_workflow(filter, text_of(call, option(call, "-workflow")));
    lq_run_filter_set_signal(filter, text_of(call, option(call, "-signal")));
    lq_run_filter_set_queue(filter, text_of(call, option(call, "-queue")));
    lq_run_filter_set_newest_first(filter, switch_option(call, "-newest_first"));
    if (option(call, "-since"))
        lq_run_filter_set_since_ms(filter, time_option(call, "-since", 0));
    ADD_PAIRS(call, "-tags", lq_run_filter_set_tag, filter);
    return filter;
}

bool switch_option(Call *call, const char *name)
{
    Tcl_Obj *word = option(call, name);
    return word && boolean_of(call, word);
}

uint64_t limit_option(Call *call, uint64_t otherwise)
{
    Tcl_Obj *word = option(call, "-limit");
    return word ? (uint64_t)count_of(call, word) : otherwise;
}

int64_t time_option(Call *call, const char *name, int64_t otherwise_ms)
{
    Tcl_Obj *word = option(call, name);
    return word ? milliseconds_of(call, word) : otherwise_ms;
}
