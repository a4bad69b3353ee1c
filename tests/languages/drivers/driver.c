/* Makes the calls that ../drivers.py asks for, in C. */
#include "driver.h"

#include <poll.h>

typedef enum { STORE, TRANSACTION, WATCH } Kind;

static struct {
    Kind kind;
    void *object;
} handles[1000];
static size_t handle_count = 1;
static const lq_message *messages[10000];
static size_t message_count;
static lq_error *error;

#define SET(name, setter, value) if (option(name)->count) setter(options, value(name, 0))
#define ADD(name, adder) \
    for (size_t at = 0; at < option(name)->count; at += 2) \
        adder(options, option(name)->items[at], option(name)->items[at + 1])
#define SET_TEXT(name, setter) if (option(name)->count) setter(options, option(name)->items[0])
#define BYTES(word) (word)->items[0], (word)->length

static const lq_message *message_named(const char *id)
{
    for (size_t at = message_count; at-- > 0;)
        if (strcmp(lq_message_id(messages[at]), id) == 0)
            return messages[at];
    abort();
}

static void put_item(const char *item)
{
    put_hex(item, strlen(item));
    fputc('.', answer);
}

static void put_failure(const lq_failure *failure)
{
    char at[32], pid[32];
    sprintf(at, "%.3f", lq_failure_at_ms(failure) / 1e3);
    sprintf(pid, "%u", lq_failure_pid(failure));
    put_item(at);
    put_item(lq_failure_host(failure));
    put_item(pid);
    put_item(lq_failure_cause(failure));
}

static void put_message(const lq_message *message)
{
    size_t length;
    const void *body = lq_message_body(message, &length);
    messages[message_count++] = message;
    begin_record();
    put_bytes("body", body, length);
    put_text("id", lq_message_id(message));
    put_text("queue", lq_message_queue(message));
    put_number("priority", lq_message_priority(message));
    put_number("attempt", lq_message_attempt(message));
    put_number("enqueued_at", lq_message_enqueued_at_ms(message) / 1e3);
    if (lq_message_due_at_ms(message))
        put_number("due_at", lq_message_due_at_ms(message) / 1e3);
    put_bytes("tags", "", 0);
    for (size_t at = 0; at < 2 * lq_message_tag_count(message); at++)
        put_item((at % 2 ? lq_message_tag_value_at : lq_message_tag_key_at)(message, at / 2));
    put_text("group", lq_message_group(message));
    put_bytes("failures", "", 0);
    for (size_t at = 0; at < lq_message_failure_count(message); at++)
        put_failure(lq_message_failure_at(message, at));
}

static void put_messages(const lq_message_list *list)
{
    for (size_t at = 0; at < lq_message_list_count(list); at++)
        put_message(lq_message_list_at(list, at));
}

static void put_result(const char *result)
{
    begin_record();
    put_text("result", result);
}

static void put_names(const lq_name_list *names)
{
    for (size_t at = 0; at < lq_name_list_count(names); at++)
        put_result(lq_name_list_at(names, at));
}

static void put_count(double count)
{
    begin_record();
    put_number("result", count);
}

static void put_handle(Kind kind, void *object)
{
    handles[handle_count].kind = kind;
    handles[handle_count].object = object;
    put_count(handle_count++);
}

static lq_enqueue_options *enqueue_options(void)
{
    lq_enqueue_options *options = lq_enqueue_options_new();
    if (option("inherit_tags")->count)
        lq_enqueue_options_inherit_tags(options, message_named(option("inherit_tags")->items[0]));
    if (option("key")->count)
        lq_enqueue_options_set_key(options, BYTES(option("key")));
    ADD("tags", lq_enqueue_options_set_tag);
    SET("priority", lq_enqueue_options_set_priority, whole);
    SET("delay", lq_enqueue_options_set_delay_ms, milliseconds);
    SET("at", lq_enqueue_options_set_at_ms, milliseconds);
    SET_TEXT("group", lq_enqueue_options_set_group);
    SET("replace", lq_enqueue_options_set_replace, whole);
    SET("ttl", lq_enqueue_options_set_ttl_ms, milliseconds);
    SET("wait", lq_enqueue_options_set_wait_ms, milliseconds);
    return options;
}

