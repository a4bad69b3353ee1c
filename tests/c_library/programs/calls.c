/* Each call does what the header says, and each option reaches the core. */
#include "check.h"

#include <poll.h>
#include <time.h>

static void put_tagged(const char *queue, const char *body, const char *key, const char *value)
{
    lq_enqueue_options *options = lq_enqueue_options_new();
    lq_enqueue_options_set_tag(options, key, value);
    put(queue, body, options);
    lq_enqueue_options_free(options);
}

static void configure(const char *queue, void (*set)(lq_settings *, int64_t), int64_t value)
{
    lq_settings *settings = lq_settings_new();
    set(settings, value);
    OK(lq_configure(store, queue, settings, &error));
    lq_settings_free(settings);
}

static bool is_within_ten_minutes(int64_t ms, int64_t expected_ms)
{
    return llabs(ms - expected_ms) < HOUR_MS / 6;
}

static int64_t now_ms(void)
{
    return (int64_t)time(NULL) * 1000;
}

static int64_t lease_left_ms(void)
{
    lq_claim_list *claims;
    OK(lq_list_claims(store, &claims, &error));
    int64_t left_ms = lq_claim_lease_left_ms(lq_claim_list_at(claims, 0));
    lq_claim_list_free(claims);
    return left_ms;
}

static bool dies_of(const char *dead_queue, const char *reason)
{
    lq_txn *txn = begin();
    lq_message *letter = take(txn, dead_queue, NULL);
    bool says_so = strstr(lq_message_tag(letter, "lq.reason"), reason);
    lq_message_free(letter);
    OK(lq_commit(txn, &error));
    return says_so;
}

static void statuses_have_names(void)
{
    CHECK(strchr(lq_version(), '.'));
    CHECK(same(lq_status_name(LQ_OK), "ok") && same(lq_status_name(LQ_EMPTY), "empty"));
    CHECK(same(lq_status_name(LQ_UNKNOWN_OUTCOME), "unknown_outcome"));
    CHECK(same(lq_status_name(INT32_MIN), "unknown"));
}

static void message_arrives_as_it_was_enqueued(void)
{
    char id[LQ_ID_SIZE], body[] = "a\0\xff", value[] = "größe";
    lq_enqueue_options *options = lq_enqueue_options_new();
    lq_enqueue_options_set_tag(options, "b", value);
    lq_enqueue_options_set_tag(options, "a", "");
    lq_enqueue_options_set_priority(options, -7);
    memset(value, 'x', sizeof value); /* Inputs are copied. */
    lq_txn *txn = begin();
    OK(lq_enqueue(txn, "jobs", body, 3, options, id, &error));
    OK(lq_enqueue(txn, "jobs", NULL, 0, NULL, NULL, &error));
    memset(body, 'x', sizeof body);
    lq_enqueue_options_free(options);
    CHECK(has_counts("jobs", 0, 0, 0));
    OK(lq_commit(txn, &error));

    CHECK(next_is("jobs", "", 1));
    lq_message *message = take(txn = begin(), "jobs", NULL), *none = message;
    size_t length;
    CHECK(memcmp(lq_message_body(message, &length), "a\0\xff", 3) == 0 && length == 3);
    CHECK(strlen(id) == 36 && same(lq_message_id(message), id));
    CHECK(same(lq_message_queue(message), "jobs") && lq_message_priority(message) == -7);
    CHECK(is_within_ten_minutes(lq_message_enqueued_at_ms(message), now_ms()));
    CHECK(lq_message_due_at_ms(message) == 0 && lq_message_tag_count(message) == 2);
    CHECK(same(lq_message_tag(message, "b"), "größe") && !lq_message_tag(message, "c"));
    CHECK(same(lq_message_tag_key_at(message, 0), "a") && !lq_message_tag_key_at(message, 2));
    CHECK(same(lq_message_tag_value_at(message, 0), ""));
    EMPTY(lq_dequeue(txn, "jobs", NULL, &none, &error));
    CHECK(!none);
    lq_message_free(message);
    OK(lq_rollback(txn, &error));
    CHECK(has_counts("jobs", 1, 0, 0));
}

