/* The header of release 0.1.0, without its comments. */
#ifndef LIBQUEUE_H
#define LIBQUEUE_H 
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif
#define LQ_OK 0
#define LQ_EMPTY 1
#define LQ_INVALID -1
#define LQ_NOT_FOUND -2
#define LQ_LOST -3
#define LQ_CONFLICT -4
#define LQ_FULL -5
#define LQ_TOO_LARGE -6
#define LQ_BUSY -7
#define LQ_DIVERGED -8
#define LQ_CORRUPT -9
#define LQ_VERSION -10
#define LQ_DENIED -11
#define LQ_IO -12
#define LQ_DISCONNECTED -13
#define LQ_UNKNOWN_OUTCOME -14
#define LQ_INTERRUPTED -15
#define LQ_TIMEOUT -16
#define LQ_INTERNAL -17
#define LQ_PARKED -18
#define LQ_BLOCKED -19
#define LQ_CANCELLED -20
#define LQ_FAILED -21
#define LQ_FOREVER INT64_MAX
#define LQ_DEFAULT INT64_MIN
typedef struct lq_error lq_error;
typedef int32_t lq_status;
const char *lq_version(void);
const char *lq_status_name(lq_status status);
lq_status lq_error_status(const lq_error *error);
const char *lq_error_message(const lq_error *error);
void lq_error_free(lq_error *error);
typedef struct lq_open_options lq_open_options;
typedef struct lq_store lq_store;
lq_status lq_open(const char *location,
                  const lq_open_options *options,
                  lq_store **store,
                  lq_error **error);
void lq_close(lq_store *store);
void lq_interrupt(lq_store *store);
lq_open_options *lq_open_options_new(void);
void lq_open_options_set_sync(lq_open_options *options, bool sync);
void lq_open_options_free(lq_open_options *options);
typedef struct lq_txn lq_txn;
lq_status lq_begin(lq_store *store, lq_txn **txn, lq_error **error);
lq_status lq_commit(lq_txn *txn, lq_error **error);
lq_status lq_rollback(lq_txn *txn, lq_error **error);
typedef struct lq_message lq_message;
typedef struct lq_message_list lq_message_list;
const void *lq_message_body(const lq_message *message, size_t *length);
const char *lq_message_id(const lq_message *message);
const char *lq_message_queue(const lq_message *message);
int32_t lq_message_priority(const lq_message *message);
uint32_t lq_message_attempt(const lq_message *message);
int64_t lq_message_enqueued_at_ms(const lq_message *message);
int64_t lq_message_due_at_ms(const lq_message *message);
const char *lq_message_tag(const lq_message *message, const char *key);
size_t lq_message_tag_count(const lq_message *message);
const char *lq_message_tag_key_at(const lq_message *message, size_t index);
const char *lq_message_tag_value_at(const lq_message *message, size_t index);
void lq_message_free(lq_message *message);
size_t lq_message_list_count(const lq_message_list *list);
const lq_message *lq_message_list_at(const lq_message_list *list, size_t index);
void lq_message_list_free(lq_message_list *list);
#define LQ_ID_SIZE 37
typedef struct lq_enqueue_options lq_enqueue_options;
lq_status lq_enqueue(lq_txn *txn,
                     const char *queue,
                     const void *body,
                     size_t length,
                     const lq_enqueue_options *options,
                     char *id,
                     lq_error **error);
lq_enqueue_options *lq_enqueue_options_new(void);
void lq_enqueue_options_set_tag(lq_enqueue_options *options,
                                const char *key,
                                const char *value);
