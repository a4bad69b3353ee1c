/* program STORE: uses each part of the interface, through the header as this release had it. */
#include "libqueue.h"

#include <assert.h>
#include <poll.h>
#include <string.h>

#define OK(call) assert((call) == LQ_OK)
#define SAME(text, expected) assert(strcmp(text, expected) == 0)

static lq_store *store;
static lq_txn *txn;

static void put(const char *queue, const char *body, int32_t priority)
{
    char id[LQ_ID_SIZE];
    lq_enqueue_options *options = lq_enqueue_options_new();
    lq_enqueue_options_set_tag(options, "order", "17");
    lq_enqueue_options_set_priority(options, priority);
    lq_enqueue_options_set_key(options, body, strlen(body));
    OK(lq_begin(store, &txn, NULL));
    OK(lq_enqueue(txn, queue, body, strlen(body) + 1, options, id, NULL));
    assert(strlen(id) == LQ_ID_SIZE - 1);
    OK(lq_commit(txn, NULL));
    lq_enqueue_options_free(options);
}

static void queues(void)
{
    lq_message *message;
    lq_message_list *pair;
    lq_stats *stats;
    char receipt[LQ_RECEIPT_SIZE];
    put("left", "low", 0), put("left", "high", 1), put("left", "high", 1), put("right", "only", 0);

    OK(lq_begin(store, &txn, NULL));
    assert(lq_dequeue(txn, "none", NULL, &message, NULL) == LQ_EMPTY && !message);
    OK(lq_dequeue(txn, "left", NULL, &message, NULL));
    SAME(lq_message_body(message, NULL), "high");
    SAME(lq_message_tag(message, "order"), "17");
    assert(lq_message_attempt(message) == 1);
    lq_message_free(message);
    OK(lq_rollback(txn, NULL));

    OK(lq_begin(store, &txn, NULL));
    OK(lq_join(txn, (const char *[]){"left", "right"}, 2, "order", NULL, &pair, NULL));
    assert(lq_message_attempt(lq_message_list_at(pair, 0)) == 2);
    lq_message_list_free(pair);
    OK(lq_detach(txn, receipt, NULL));
    OK(lq_resume(store, receipt, &txn, NULL));
    OK(lq_commit(txn, NULL));
    assert(lq_resume(store, receipt, &txn, NULL) == LQ_LOST);

    OK(lq_get_stats(store, "left", &stats, NULL));
    assert(lq_stats_ready(stats) == 1 && lq_stats_claimed(stats) == 0);
    lq_stats_free(stats);

    lq_watch *watch;
    OK(lq_watch_queues(store, (const char *[]){"left"}, 1, &watch, NULL));
    assert(poll(&(struct pollfd){.fd = lq_watch_fd(watch), .events = POLLIN}, 1, -1) == 1);
    lq_watch_free(watch);
}

static void settings_and_errors(void)
{
    lq_error *error;
    lq_settings *settings = lq_settings_new();
    lq_settings_set_max_length(settings, 1);
    OK(lq_configure(store, "left", settings, NULL));
    lq_settings_free(settings);
    OK(lq_get_settings(store, "left", &settings, NULL));
    assert(lq_settings_max_length(settings) == 1 && lq_settings_max_attempts(settings) == 20);
    lq_settings_free(settings);

    OK(lq_begin(store, &txn, NULL));
    OK(lq_enqueue(txn, "left", NULL, 0, NULL, NULL, NULL));
    assert(lq_commit(txn, &error) == LQ_FULL && *lq_error_message(error));
    SAME(lq_status_name(lq_error_status(error)), "full");
    lq_error_free(error);
}

static void tables(void)
{
    lq_txn *rival;
    lq_row *row;
    OK(lq_begin(store, &txn, NULL));
    OK(lq_begin(store, &rival, NULL));
    assert(lq_table_get(rival, "prices", "tea", 3, &row, NULL) == LQ_EMPTY);
    OK(lq_table_put(rival, "prices", "tea", 3, "4", 2, NULL));
    OK(lq_table_put(txn, "prices", "tea", 3, "3", 2, NULL));
    OK(lq_commit(txn, NULL));
    assert(lq_commit(rival, NULL) == LQ_CONFLICT);
    OK(lq_begin(store, &txn, NULL));
    OK(lq_table_get(txn, "prices", "tea", 3, &row, NULL));
    SAME(lq_row_value(row, NULL), "3");
    lq_row_free(row);
    OK(lq_rollback(txn, NULL));
}

static void workflows(void)
{
    lq_worker *worker;
    lq_run *run;
    lq_value *seven = lq_value_new(LQ_JSON, "7", 1), *value;
    OK(lq_start_now(store, "flow", "r1", NULL, NULL, NULL));
    OK(lq_open_worker(store, (const char *[]){"flow"}, 1, &worker, NULL));
    OK(lq_worker_next(worker, LQ_FOREVER, &run, NULL));
    assert(lq_run_step(run, "charge", NULL, &value, NULL) == LQ_EMPTY);
    OK(lq_run_record(run, NULL, seven, NULL));
    assert(lq_run_receive(run, "go", LQ_FOREVER, &value, NULL) == LQ_PARKED);
    lq_run_free(run);

    OK(lq_signal_now(store, "r1", "go", seven, NULL, 0, NULL));
    OK(lq_worker_next(worker, LQ_FOREVER, &run, NULL));
    OK(lq_run_step(run, "charge", NULL, &value, NULL));
    lq_value_free(value);
    OK(lq_run_receive(run, "go", LQ_FOREVER, &value, NULL));
    OK(lq_run_finish(run, value, NULL));
    lq_value_free(value);
    OK(lq_get_result(store, "r1", 0, &value, NULL));
    assert(lq_value_encoding(value) == LQ_JSON && *(const char *)lq_value_bytes(value, NULL) == '7');
    lq_value_free(value);
    lq_value_free(seven);
    lq_worker_free(worker);
}

int main(int argc, char **argv)
{
    assert(argc == 2);
    OK(lq_open(argv[1], NULL, &store, NULL));
    queues();
    settings_and_errors();
    tables();
    workflows();
    lq_close(store);
    return 0;
}