static void key_drops_a_twin_and_ttl_kills(void)
{
    lq_enqueue_options *options = lq_enqueue_options_new();
    lq_enqueue_options_set_key(options, "k\0a", 3);
    put("jobs", "first", options);
    put("jobs", "twin", options);
    lq_enqueue_options_set_key(options, "k\0b", 3);
    lq_enqueue_options_set_ttl_ms(options, 1);
    put("jobs", "brief", options);
    lq_enqueue_options_free(options);
    UNTIL(has_counts("jobs", 1, 0, 0));
    CHECK(next_is("jobs", "first", 1) && next_is("jobs.dead", "brief", 1));
}

static void forever_is_accepted_as_any_duration(void)
{
    lq_enqueue_options *options = lq_enqueue_options_new();
    lq_dequeue_options *leased = lq_dequeue_options_new();
    lq_enqueue_options_set_ttl_ms(options, LQ_FOREVER);
    put("jobs", "lasting", options);
    lq_enqueue_options_set_delay_ms(options, LQ_FOREVER - 1);
    put("jobs", "never", options);
    lq_dequeue_options_set_wait_ms(leased, LQ_FOREVER - 1);
    lq_dequeue_options_set_lease_ms(leased, LQ_FOREVER);
    lq_txn *txn = begin();
    lq_message_free(take(txn, "jobs", leased));
    OK(lq_extend(txn, LQ_FOREVER, &error));
    CHECK(has_counts("jobs", 0, 1, 1));
    OK(lq_commit(txn, &error));
    lq_enqueue_options_free(options);
    lq_dequeue_options_free(leased);
}

static void commit_waits_for_room_only_if_asked(void)
{
    configure("jobs", lq_settings_set_max_length, 1);
    put("jobs", "fills it", NULL);
    lq_txn *txn = begin();
    OK(lq_enqueue(txn, "jobs", "", 0, NULL, NULL, &error));
    lq_interrupt(store);
    FAILS(lq_commit(txn, &error), LQ_FULL, "max_length");

    lq_enqueue_options *options = lq_enqueue_options_new();
    lq_enqueue_options_set_wait_ms(options, LQ_FOREVER);
    OK(lq_enqueue(txn = begin(), "jobs", "", 0, options, NULL, &error));
    lq_enqueue_options_free(options);
    lq_interrupt(store);
    FAILS(lq_commit(txn, &error), LQ_INTERRUPTED, "interrupted");
}

static void match_and_prefix_choose_messages(void)
{
    put_tagged("jobs", "longer", "kind", "image/png");
    put_tagged("jobs", "other", "kind", "text");
    put_tagged("jobs", "exact", "kind", "image");
    lq_dequeue_options *exact = lq_dequeue_options_new(), *prefix = lq_dequeue_options_new();
    lq_dequeue_options_add_match(exact, "kind", "image");
    lq_dequeue_options_add_prefix(prefix, "kind", "te");
    lq_txn *txn = begin();
    lq_message *first = take(txn, "jobs", exact), *second = take(txn, "jobs", prefix);
    CHECK(has_body(first, "exact") && has_body(second, "other"));
    OK(lq_commit(txn, &error));
    lq_message_free(first);
    lq_message_free(second);
    lq_dequeue_options_free(exact);
    lq_dequeue_options_free(prefix);
}

