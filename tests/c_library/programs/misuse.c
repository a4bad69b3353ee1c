/* A bad argument gets an error that names it, and changes nothing. */
#include "check.h"

#include <sys/stat.h>

#define IS_NULL(call, name) FAILS(call, LQ_INVALID, "`" name "` is NULL")

static void commit_changes_nothing(lq_txn *txn)
{
    lq_name_list *queues, *tables;
    OK(lq_commit(txn, &error));
    OK(lq_list_queues(store, &queues, &error));
    OK(lq_list_tables(store, &tables, &error));
    CHECK(lq_name_list_count(queues) == 0 && lq_name_list_count(tables) == 0);
    lq_name_list_free(queues);
    lq_name_list_free(tables);
}

static void null_handle_is_named(void)
{
    const char *queues[] = {"a", "b"};
    char receipt[LQ_RECEIPT_SIZE];
    int64_t age_ms;
    lq_txn *txn;
    lq_message *message;
    lq_message_list *messages;
    lq_row *row;
    lq_row_list *rows;
    lq_watch *watch;
    lq_stats *stats;
    lq_name_list *names;
    lq_claim_list *claims;
    lq_settings *read, *settings = lq_settings_new();
    IS_NULL(lq_begin(NULL, &txn, &error), "store");
    IS_NULL(lq_resume(NULL, "r", &txn, &error), "store");
    IS_NULL(lq_watch_queues(NULL, queues, 2, &watch, &error), "store");
    IS_NULL(lq_configure(NULL, "q", settings, &error), "store");
    IS_NULL(lq_get_settings(NULL, "q", &read, &error), "store");
    IS_NULL(lq_get_stats(NULL, "q", &stats, &error), "store");
    IS_NULL(lq_get_oldest_age_ms(NULL, "q", &age_ms, &error), "store");
    IS_NULL(lq_list_queues(NULL, &names, &error), "store");
    IS_NULL(lq_list_tables(NULL, &names, &error), "store");
    IS_NULL(lq_list_claims(NULL, &claims, &error), "store");
    IS_NULL(lq_peek(NULL, "q", NULL, NULL, 1, &messages, NULL, &error), "store");
    IS_NULL(lq_move(NULL, "a", "b", NULL, 1, NULL, &error), "store");
    IS_NULL(lq_purge(NULL, "q", NULL, NULL, &error), "store");
    IS_NULL(lq_remove(NULL, "q", NULL, &error), "store");
    IS_NULL(lq_commit(NULL, &error), "txn");
    IS_NULL(lq_enqueue(NULL, "q", "", 0, NULL, NULL, &error), "txn");
    IS_NULL(lq_dequeue(NULL, "q", NULL, &message, &error), "txn");
    IS_NULL(lq_dequeue_many(NULL, "q", 1, 1, NULL, &messages, &error), "txn");
    IS_NULL(lq_join(NULL, queues, 2, "on", NULL, &messages, &error), "txn");
    IS_NULL(lq_extend(NULL, 1, &error), "txn");
    IS_NULL(lq_release(NULL, NULL, NULL, &error), "txn");
    IS_NULL(lq_fail(NULL, NULL, "", &error), "txn");
    IS_NULL(lq_reject(NULL, NULL, "", &error), "txn");
    IS_NULL(lq_detach(NULL, receipt, &error), "txn");
    IS_NULL(lq_list_messages(NULL, &messages, &error), "txn");
    IS_NULL(lq_table_get(NULL, "t", "k", 1, &row, &error), "txn");
    IS_NULL(lq_table_put(NULL, "t", "k", 1, "v", 1, &error), "txn");
    IS_NULL(lq_table_delete(NULL, "t", "k", 1, &error), "txn");
    IS_NULL(lq_table_scan(NULL, "t", "", 0, NULL, 0, 1, &rows, &error), "txn");
    CHECK(!txn && !message && !messages && !row && !rows && !watch && !stats && !names && !claims);
    CHECK(lq_commit(NULL, NULL) == LQ_INVALID);
    lq_settings_free(settings);
}

