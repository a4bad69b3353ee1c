/* A store's subcommands for counting, configuring, browsing and clearing its queues. */

#include "binding.h"

#include <string.h>

#define DEFAULT_PAGE 100

lq_store *store_of(const Call *call)
{
    return call->self->object;
}

static const char *queue_of(Call *call)
{
    return text_of(call, call->arguments[0]);
}

static Tcl_Obj *new_count(int64_t count)
{
    return Tcl_NewWideIntObj(count);
}

void store_stats(Call *call)
{
    const char *queue = queue_of(call);
    lq_stats *stats;
    if (!ATTEMPT(call, lq_get_stats, store_of(call), queue, &stats))
        return;
    Tcl_Obj *dict = Tcl_NewDictObj();
    put(dict, "ready", new_count(lq_stats_ready(stats)));
    put(dict, "claimed", new_count(lq_stats_claimed(stats)));
    put(dict, "delayed", new_count(lq_stats_delayed(stats)));
    put(dict, "retrying", new_count(lq_stats_retrying(stats)));
    put(dict, "behind", new_count(lq_stats_behind(stats)));
    const char *totals[] = {"enqueued", "committed", "failed", "dead_lettered", "dropped", NULL};
    for (const char **name = totals; *name; name++) {
        int64_t total = lq_stats_total(stats, *name);
        put(dict, *name, total < 0 ? Tcl_NewObj() : new_count(total));
    }
    set_result(call, dict);
    lq_stats_free(stats);
}

void store_oldest_age(Call *call)
{
    const char *queue = queue_of(call);
    int64_t age_ms;
    if (ATTEMPT(call, lq_get_oldest_age_ms, store_of(call), queue, &age_ms))
        set_result(call, new_seconds(age_ms));
}

static bool is_kind(size_t setting, const char *kind)
{
    return strcmp(lq_setting_kind(setting), kind) == 0;
}

static Tcl_Obj *new_names(const char *with_commas)
{
    Tcl_Obj *list = Tcl_NewObj();
    for (const char *at = with_commas; *at; at += *at == ',') {
        size_t length = strcspn(at, ",");
        Tcl_ListObjAppendElement(NULL, list, new_utf8((Bytes){at, length}));
        at += length;
    }
    return list;
}

/* With a newline after each name, as the library takes a list. */
static const char *names_of(Call *call, Tcl_Obj *list)
{
    Texts names = texts_of(call, list);
    Tcl_Obj *lines = Tcl_NewObj();
    for (size_t at = 0; at < names.count; at++) {
        Tcl_AppendObjToObj(lines, keep(call, new_text(names.items[at])));
        Tcl_AppendToObj(lines, "\n", 1);
    }
    return text_of(call, keep(call, lines));
}

static Tcl_Obj *new_setting(size_t setting, const char *text)
{
    if (is_kind(setting, "list"))
        return new_names(text);
    Tcl_Obj *value = new_text(text);
    double seconds;
    if (is_kind(setting, "switch"))
        Tcl_SetBooleanObj(value, strcmp(text, "true") == 0);
    else if (is_kind(setting, "duration") && Tcl_GetDoubleFromObj(NULL, value, &seconds) == TCL_OK)
        Tcl_SetDoubleObj(value, seconds);
    return value;
}

void store_settings(Call *call)
{
    const char *queue = queue_of(call), *name;
    lq_settings *settings;
    if (!ATTEMPT(call, lq_get_settings, store_of(call), queue, &settings))
        return;
    Tcl_Obj *dict = Tcl_NewDictObj();
    for (size_t each = 0; (name = lq_setting_name(each)); each++)
        put(dict, name, new_setting(each, lq_settings_get(settings, name)));
    set_result(call, dict);
    lq_settings_free(settings);
}

/* Numbers and booleans are read as Tcl spells them, and all else is left to the library. */
static const char *setting_text(Call *call, size_t setting, Tcl_Obj *word)
{
    if (strcmp(Tcl_GetString(word), "default") == 0)
        return "default";
    if (is_kind(setting, "switch"))
        return boolean_of(call, word) ? "true" : "false";
    if (is_kind(setting, "count"))
        return Tcl_GetString(keep(call, new_count(count_of(call, word))));
    if (is_kind(setting, "list"))
        return names_of(call, word);
    if (!is_kind(setting, "duration"))
        return text_of(call, word);
    int64_t milliseconds = milliseconds_of(call, word);
    if (milliseconds == LQ_FOREVER)
        return "forever";
    Tcl_Obj *text = keep(call, new_count(milliseconds));
    return Tcl_GetString(keep(call, Tcl_ObjPrintf("%sms", Tcl_GetString(text))));
}