static void batches_and_joins_claim_all_or_nothing(void)
{
    const char *queues[] = {"payments", "orders"};
    lq_message_list *list;
    lq_txn *txn = begin();
    put_tagged("orders", "tea", "order", "1");
    put_tagged("orders", "jam", "order", "2");
    put_tagged("orders", "rye", "order", "3");
    EMPTY(lq_join(txn, queues, 2, "order", NULL, &list, &error));
    put_tagged("payments", "5", "order", "2");
    OK(lq_join(txn, queues, 2, "order", NULL, &list, &error));
    CHECK(has_body(lq_message_list_at(list, 0), "5") && has_body(lq_message_list_at(list, 1), "jam"));
    lq_message_list_free(list);

    EMPTY(lq_dequeue_many(txn, "orders", 3, 9, NULL, &list, &error));
    CHECK(!list);
    OK(lq_dequeue_many(txn, "orders", 1, SIZE_MAX, NULL, &list, &error));
    CHECK(lq_message_list_count(list) == 2 && !lq_message_list_at(list, 2));
    OK(lq_release(txn, lq_message_list_at(list, 1), NULL, &error));
    FAILS(lq_release(txn, lq_message_list_at(list, 1), NULL, &error), LQ_INVALID, "does not hold");
    lq_message_list_free(list);
    OK(lq_commit(txn, &error));
    CHECK(next_is("orders", "rye", 2) && has_counts("orders", 0, 0, 0));
}

static void release_options_spare_the_attempt_or_delay(void)
{
    lq_release_options *options = lq_release_options_new();
    put("jobs", "a", NULL);
    lq_release_options_set_count_attempt(options, false);
    OK(lq_rollback_with(hold("jobs"), options, &error));
    CHECK(next_is("jobs", "a", 1));

    put("jobs", "b", NULL);
    lq_release_options_set_count_attempt(options, true);
    lq_release_options_set_delay_ms(options, HOUR_MS);
    lq_txn *txn = begin();
    lq_message *message = take(txn, "jobs", NULL);
    OK(lq_release(txn, message, options, &error));
    CHECK(has_counts("jobs", 0, 0, 1) && count_of("jobs", lq_stats_retrying) == 1);
    OK(lq_commit(txn, &error));
    lq_message_free(message);
    lq_release_options_free(options);
}

static void failed_and_rejected_jobs_keep_their_reasons(void)
{
    configure("jobs", lq_settings_set_max_attempts, 1);
    put("jobs", "a", NULL);
    put("jobs", "b", NULL);
    lq_txn *txn = begin();
    lq_message *a = take(txn, "jobs", NULL), *b = take(txn, "jobs", NULL);
    OK(lq_fail(txn, a, "out of ink", &error));
    OK(lq_reject(txn, b, "not a job", &error));
    OK(lq_commit(txn, &error));
    CHECK(dies_of("jobs.dead", "out of ink") && dies_of("jobs.dead", "not a job"));
    lq_message_free(a);
    lq_message_free(b);
}

static void lease_is_extended_or_ends_the_claim(void)
{
    put("jobs", "a", NULL);
    lq_txn *txn = hold("jobs");
    CHECK(lease_left_ms() == LQ_FOREVER);
    OK(lq_extend(txn, 2 * HOUR_MS, &error));
    OK(lq_extend(txn, LQ_DEFAULT, &error));
    CHECK(is_within_ten_minutes(lease_left_ms(), 2 * HOUR_MS));
    OK(lq_rollback(txn, &error));

    lq_dequeue_options *briefly = lq_dequeue_options_new();
    lq_dequeue_options_set_lease_ms(briefly, 1);
    lq_message_free(take(txn = begin(), "jobs", briefly));
    lq_dequeue_options_free(briefly);
    UNTIL(count_of("jobs", lq_stats_ready) == 1);
    FAILS(lq_commit(txn, &error), LQ_LOST, "claim has ended");
}