static void null_input_is_named(void)
{
    const char *queues[] = {"a", NULL};
    lq_message_list *messages;
    lq_txn *txn = begin(), *resumed;
    IS_NULL(lq_enqueue(txn, NULL, "", 0, NULL, NULL, &error), "queue");
    IS_NULL(lq_enqueue(txn, "q", NULL, 1, NULL, NULL, &error), "body");
    IS_NULL(lq_join(txn, NULL, 2, "on", NULL, &messages, &error), "queues");
    IS_NULL(lq_join(txn, queues, 2, "on", NULL, &messages, &error), "queues[1]");
    IS_NULL(lq_release(txn, NULL, NULL, &error), "message");
    IS_NULL(lq_table_put(txn, NULL, "k", 1, "v", 1, &error), "table");
    IS_NULL(lq_table_put(txn, "t", NULL, 1, "v", 1, &error), "key");
    IS_NULL(lq_table_put(txn, "t", "k", 1, NULL, 1, &error), "value");
    IS_NULL(lq_configure(store, "q", NULL, &error), "settings");
    IS_NULL(lq_resume(store, NULL, &resumed, &error), "receipt");
    commit_changes_nothing(txn);
}

static void call_with_no_place_for_its_result_does_nothing(void)
{
    IS_NULL(lq_open("unmade", NULL, NULL, &error), "store");
    CHECK(access("unmade", F_OK) != 0);
    put("jobs", "a", NULL);
    lq_txn *txn = begin();
    IS_NULL(lq_dequeue(txn, "jobs", NULL, NULL, &error), "message");
    IS_NULL(lq_dequeue_many(txn, "jobs", 1, 1, NULL, NULL, &error), "messages");
    OK(lq_commit(txn, &error));
    IS_NULL(lq_detach(hold("jobs"), NULL, &error), "receipt");
    CHECK(next_is("jobs", "a", 1));
}

static void frees_setters_and_accessors_accept_null(void)
{
    lq_close(NULL);
    lq_error_free(NULL);
    lq_open_options_free(NULL);
    lq_enqueue_options_free(NULL);
    lq_dequeue_options_free(NULL);
    lq_release_options_free(NULL);
    lq_filter_free(NULL);
    lq_settings_free(NULL);
    lq_stats_free(NULL);
    lq_watch_free(NULL);
    lq_message_free(NULL);
    lq_row_free(NULL);
    lq_message_list_free(NULL);
    lq_row_list_free(NULL);
    lq_name_list_free(NULL);
    lq_claim_list_free(NULL);
    OK(lq_rollback(NULL, &error));
    OK(lq_rollback_with(NULL, NULL, &error));
    lq_interrupt(NULL);
    lq_enqueue_options_set_tag(NULL, NULL, NULL);
    lq_settings_set_paused(NULL, true);

    size_t length = 1;
    CHECK(!lq_message_body(NULL, &length) && length == 0 && !lq_message_tag(NULL, NULL));
    CHECK(!lq_message_id(NULL) && !lq_row_key(NULL, NULL) && !lq_claim_queue(NULL));
    CHECK(!lq_message_list_at(NULL, 0) && !lq_message_list_count(NULL) && !lq_stats_ready(NULL));
    CHECK(lq_watch_fd(NULL) == -1 && same(lq_error_message(NULL), ""));
}

static void bad_text_is_refused(void)
{
    char long_name[202] = {0};
    memset(long_name, 'n', 201);
    const char *cases[][2] = {{"", "empty"},        {"..", "\"..\""},    {"a/b", "\"/\""},
                              {"a\nb", "control"},  {"lq.x", "reserved"}, {"caf\xe9", "not UTF-8"},
                              {long_name, "limit is 200"}};
    lq_txn *txn = begin(), *resumed;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        FAILS(lq_enqueue(txn, cases[i][0], "", 0, NULL, NULL, &error), LQ_INVALID, cases[i][1]);
        FAILS(lq_table_put(txn, cases[i][0], "k", 1, "", 0, &error), LQ_INVALID, cases[i][1]);
    }
    lq_message_list *page;
    FAILS(lq_resume(store, "hello", &resumed, &error), LQ_INVALID, "not a receipt");
    FAILS(lq_peek(store, "q", NULL, "hello", 1, &page, NULL, &error), LQ_INVALID, "not a cursor");
    commit_changes_nothing(txn);
}