static lq_dequeue_options *dequeue_options(void)
{
    lq_dequeue_options *options = lq_dequeue_options_new();
    SET("wait", lq_dequeue_options_set_wait_ms, milliseconds);
    SET("lease", lq_dequeue_options_set_lease_ms, milliseconds);
    SET_TEXT("id", lq_dequeue_options_set_id);
    ADD("match", lq_dequeue_options_add_match);
    ADD("prefix", lq_dequeue_options_add_prefix);
    return options;
}

static lq_release_options *release_options(void)
{
    lq_release_options *options = lq_release_options_new();
    SET("delay", lq_release_options_set_delay_ms, milliseconds);
    SET("count_attempt", lq_release_options_set_count_attempt, whole);
    return options;
}

static lq_filter *filter(void)
{
    lq_filter *options = lq_filter_new();
    SET_TEXT("id", lq_filter_set_id);
    ADD("match", lq_filter_add_match);
    ADD("prefix", lq_filter_add_prefix);
    return options;
}

/* The settings before this one have functions of their own. */
#define FIRST_BY_NAME 7

static lq_settings *changes(void)
{
    lq_settings *options = lq_settings_new();
    SET("max_attempts", lq_settings_set_max_attempts, whole);
    SET("backoff", lq_settings_set_backoff_ms, milliseconds);
    SET("max_backoff", lq_settings_set_max_backoff_ms, milliseconds);
    SET("lease", lq_settings_set_lease_ms, milliseconds);
    SET("max_length", lq_settings_set_max_length, whole);
    SET("dedup_window", lq_settings_set_dedup_window_ms, milliseconds);
    SET("paused", lq_settings_set_paused, whole);
    for (size_t at = FIRST_BY_NAME; lq_setting_name(at); at++) {
        const Word *word = option(lq_setting_name(at));
        char text[1000] = "";
        for (size_t item = 0; item < word->count; item++)
            strcat(strcat(text, item ? "," : ""), word->items[item]);
        if (word->name)
            lq_settings_set(options, word->name, text);
    }
    return options;
}

static void put_settings(const lq_settings *settings)
{
    begin_record();
    put_number("max_attempts", lq_settings_max_attempts(settings));
    put_number("backoff", lq_settings_backoff_ms(settings) / 1e3);
    put_number("max_backoff", lq_settings_max_backoff_ms(settings) / 1e3);
    put_number("lease", lq_settings_lease_ms(settings) / 1e3);
    put_number("max_length", lq_settings_max_length(settings));
    put_number("dedup_window", lq_settings_dedup_window_ms(settings) / 1e3);
    put_number("paused", lq_settings_paused(settings));
    for (size_t at = FIRST_BY_NAME; lq_setting_name(at); at++) {
        char *text = strdup(lq_settings_get(settings, lq_setting_name(at)));
        bool is_list = strcmp(lq_setting_kind(at), "list") == 0;
        put_bytes(lq_setting_name(at), text, is_list ? 0 : strlen(text));
        for (char *item; is_list && (item = strsep(&text, ",")) && *item;)
            put_item(item);
    }
}

static void put_stats(const lq_stats *stats)
{
    begin_record();
    put_number("ready", lq_stats_ready(stats));
    put_number("claimed", lq_stats_claimed(stats));
    put_number("delayed", lq_stats_delayed(stats));
    put_number("retrying", lq_stats_retrying(stats));
    put_number("behind", lq_stats_behind(stats));
    const char *totals[] = {"enqueued", "committed", "failed", "dead_lettered", "dropped", NULL};
    for (const char **name = totals; *name; name++)
        if (lq_stats_total(stats, *name) >= 0)
            put_number(*name, lq_stats_total(stats, *name));
}