static void receipt_carries_claims_to_another_transaction(void)
{
    char receipt[LQ_RECEIPT_SIZE];
    lq_txn *txn;
    lq_claim_list *claims;
    lq_message_list *held;
    put("jobs", "a", NULL);
    OK(lq_detach(hold("jobs"), receipt, &error));
    OK(lq_list_claims(store, &claims, &error));
    OK(lq_resume(store, receipt, &txn, &error));
    OK(lq_list_messages(txn, &held, &error));

    const lq_claim *claim = lq_claim_list_at(claims, 0);
    CHECK(lq_claim_list_count(claims) == 1 && has_body(lq_message_list_at(held, 0), "a"));
    CHECK(same(lq_claim_receipt(claim), receipt) && same(lq_claim_queue(claim), "jobs"));
    CHECK(same(lq_claim_message_id(claim), lq_message_id(lq_message_list_at(held, 0))));
    CHECK(lq_claim_attempt(claim) == 1 && lq_claim_pid(claim) == (uint32_t)getpid());
    CHECK(is_within_ten_minutes(lq_claim_claimed_at_ms(claim), now_ms()));
    OK(lq_commit(txn, &error));
    FAILS(lq_resume(store, receipt, &txn, &error), LQ_LOST, receipt);
    CHECK(!txn && has_counts("jobs", 0, 0, 0));
    lq_claim_list_free(claims);
    lq_message_list_free(held);
}

static void table_is_scanned_in_pages_and_reads_conflict(void)
{
    lq_txn *txn = begin();
    OK(lq_table_put(txn, "t", NULL, 0, "empty key", 9, &error));
    OK(lq_table_put(txn, "t", "a1", 2, "x\0y", 3, &error));
    OK(lq_table_put(txn, "t", "b1", 2, NULL, 0, &error));
    OK(lq_commit(txn, &error));

    size_t length;
    lq_row_list *first, *second, *prefixed;
    OK(lq_table_scan(txn = begin(), "t", NULL, 0, NULL, 0, 1, &first, &error));
    const void *last = lq_row_key(lq_row_list_at(first, 0), &length);
    CHECK(lq_row_list_count(first) == 1 && length == 0);
    OK(lq_table_scan(txn, "t", NULL, 0, last, length, 9, &second, &error));
    CHECK(lq_row_list_count(second) == 2);
    OK(lq_table_scan(txn, "t", "b", 1, NULL, 0, 9, &prefixed, &error));
    CHECK(memcmp(lq_row_key(lq_row_list_at(prefixed, 0), NULL), "b1", 2) == 0);
    lq_row_list_free(first);
    lq_row_list_free(second);
    lq_row_list_free(prefixed);

    lq_row *row;
    OK(lq_table_get(txn, "t", "a1", 2, &row, &error));
    CHECK(memcmp(lq_row_value(row, &length), "x\0y", 3) == 0 && length == 3);
    lq_row_free(row);
    lq_txn *rival = begin();
    OK(lq_table_delete(rival, "t", "a1", 2, &error));
    EMPTY(lq_table_get(rival, "t", "a1", 2, &row, &error));
    OK(lq_commit(rival, &error));
    FAILS(lq_commit(txn, &error), LQ_CONFLICT, "\"t\"");

    lq_name_list *names;
    OK(lq_list_tables(store, &names, &error));
    CHECK(lq_name_list_count(names) == 1 && same(lq_name_list_at(names, 0), "t"));
    lq_name_list_free(names);
}

static void settings_change_only_where_they_were_set(void)
{
    lq_settings *stale, *settings = lq_settings_new();
    OK(lq_get_settings(store, "jobs", &stale, &error));
    CHECK(lq_settings_max_attempts(stale) == 20 && lq_settings_max_attempts(settings) == LQ_DEFAULT);
    lq_settings_set_max_attempts(settings, 1);
    lq_settings_set_backoff_ms(settings, 2);
    lq_settings_set_max_backoff_ms(settings, 3);
    lq_settings_set_lease_ms(settings, 4);
    lq_settings_set_max_length(settings, 5);
    lq_settings_set_dedup_window_ms(settings, LQ_FOREVER);
    OK(lq_configure(store, "jobs", settings, &error));
    lq_settings_free(settings);
    lq_settings_set_paused(stale, true);
    CHECK(lq_settings_paused(stale));
    OK(lq_configure(store, "jobs", stale, &error));
    lq_settings_free(stale);

    OK(lq_get_settings(store, "jobs", &settings, &error));
    CHECK(lq_settings_max_attempts(settings) == 1 && lq_settings_backoff_ms(settings) == 2);
    CHECK(lq_settings_max_backoff_ms(settings) == 3 && lq_settings_lease_ms(settings) == 4);
    CHECK(lq_settings_max_length(settings) == 5 && lq_settings_paused(settings));
    CHECK(lq_settings_dedup_window_ms(settings) == LQ_FOREVER);
    lq_settings_free(settings);
    configure("jobs", lq_settings_set_max_backoff_ms, LQ_DEFAULT);
    OK(lq_get_settings(store, "jobs", &settings, &error));
    CHECK(lq_settings_max_backoff_ms(settings) == HOUR_MS);
    lq_settings_free(settings);
}