/* The buffer has one byte, so valgrind would see any of these lengths being believed. */
static void oversized_length_is_refused_unread(void)
{
    const size_t lengths[] = {((size_t)256 << 20) + 1, SIZE_MAX / 2, SIZE_MAX};
    char *byte = calloc(1, 1);
    lq_txn *txn = begin();
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        size_t length = lengths[i];
        lq_message_list *list;
        FAILS(lq_enqueue(txn, "q", byte, length, NULL, NULL, &error), LQ_TOO_LARGE, "268435456");
        FAILS(lq_table_put(txn, "t", "k", 1, byte, length, &error), LQ_TOO_LARGE, "268435456");
        FAILS(lq_table_delete(txn, "t", byte, length, &error), LQ_TOO_LARGE, "key");
        FAILS(lq_join(txn, (void *)byte, length, "on", NULL, &list, &error), LQ_TOO_LARGE, "32");
    }
    lq_enqueue_options *options = lq_enqueue_options_new();
    lq_enqueue_options_set_key(options, byte, 401);
    FAILS(lq_enqueue(txn, "q", "", 0, options, NULL, &error), LQ_TOO_LARGE, "limit is 400");
    lq_enqueue_options_free(options);
    free(byte);
    commit_changes_nothing(txn);
}

static void bad_option_fails_the_call_that_uses_it(void)
{
    lq_enqueue_options *tagged = lq_enqueue_options_new();
    lq_enqueue_options_set_tag(tagged, "k", "\xff");
    lq_enqueue_options_set_priority(tagged, 1);
    lq_txn *txn = begin();
    FAILS(lq_enqueue(txn, "jobs", "", 0, tagged, NULL, &error), LQ_INVALID, "`value` is not UTF-8");
    lq_enqueue_options_free(tagged);
    lq_settings *settings = lq_settings_new();
    lq_settings_set_paused(settings, true);
    lq_settings_set_max_attempts(settings, INT64_C(1) << 32);
    FAILS(lq_configure(store, "jobs", settings, &error), LQ_INVALID, "max_attempts: 4294967296");
    lq_settings_free(settings);
    commit_changes_nothing(txn);

    /* A condition that was dropped would purge everything. */
    put("jobs", "a", NULL);
    lq_filter *filter = lq_filter_new();
    lq_filter_add_match(filter, "kind", NULL);
    IS_NULL(lq_purge(store, "jobs", filter, NULL, &error), "value");
    lq_filter_free(filter);
    lq_release_options *delayed = lq_release_options_new();
    lq_release_options_set_delay_ms(delayed, -1);
    FAILS(lq_rollback_with(hold("jobs"), delayed, &error), LQ_INVALID, "`delay_ms` is -1");
    lq_release_options_free(delayed);
    CHECK(next_is("jobs", "a", 1));
}

static void path_that_is_not_a_store_is_left_alone(void)
{
    CHECK(mkdir("other", 0700) == 0);
    FILE *file = fopen("other/data.mdb", "w");
    CHECK(file && fputs("precious", file) >= 0 && fclose(file) == 0);

    lq_store *opened = store;
    FAILS(lq_open("other/data.mdb", NULL, &opened, &error), LQ_INVALID, "other/data.mdb");
    FAILS(lq_open("other", NULL, &opened, &error), LQ_INVALID, "other");
    FAILS(lq_open("", NULL, &opened, &error), LQ_INVALID, "empty");
    struct stat after;
    CHECK(!opened && stat("other/data.mdb", &after) == 0 && after.st_size == 8);
    CHECK(unlink("other/data.mdb") == 0 && rmdir("other") == 0);
}

int main(void)
{
    RUN(null_handle_is_named);
    RUN(null_input_is_named);
    RUN(call_with_no_place_for_its_result_does_nothing);
    RUN(frees_setters_and_accessors_accept_null);
    RUN(bad_text_is_refused);
    RUN(oversized_length_is_refused_unread);
    RUN(bad_option_fails_the_call_that_uses_it);
    RUN(path_that_is_not_a_store_is_left_alone);
    return 0;
}