static void put_claim(const lq_claim *claim)
{
    begin_record();
    put_text("queue", lq_claim_queue(claim));
    put_text("id", lq_claim_message_id(claim));
    put_text("receipt", lq_claim_receipt(claim));
    put_number("attempt", lq_claim_attempt(claim));
    put_text("host", lq_claim_host(claim));
    put_number("pid", lq_claim_pid(claim));
    put_number("claimed_at", lq_claim_claimed_at_ms(claim) / 1e3);
    if (lq_claim_lease_left_ms(claim) != LQ_FOREVER)
        put_number("lease_left", lq_claim_lease_left_ms(claim) / 1e3);
}

static void put_part(const char *name, const lq_row *row, const void *part(const lq_row *, size_t *))
{
    size_t length;
    const void *data = part(row, &length);
    put_bytes(name, data, length);
}

#define IS(name) (strcmp(verb, name) == 0)

static void call_transaction(lq_txn *txn, const char *verb)
{
    char word[LQ_RECEIPT_SIZE] = "";
    lq_message *message;
    lq_message_list *list = NULL;
    lq_row *row;
    lq_row_list *rows;
    if (IS("enqueue")) {
        lq_enqueue(txn, text(0), BYTES(&words[1]), enqueue_options(), word, &error);
        put_result(word);
    } else if (IS("dequeue")) {
        if (lq_dequeue(txn, text(0), dequeue_options(), &message, &error) == LQ_OK)
            put_message(message);
    } else if (IS("dequeue_any")) {
        if (lq_dequeue_any(txn, words[0].items, words[0].count, dequeue_options(), &message,
                           &error) == LQ_OK)
            put_message(message);
    } else if (IS("dequeue_many")) {
        lq_dequeue_many(txn, text(0), whole("at_least", 1), whole("limit", 0), dequeue_options(),
                        &list, &error);
    } else if (IS("join")) {
        lq_join(txn, words[0].items, words[0].count, option("on")->items[0], dequeue_options(),
                &list, &error);
    } else if (IS("messages")) {
        lq_list_messages(txn, &list, &error);
    } else if (IS("release")) {
        lq_release(txn, message_named(text(0)), release_options(), &error);
    } else if (IS("fail") || IS("reject")) {
        (IS("fail") ? lq_fail : lq_reject)(txn, message_named(text(0)), text(1), &error);
    } else if (IS("extend")) {
        lq_extend(txn, milliseconds("lease", LQ_DEFAULT), &error);
    } else if (IS("commit")) {
        lq_commit(txn, &error);
    } else if (IS("commit_and_report")) {
        lq_name_list *duplicates;
        lq_commit_and_report(txn, &duplicates, &error);
        put_names(duplicates);
    } else if (IS("rollback")) {
        word_count ? lq_rollback_with(txn, release_options(), &error) : lq_rollback(txn, &error);
    } else if (IS("detach")) {
        lq_detach(txn, word, &error);
        put_result(word);
    } else if (IS("table_get")) {
        if (lq_table_get(txn, text(0), BYTES(&words[1]), &row, &error) == LQ_OK) {
            begin_record();
            put_part("result", row, lq_row_value);
        }
    } else if (IS("table_put")) {
        lq_table_put(txn, text(0), BYTES(&words[1]), BYTES(&words[2]), &error);
    } else if (IS("table_delete")) {
        lq_table_delete(txn, text(0), BYTES(&words[1]), &error);
    } else {
        assert(IS("table_scan"));
        lq_table_scan(txn, text(0), BYTES(option("prefix")), BYTES(option("after")),
                      whole("limit", -1), &rows, &error);
        for (size_t at = 0; at < lq_row_list_count(rows); at++) {
            begin_record();
            put_part("key", lq_row_list_at(rows, at), lq_row_key);
            put_part("value", lq_row_list_at(rows, at), lq_row_value);
        }
    }
    put_messages(list);
}

static void call_watch(lq_watch *watch, const char *verb)
{
    if (IS("is_readable")) {
        put_count(poll(&(struct pollfd){.fd = lq_watch_fd(watch), .events = POLLIN}, 1, 0));
    } else {
        assert(IS("close"));
        lq_watch_free(watch);
    }
}