static void every_setting_can_be_set_and_read_by_name(void)
{
    lq_settings *settings = lq_settings_new();
    lq_settings_set(settings, "backoff", "1m30s");
    OK(lq_configure(store, "jobs", settings, &error));
    lq_settings_set(settings, "colour", "red");
    FAILS(lq_configure(store, "jobs", settings, &error), LQ_INVALID, "colour");
    /* The store is new, so this must leave it as it is. */
    OK(lq_upgrade(store, &error));
    lq_settings_free(settings);

    OK(lq_get_settings(store, "jobs", &settings, &error));
    CHECK(same(lq_setting_name(1), "backoff") && same(lq_setting_kind(1), "duration"));
    CHECK(same(lq_settings_get(settings, "backoff"), "90") && !lq_settings_get(settings, "colour"));
    for (size_t at = 0; lq_setting_name(at); at++)
        CHECK(lq_setting_kind(at) && lq_settings_get(settings, lq_setting_name(at)));
    lq_settings_free(settings);
}

static void peek_pages_through_the_ready_and_then_the_delayed(void)
{
    int64_t age_ms;
    lq_enqueue_options *later = lq_enqueue_options_new();
    lq_enqueue_options_set_delay_ms(later, HOUR_MS);
    put("jobs", "c", later);
    lq_enqueue_options_free(later);
    EMPTY(lq_get_oldest_age_ms(store, "jobs", &age_ms, &error));
    put("jobs", "a", NULL);
    put("jobs", "b", NULL);
    UNTIL(lq_get_oldest_age_ms(store, "jobs", &age_ms, NULL) == LQ_OK && age_ms > 1);

    char cursor[LQ_CURSOR_SIZE] = "";
    lq_message_list *page;
    OK(lq_peek(store, "jobs", NULL, cursor, 2, &page, cursor, &error));
    CHECK(*cursor && lq_message_list_count(page) == 2 && has_body(lq_message_list_at(page, 0), "a"));
    lq_message_list_free(page);
    OK(lq_peek(store, "jobs", NULL, cursor, 2, &page, cursor, &error));
    CHECK(!*cursor && has_body(lq_message_list_at(page, 0), "c"));
    CHECK(is_within_ten_minutes(lq_message_due_at_ms(lq_message_list_at(page, 0)), now_ms() + HOUR_MS));
    lq_message_list_free(page);
    CHECK(has_counts("jobs", 2, 0, 1));
}

static void move_purge_and_remove_count_what_they_took(void)
{
    const char *kinds[] = {"ab", "a", "a", "ac", "b"};
    for (size_t i = 0; i < 5; i++)
        put_tagged("jobs", kinds[i], "kind", kinds[i]);
    uint64_t count;
    lq_filter *exact = lq_filter_new(), *prefix = lq_filter_new();
    lq_filter_add_match(exact, "kind", "a");
    lq_filter_add_prefix(prefix, "kind", "a");
    OK(lq_move(store, "jobs", "kept", exact, 1, &count, &error));
    CHECK(count == 1 && next_is("kept", "a", 1));
    OK(lq_purge(store, "jobs", prefix, &count, &error));
    CHECK(count == 3);
    OK(lq_remove(store, "jobs", &count, &error));
    CHECK(count == 1);
    FAILS(lq_remove(store, "jobs", NULL, &error), LQ_NOT_FOUND, "jobs");
    lq_filter_free(exact);
    lq_filter_free(prefix);

    lq_name_list *names;
    OK(lq_list_queues(store, &names, &error));
    CHECK(same(lq_name_list_at(names, 0), "kept") && !lq_name_list_at(names, 1));
    lq_name_list_free(names);
}