void lq_enqueue_options_inherit_tags(lq_enqueue_options *options, const lq_message *message);
void lq_enqueue_options_set_priority(lq_enqueue_options *options, int32_t priority);
void lq_enqueue_options_set_delay_ms(lq_enqueue_options *options, int64_t delay_ms);
void lq_enqueue_options_set_ttl_ms(lq_enqueue_options *options, int64_t ttl_ms);
void lq_enqueue_options_set_key(lq_enqueue_options *options, const void *key, size_t length);
void lq_enqueue_options_set_wait_ms(lq_enqueue_options *options, int64_t wait_ms);
void lq_enqueue_options_free(lq_enqueue_options *options);
typedef struct lq_dequeue_options lq_dequeue_options;
lq_status lq_dequeue(lq_txn *txn,
                     const char *queue,
                     const lq_dequeue_options *options,
                     lq_message **message,
                     lq_error **error);
lq_status lq_dequeue_many(lq_txn *txn,
                          const char *queue,
                          size_t at_least,
                          size_t limit,
                          const lq_dequeue_options *options,
                          lq_message_list **messages,
                          lq_error **error);
lq_status lq_join(lq_txn *txn,
                  const char *const *queues,
                  size_t count,
                  const char *on,
                  const lq_dequeue_options *options,
                  lq_message_list **messages,
                  lq_error **error);
lq_dequeue_options *lq_dequeue_options_new(void);
void lq_dequeue_options_set_wait_ms(lq_dequeue_options *options, int64_t wait_ms);
void lq_dequeue_options_set_lease_ms(lq_dequeue_options *options, int64_t lease_ms);
void lq_dequeue_options_add_match(lq_dequeue_options *options,
                                  const char *key,
                                  const char *value);
void lq_dequeue_options_add_prefix(lq_dequeue_options *options,
                                   const char *key,
                                   const char *prefix);
void lq_dequeue_options_free(lq_dequeue_options *options);
typedef struct lq_release_options lq_release_options;
lq_status lq_extend(lq_txn *txn, int64_t lease_ms, lq_error **error);
lq_status lq_release(lq_txn *txn,
                     const lq_message *message,
                     const lq_release_options *options,
                     lq_error **error);
lq_status lq_fail(lq_txn *txn, const lq_message *message, const char *cause, lq_error **error);
lq_status lq_reject(lq_txn *txn, const lq_message *message, const char *reason, lq_error **error);
lq_status lq_rollback_with(lq_txn *txn, const lq_release_options *options, lq_error **error);
lq_release_options *lq_release_options_new(void);
void lq_release_options_set_delay_ms(lq_release_options *options, int64_t delay_ms);
void lq_release_options_set_count_attempt(lq_release_options *options, bool count_attempt);
void lq_release_options_free(lq_release_options *options);
#define LQ_RECEIPT_SIZE 64
lq_status lq_detach(lq_txn *txn, char *receipt, lq_error **error);
lq_status lq_resume(lq_store *store, const char *receipt, lq_txn **txn, lq_error **error);
lq_status lq_list_messages(lq_txn *txn, lq_message_list **messages, lq_error **error);
typedef struct lq_row lq_row;
typedef struct lq_row_list lq_row_list;
lq_status lq_table_get(lq_txn *txn,
                       const char *table,
                       const void *key,
                       size_t key_length,
                       lq_row **row,
                       lq_error **error);
lq_status lq_table_put(lq_txn *txn,
                       const char *table,
                       const void *key,
                       size_t key_length,
                       const void *value,
                       size_t value_length,
                       lq_error **error);
lq_status lq_table_delete(lq_txn *txn,
                          const char *table,
                          const void *key,
                          size_t key_length,
                          lq_error **error);
lq_status lq_table_scan(lq_txn *txn,
                        const char *table,
                        const void *prefix,
                        size_t prefix_length,
                        const void *after,
                        size_t after_length,
                        size_t limit,
                        lq_row_list **rows,
                        lq_error **error);