static void call_store(lq_store *store, const char *verb)
{
    lq_txn *txn;
    uint64_t count;
    if (IS("begin") || IS("resume")) {
        IS("begin") ? lq_begin(store, &txn, &error) : lq_resume(store, text(0), &txn, &error);
        put_handle(TRANSACTION, txn);
    } else if (IS("enqueue")) {
        char id[LQ_ID_SIZE] = "";
        lq_enqueue_now(store, text(0), BYTES(&words[1]), enqueue_options(), id, &error);
        put_result(id);
    } else if (IS("watch")) {
        lq_watch *watch;
        lq_watch_queues(store, words[0].items, words[0].count, &watch, &error);
        put_handle(WATCH, watch);
    } else if (IS("interrupt")) {
        lq_interrupt(store);
    } else if (IS("upgrade")) {
        lq_upgrade(store, &error);
    } else if (IS("backup")) {
        lq_backup(store, text(0), &error);
    } else if (IS("compact")) {
        lq_compact(store, &error);
    } else if (IS("close")) {
        lq_close(store);
    } else if (IS("configure")) {
        lq_configure(store, text(0), changes(), &error);
    } else if (IS("settings")) {
        lq_settings *settings;
        lq_get_settings(store, text(0), &settings, &error);
        put_settings(settings);
    } else if (IS("stats")) {
        lq_stats *stats;
        lq_get_stats(store, text(0), &stats, &error);
        put_stats(stats);
    } else if (IS("oldest_age")) {
        int64_t age_ms;
        if (lq_get_oldest_age_ms(store, text(0), &age_ms, &error) == LQ_OK)
            put_count(age_ms / 1e3);
    } else if (IS("queues") || IS("tables")) {
        lq_name_list *names;
        (IS("queues") ? lq_list_queues : lq_list_tables)(store, &names, &error);
        put_names(names);
    } else if (IS("claims")) {
        lq_claim_list *claims;
        lq_list_claims(store, &claims, &error);
        for (size_t at = 0; at < lq_claim_list_count(claims); at++)
            put_claim(lq_claim_list_at(claims, at));
    } else if (IS("peek")) {
        char next[LQ_CURSOR_SIZE] = "";
        lq_message_list *list;
        lq_peek(store, text(0), filter(), option("cursor")->items[0], whole("limit", 100), &list,
                next, &error);
        put_messages(list);
        begin_record();
        put_text("next", next);
    } else if (IS("move")) {
        if (lq_move(store, text(0), text(1), filter(), whole("limit", -1), &count, &error) == LQ_OK)
            put_count(count);
    } else if (IS("purge")) {
        if (lq_purge(store, text(0), filter(), &count, &error) == LQ_OK)
            put_count(count);
    } else {
        assert(IS("remove"));
        if (lq_remove(store, text(0), &count, &error) == LQ_OK)
            put_count(count);
    }
}

static void call(size_t number, const char *verb)
{
    if (IS("open")) {
        lq_open_options *options = lq_open_options_new();
        lq_store *store;
        SET("sync", lq_open_options_set_sync, whole);
        lq_open(text(0), options, &store, &error);
        put_handle(STORE, store);
    } else if (handles[number].kind == STORE) {
        call_store(handles[number].object, verb);
    } else if (handles[number].kind == TRANSACTION) {
        call_transaction(handles[number].object, verb);
    } else {
        call_watch(handles[number].object, verb);
    }
}

int main(void)
{
    char *line = NULL, *records;
    size_t room, length;
    while (getline(&line, &room, stdin) > 0) {
        const char *number = strtok(line, " "), *verb = strtok(NULL, " \n");
        word_count = 0;
        for (char *word; (word = strtok(NULL, " \n"));)
            parse_word(word, &words[word_count++]);
        error = NULL;
        answer = open_memstream(&records, &length);
        call(atoi(number), verb);
        fclose(answer);
        if (error)
            printf("error %s\n", lq_status_name(lq_error_status(error)));
        else
            printf("ok%s\n", records);
        fflush(stdout);
    }
}