static void watch_is_readable_while_a_message_is_ready(void)
{
    const char *queues[] = {"a", "b"};
    lq_watch *watch;
    OK(lq_watch_queues(store, queues, 2, &watch, &error));
    struct pollfd source = {lq_watch_fd(watch), POLLIN, 0};
    CHECK(poll(&source, 1, 0) == 0);
    put("b", "x", NULL);
    CHECK(poll(&source, 1, -1) == 1 && source.revents == POLLIN && next_is("b", "x", 1));
    UNTIL(poll(&source, 1, 0) == 0);
    lq_watch_free(watch);
}

static void set(const char *queue, const char *name, const char *value)
{
    lq_settings *settings = lq_settings_new();
    lq_settings_set(settings, name, value);
    OK(lq_configure(store, queue, settings, &error));
    lq_settings_free(settings);
}

static void version_macros_are_those_of_the_library(void)
{
    char spelled[32];
    sprintf(spelled, "%d.%d.%d", LIBQUEUE_VERSION_MAJOR, LIBQUEUE_VERSION_MINOR, LIBQUEUE_VERSION_PATCH);
    CHECK(same(lq_version(), LIBQUEUE_VERSION) && same(spelled, LIBQUEUE_VERSION));
#if LIBQUEUE_VERSION_NUMBER < 1000
#error "release 0.1.0 is 1000"
#endif
}

static void group_waits_behind_a_head_that_is_not_due(void)
{
    lq_enqueue_options *options = lq_enqueue_options_new();
    lq_enqueue_options_set_group(options, "ann");
    put("jobs", "first", options);
    lq_enqueue_options_set_at_ms(options, now_ms() + HOUR_MS);
    put("jobs", "second", options);
    lq_enqueue_options_set_at_ms(options, 0);
    put("jobs", "third", options);
    lq_enqueue_options_free(options);

    const char *queues[] = {"urgent", "jobs"};
    lq_message *message;
    lq_txn *txn = begin();
    OK(lq_dequeue_any(txn, queues, 2, NULL, &message, &error));
    CHECK(has_body(message, "first") && same(lq_message_group(message), "ann"));
    lq_message_free(message);
    OK(lq_commit(txn, &error));
    CHECK(has_counts("jobs", 0, 0, 1) && count_of("jobs", lq_stats_behind) == 1);
}

static void duplicates_are_reported_and_replacements_are_not(void)
{
    char id[LQ_ID_SIZE];
    lq_name_list *duplicates;
    lq_enqueue_options *options = lq_enqueue_options_new();
    lq_enqueue_options_set_key(options, "k", 1);
    OK(lq_enqueue_now(store, "jobs", "old", 3, options, NULL, &error));
    lq_txn *txn = begin();
    OK(lq_enqueue(txn, "jobs", "twin", 4, options, id, &error));
    lq_enqueue_options_set_replace(options, true);
    OK(lq_enqueue(txn, "jobs", "new", 3, options, NULL, &error));
    lq_enqueue_options_free(options);
    OK(lq_commit_and_report(txn, &duplicates, &error));
    CHECK(lq_name_list_count(duplicates) == 1 && same(lq_name_list_at(duplicates, 0), id));
    lq_name_list_free(duplicates);

    lq_stats *stats;
    OK(lq_get_stats(store, "jobs", &stats, &error));
    CHECK(lq_stats_total(stats, "dropped") == 2 && lq_stats_total(stats, "colour") == -1);
    lq_stats_free(stats);
    CHECK(next_is("jobs", "new", 1) && has_counts("jobs", 0, 0, 0));
}