const void *lq_row_key(const lq_row *row, size_t *length);
const void *lq_row_value(const lq_row *row, size_t *length);
void lq_row_free(lq_row *row);
size_t lq_row_list_count(const lq_row_list *list);
const lq_row *lq_row_list_at(const lq_row_list *list, size_t index);
void lq_row_list_free(lq_row_list *list);
typedef struct lq_watch lq_watch;
lq_status lq_watch_queues(lq_store *store,
                          const char *const *queues,
                          size_t count,
                          lq_watch **watch,
                          lq_error **error);
int lq_watch_fd(const lq_watch *watch);
void lq_watch_free(lq_watch *watch);
typedef struct lq_settings lq_settings;
lq_status lq_configure(lq_store *store,
                       const char *queue,
                       const lq_settings *settings,
                       lq_error **error);
lq_status lq_get_settings(lq_store *store,
                          const char *queue,
                          lq_settings **settings,
                          lq_error **error);
lq_settings *lq_settings_new(void);
void lq_settings_set_max_attempts(lq_settings *settings, int64_t max_attempts);
int64_t lq_settings_max_attempts(const lq_settings *settings);
void lq_settings_set_backoff_ms(lq_settings *settings, int64_t backoff_ms);
int64_t lq_settings_backoff_ms(const lq_settings *settings);
void lq_settings_set_max_backoff_ms(lq_settings *settings, int64_t max_backoff_ms);
int64_t lq_settings_max_backoff_ms(const lq_settings *settings);
void lq_settings_set_lease_ms(lq_settings *settings, int64_t lease_ms);
int64_t lq_settings_lease_ms(const lq_settings *settings);
void lq_settings_set_max_length(lq_settings *settings, int64_t max_length);
int64_t lq_settings_max_length(const lq_settings *settings);
void lq_settings_set_dedup_window_ms(lq_settings *settings, int64_t dedup_window_ms);
int64_t lq_settings_dedup_window_ms(const lq_settings *settings);
void lq_settings_set_paused(lq_settings *settings, bool paused);
bool lq_settings_paused(const lq_settings *settings);
void lq_settings_free(lq_settings *settings);
typedef struct lq_claim lq_claim;
typedef struct lq_claim_list lq_claim_list;
typedef struct lq_name_list lq_name_list;
typedef struct lq_stats lq_stats;
lq_status lq_get_stats(lq_store *store,
                       const char *queue,
                       lq_stats **stats,
                       lq_error **error);
uint64_t lq_stats_ready(const lq_stats *stats);
uint64_t lq_stats_claimed(const lq_stats *stats);
uint64_t lq_stats_delayed(const lq_stats *stats);
uint64_t lq_stats_retrying(const lq_stats *stats);
void lq_stats_free(lq_stats *stats);
lq_status lq_get_oldest_age_ms(lq_store *store,
                               const char *queue,
                               int64_t *age_ms,
                               lq_error **error);
lq_status lq_list_queues(lq_store *store, lq_name_list **names, lq_error **error);
lq_status lq_list_tables(lq_store *store, lq_name_list **names, lq_error **error);
size_t lq_name_list_count(const lq_name_list *list);
const char *lq_name_list_at(const lq_name_list *list, size_t index);
void lq_name_list_free(lq_name_list *list);
lq_status lq_list_claims(lq_store *store, lq_claim_list **claims, lq_error **error);
size_t lq_claim_list_count(const lq_claim_list *list);
const lq_claim *lq_claim_list_at(const lq_claim_list *list, size_t index);
void lq_claim_list_free(lq_claim_list *list);
const char *lq_claim_queue(const lq_claim *claim);
const char *lq_claim_message_id(const lq_claim *claim);
uint32_t lq_claim_attempt(const lq_claim *claim);
uint32_t lq_claim_pid(const lq_claim *claim);
const char *lq_claim_receipt(const lq_claim *claim);
int64_t lq_claim_claimed_at_ms(const lq_claim *claim);
int64_t lq_claim_lease_left_ms(const lq_claim *claim);
#define LQ_CURSOR_SIZE 64
typedef struct lq_filter lq_filter;
lq_status lq_peek(lq_store *store,
                  const char *queue,
                  const lq_filter *filter,
                  const char *from,
                  size_t limit,
                  lq_message_list **messages,
                  char *next,
                  lq_error **error);