static void configure(Call *call)
{
    const char *queue = queue_of(call), *name;
    lq_settings *settings = lq_settings_new();
    for (size_t each = 0; (name = lq_setting_name(each)); each++) {
        Tcl_Obj *word = option(call, Tcl_GetString(keep(call, Tcl_ObjPrintf("-%s", name))));
        if (word)
            lq_settings_set(settings, name, setting_text(call, each, word));
    }
    ATTEMPT(call, lq_configure, store_of(call), queue, settings);
    lq_settings_free(settings);
}

/* Its options are the library's settings, so its usage is made when it is called. */
void store_configure(Call *call)
{
    Tcl_Obj *usage = keep(call, new_text("queue"));
    const char *name;
    for (size_t each = 0; (name = lq_setting_name(each)); each++) {
        const char *value = is_kind(each, "duration") ? "seconds"
                            : is_kind(each, "switch") ? "boolean"
                                                      : lq_setting_kind(each);
        usage = keep(call, Tcl_ObjPrintf("%s ?-%s %s?", Tcl_GetString(usage), name, value));
    }
    Method method = {"configure", configure, 1, Tcl_GetString(usage)};
    Tcl_Obj *const *words = call->arguments - 2;
    call->code = invoke(call->interp, call->self, &method, 2, (int)(call->end - words), words);
}

static void list_names(Call *call, lq_status (*list_them)(lq_store *, lq_name_list **, lq_error **))
{
    lq_name_list *names;
    if (!ATTEMPT(call, list_them, store_of(call), &names))
        return;
    set_result(call, new_list(names));
    lq_name_list_free(names);
}

void store_queues(Call *call)
{
    list_names(call, lq_list_queues);
}

void store_tables(Call *call)
{
    list_names(call, lq_list_tables);
}

static Tcl_Obj *new_claim(const lq_claim *claim)
{
    Tcl_Obj *dict = Tcl_NewDictObj();
    int64_t left_ms = lq_claim_lease_left_ms(claim);
    put(dict, "queue", new_text(lq_claim_queue(claim)));
    put(dict, "id", new_text(lq_claim_message_id(claim)));
    put(dict, "attempt", new_count(lq_claim_attempt(claim)));
    put(dict, "pid", new_count(lq_claim_pid(claim)));
    put(dict, "host", new_text(lq_claim_host(claim)));
    put(dict, "receipt", new_text(lq_claim_receipt(claim)));
    put(dict, "claimed_at", new_seconds(lq_claim_claimed_at_ms(claim)));
    put(dict, "lease_left", left_ms == LQ_FOREVER ? Tcl_NewObj() : new_seconds(left_ms));
    return dict;
}

void store_claims(Call *call)
{
    lq_claim_list *claims;
    if (!ATTEMPT(call, lq_list_claims, store_of(call), &claims))
        return;
    Tcl_Obj *list = Tcl_NewObj();
    for (size_t at = 0; at < lq_claim_list_count(claims); at++)
        Tcl_ListObjAppendElement(NULL, list, new_claim(lq_claim_list_at(claims, at)));
    set_result(call, list);
    lq_claim_list_free(claims);
}

void store_peek(Call *call)
{
    const char *queue = queue_of(call), *from = text_of(call, option(call, "-cursor"));
    size_t limit = limit_option(call, DEFAULT_PAGE);
    lq_filter *filter = filter_options(call);
    lq_message_list *messages;
    char next[LQ_CURSOR_SIZE];
    if (ATTEMPT(call, lq_peek, store_of(call), queue, filter, from, limit, &messages, next)) {
        Tcl_Obj *page = Tcl_NewDictObj();
        put(page, "messages", new_messages(call, messages));
        put(page, "next", new_text(next));
        set_result(call, page);
        lq_message_list_free(messages);
    }
    lq_filter_free(filter);
}

void store_move(Call *call)
{
    const char *from = queue_of(call), *to = text_of(call, call->arguments[1]);
    uint64_t limit = limit_option(call, UINT64_MAX), count;
    lq_filter *filter = filter_options(call);
    if (ATTEMPT(call, lq_move, store_of(call), from, to, filter, limit, &count))
        set_result(call, new_count(count));
    lq_filter_free(filter);
}

void store_purge(Call *call)
{
    const char *queue = queue_of(call);
    lq_filter *filter = filter_options(call);
    uint64_t count;
    if (ATTEMPT(call, lq_purge, store_of(call), queue, filter, &count))
        set_result(call, new_count(count));
    lq_filter_free(filter);
}

void store_remove(Call *call)
{
    const char *queue = queue_of(call);
    uint64_t count;
    if (ATTEMPT(call, lq_remove, store_of(call), queue, &count))
        set_result(call, new_count(count));
}