static void message_is_found_by_its_id_with_its_failures(void)
{
    char id[LQ_ID_SIZE], host[256];
    CHECK(gethostname(host, sizeof host) == 0);
    set("jobs", "backoff", "0");
    put("jobs", "other", NULL);
    OK(lq_enqueue_now(store, "jobs", "wanted", 6, NULL, id, &error));
    lq_dequeue_options *options = lq_dequeue_options_new();
    lq_dequeue_options_set_id(options, id);
    lq_txn *txn = begin();
    lq_message *message = take(txn, "jobs", options);
    lq_dequeue_options_free(options);

    lq_claim_list *claims;
    OK(lq_list_claims(store, &claims, &error));
    CHECK(same(lq_claim_host(lq_claim_list_at(claims, 0)), host));
    lq_claim_list_free(claims);
    OK(lq_fail(txn, message, "no such image", &error));
    lq_message_free(message);
    OK(lq_commit(txn, &error));

    lq_message_list *page;
    lq_filter *filter = lq_filter_new();
    lq_filter_set_id(filter, id);
    OK(lq_peek(store, "jobs", filter, NULL, 9, &page, NULL, &error));
    const lq_message *found = lq_message_list_at(page, 0);
    CHECK(has_body(found, "wanted") && lq_message_failure_count(found) == 1);
    const lq_failure *failure = lq_message_failure_at(found, 0);
    CHECK(same(lq_failure_cause(failure), "no such image") && same(lq_failure_host(failure), host));
    CHECK(lq_failure_pid(failure) == (uint32_t)getpid() && !lq_message_failure_at(found, 1));
    CHECK(is_within_ten_minutes(lq_failure_at_ms(failure), now_ms()));
    lq_message_list_free(page);
    OK(lq_purge(store, "jobs", filter, NULL, &error));
    FAILS(lq_purge(store, "jobs", filter, NULL, &error), LQ_NOT_FOUND, id);
    lq_filter_free(filter);
}

static void backup_of_a_compacted_store_is_a_store(void)
{
    put("jobs", "kept", NULL);
    OK(lq_compact(store, &error));
    OK(lq_backup(store, "copy", &error));
    lq_close(store);
    OK(lq_open("copy", NULL, &store, &error));
    CHECK(next_is("jobs", "kept", 1));
}

int main(void)
{
    RUN(statuses_have_names);
    RUN(message_arrives_as_it_was_enqueued);
    RUN(key_drops_a_twin_and_ttl_kills);
    RUN(forever_is_accepted_as_any_duration);
    RUN(commit_waits_for_room_only_if_asked);
    RUN(match_and_prefix_choose_messages);
    RUN(batches_and_joins_claim_all_or_nothing);
    RUN(release_options_spare_the_attempt_or_delay);
    RUN(failed_and_rejected_jobs_keep_their_reasons);
    RUN(lease_is_extended_or_ends_the_claim);
    RUN(receipt_carries_claims_to_another_transaction);
    RUN(table_is_scanned_in_pages_and_reads_conflict);
    RUN(settings_change_only_where_they_were_set);
    RUN(every_setting_can_be_set_and_read_by_name);
    RUN(peek_pages_through_the_ready_and_then_the_delayed);
    RUN(move_purge_and_remove_count_what_they_took);
    RUN(watch_is_readable_while_a_message_is_ready);
    RUN(version_macros_are_those_of_the_library);
    RUN(group_waits_behind_a_head_that_is_not_due);
    RUN(duplicates_are_reported_and_replacements_are_not);
    RUN(message_is_found_by_its_id_with_its_failures);
    RUN(backup_of_a_compacted_store_is_a_store);
    return 0;
}