lq_status lq_move(lq_store *store,
                  const char *from,
                  const char *to,
                  const lq_filter *filter,
                  uint64_t limit,
                  uint64_t *count,
                  lq_error **error);
lq_status lq_purge(lq_store *store,
                   const char *queue,
                   const lq_filter *filter,
                   uint64_t *count,
                   lq_error **error);
lq_status lq_remove(lq_store *store, const char *queue, uint64_t *count, lq_error **error);
lq_filter *lq_filter_new(void);
void lq_filter_add_match(lq_filter *filter, const char *key, const char *value);
void lq_filter_add_prefix(lq_filter *filter, const char *key, const char *prefix);
void lq_filter_free(lq_filter *filter);
#define LQ_BYTES 0
#define LQ_JSON 1
#define LQ_PICKLE 2
typedef struct lq_value lq_value;
lq_value *lq_value_new(int32_t encoding, const void *bytes, size_t length);
const void *lq_value_bytes(const lq_value *value, size_t *length);
int32_t lq_value_encoding(const lq_value *value);
void lq_value_free(lq_value *value);
const lq_value *lq_error_details(const lq_error *error);
#define LQ_RUN_ID_SIZE 201
lq_status lq_start(lq_txn *txn,
                   const char *workflow,
                   const char *id,
                   const lq_value *input,
                   char *started,
                   lq_error **error);
lq_status lq_start_now(lq_store *store,
                       const char *workflow,
                       const char *id,
                       const lq_value *input,
                       char *started,
                       lq_error **error);
lq_status lq_signal(lq_txn *txn,
                    const char *id,
                    const char *name,
                    const lq_value *value,
                    const void *key,
                    size_t key_length,
                    lq_error **error);
lq_status lq_signal_now(lq_store *store,
                        const char *id,
                        const char *name,
                        const lq_value *value,
                        const void *key,
                        size_t key_length,
                        lq_error **error);
lq_status lq_get_result(lq_store *store,
                        const char *id,
                        int64_t timeout_ms,
                        lq_value **result,
                        lq_error **error);
lq_status lq_cancel(lq_store *store, const char *id, lq_error **error);
lq_status lq_retry(lq_store *store, const char *id, lq_error **error);
lq_status lq_fork(lq_store *store,
                  const char *id,
                  uint64_t step,
                  const char *new_id,
                  char *started,
                  lq_error **error);
lq_status lq_prune(lq_store *store, int64_t older_than_ms, uint64_t *count, lq_error **error);
typedef struct lq_run lq_run;
typedef struct lq_worker lq_worker;
lq_status lq_take_run(lq_store *store,
                      const char *workflow,
                      const char *id,
                      const lq_value *input,
                      int64_t timeout_ms,
                      lq_run **run,
                      lq_error **error);
lq_status lq_open_worker(lq_store *store,
                         const char *const *workflows,
                         size_t count,
                         lq_worker **worker,
                         lq_error **error);
lq_status lq_worker_next(const lq_worker *worker,
                         int64_t wait_ms,
                         lq_run **run,
                         lq_error **error);
void lq_worker_free(lq_worker *worker);
const char *lq_run_id(const lq_run *run);
const char *lq_run_workflow(const lq_run *run);
const lq_value *lq_run_input(const lq_run *run);
bool lq_run_has_halted(const lq_run *run);
lq_status lq_run_finish(lq_run *run, const lq_value *result, lq_error **error);
lq_status lq_run_fail(lq_run *run,
                      const char *description,
                      const lq_value *details,
                      lq_error **error);
lq_status lq_run_block(lq_run *run, const char *reason, lq_error **error);
void lq_run_free(lq_run *run);
typedef struct lq_step_options lq_step_options;
lq_status lq_run_step(lq_run *run,
                      const char *name,
                      const lq_step_options *options,
                      lq_value **result,
                      lq_error **error);
lq_status lq_run_record(lq_run *run, lq_txn *txn, const lq_value *result, lq_error **error);
lq_status lq_run_record_failure(lq_run *run,
                                const char *description,
                                const lq_value *details,
                                lq_error **error);
const char *lq_run_idempotency_key(lq_run *run);
void lq_run_set_site(lq_run *run, const char *site);
lq_status lq_run_sleep(lq_run *run, int64_t time_ms, lq_error **error);
lq_status lq_run_receive(lq_run *run,
                         const char *name,
                         int64_t timeout_ms,
                         lq_value **value,
                         lq_error **error);
lq_status lq_run_start(lq_run *run,
                       const char *workflow,
                       const char *id,
                       const lq_value *input,
                       char *started,
                       lq_error **error);
lq_status lq_run_result(lq_run *run, const char *id, lq_value **result, lq_error **error);
lq_status lq_run_patched(lq_run *run, const char *name, bool *is_patched, lq_error **error);
lq_step_options *lq_step_options_new(void);
void lq_step_options_set_arguments(lq_step_options *options,
                                   const void *arguments,
                                   size_t length);
void lq_step_options_set_retries(lq_step_options *options, uint32_t retries);
void lq_step_options_set_backoff_ms(lq_step_options *options, int64_t backoff_ms);
void lq_step_options_free(lq_step_options *options);
typedef struct lq_run_info lq_run_info;
typedef struct lq_run_list lq_run_list;
typedef struct lq_step_info lq_step_info;
typedef struct lq_step_list lq_step_list;
lq_status lq_get_run_info(lq_store *store,
                          const char *id,
                          lq_run_info **info,
                          lq_error **error);
void lq_run_info_free(lq_run_info *info);
lq_status lq_list_runs(lq_store *store,
                       const char *state,
                       const char *workflow,
                       const char *signal,
                       const char *after,
                       size_t limit,
                       lq_run_list **runs,
                       lq_error **error);
size_t lq_run_list_count(const lq_run_list *list);
const lq_run_info *lq_run_list_at(const lq_run_list *list, size_t index);
void lq_run_list_free(lq_run_list *list);
const char *lq_run_info_id(const lq_run_info *info);
const char *lq_run_info_workflow(const lq_run_info *info);
const char *lq_run_info_state(const lq_run_info *info);
const char *lq_run_info_parent(const lq_run_info *info);
const char *lq_run_info_input(const lq_run_info *info);
const char *lq_run_info_outcome(const lq_run_info *info);
const char *lq_run_info_signal(const lq_run_info *info);
int64_t lq_run_info_due_at_ms(const lq_run_info *info);
int64_t lq_run_info_started_at_ms(const lq_run_info *info);
int64_t lq_run_info_finished_at_ms(const lq_run_info *info);
lq_status lq_list_steps(lq_store *store,
                        const char *id,
                        uint64_t after,
                        size_t limit,
                        lq_step_list **steps,
                        lq_error **error);
size_t lq_step_list_count(const lq_step_list *list);
const lq_step_info *lq_step_list_at(const lq_step_list *list, size_t index);
void lq_step_list_free(lq_step_list *list);
uint64_t lq_step_info_number(const lq_step_info *info);
const char *lq_step_info_name(const lq_step_info *info);
const char *lq_step_info_state(const lq_step_info *info);
uint32_t lq_step_info_attempts(const lq_step_info *info);
const char *lq_step_info_outcome(const lq_step_info *info);
int64_t lq_step_info_due_at_ms(const lq_step_info *info);
int64_t lq_step_info_started_at_ms(const lq_step_info *info);
int64_t lq_step_info_finished_at_ms(const lq_step_info *info);
#ifdef __cplusplus
}
#endif
#endif
