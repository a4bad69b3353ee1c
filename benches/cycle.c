/* One workload through the C library, and through what it is measured against.
 *
 *   cycle DIRECTORY ENGINE PROCESSES SECONDS
 *
 * A cycle enqueues a 256-byte message, claims one, and acknowledges it. Prints the cycles a second
 * of all the processes together, and the slowest process's rate as a share of the mean.
 *
 * With `turns` for PROCESSES, one process runs and prints its rate once for each byte of input. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <libqueue.h>
#include <limits.h>
#include <linux/futex.h>
#include <lmdb.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define OK(call)                                        \
    do {                                                \
        int status_ = (call);                           \
        if (status_) {                                  \
            fprintf(stderr, "%s: %d\n", #call, status_); \
            exit(1);                                    \
        }                                               \
    } while (0)

enum { MAX_PROCESSES = 512, LOG_BYTES = 8 << 20 };

static struct {
    _Atomic uint64_t log_tail, next_id;
    _Atomic uint32_t syncing, syncs_started, syncs_finished, ready;
    _Alignas(64) _Atomic bool stop;
    uint64_t cycles[MAX_PROCESSES];
} *shared;
static char body[256], path[PATH_MAX];
static bool synced;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* libqueue */

static lq_store *store;

static void queue_open(void) {
    lq_open_options *options = lq_open_options_new();
    lq_open_options_set_sync(options, synced);
    OK(lq_open(path, options, &store, NULL));
    lq_open_options_free(options);
}

static void queue_create(void) {
    queue_open();
    lq_close(store);
}

static void queue_cycle(void) {
    lq_txn *txn;
    lq_message *message;
    OK(lq_begin(store, &txn, NULL));
    OK(lq_enqueue(txn, "jobs", body, sizeof body, NULL, NULL, NULL));
    OK(lq_commit(txn, NULL));
    OK(lq_begin(store, &txn, NULL));
    OK(lq_dequeue(txn, "jobs", NULL, &message, NULL));
    OK(lq_commit(txn, NULL));
    lq_message_free(message);
}

/* The floor: the same writes to a bare log, with shared syncs, and no queue at all. */

static int log_file;

static void log_create(void) {
    static const char page[4096]; /* One big write would make every later sync slower. */
    int file = open(path, O_RDWR | O_CREAT, 0600);
    for (int at = 0; at < LOG_BYTES; at += sizeof page) OK(write(file, page, sizeof page) != sizeof page);
    OK(fsync(file));
    close(file);
}

static void log_open(void) { log_file = open(path, O_RDWR); }

/* Returns once a sync that began after this call has ended. A syncer that died would stop all. */
static void share_a_sync(void) {
    for (uint32_t needed = shared->syncs_started + 1, seen; (seen = shared->syncs_finished) < needed;) {
        if (atomic_exchange(&shared->syncing, 1)) {
            syscall(SYS_futex, &shared->syncs_finished, FUTEX_WAIT, seen, &(struct timespec){0, 5000000}, 0, 0);
            continue;
        }
        uint32_t mine = ++shared->syncs_started;
        OK(fdatasync(log_file));
        shared->syncing = 0;
        while (seen < mine && !atomic_compare_exchange_weak(&shared->syncs_finished, &seen, mine)) {}
        syscall(SYS_futex, &shared->syncs_finished, FUTEX_WAKE, INT_MAX, 0, 0, 0);
    }
}

static void append(size_t length, bool sync) {
    static const char record[320];
    uint64_t at = atomic_fetch_add(&shared->log_tail, length) % (LOG_BYTES - sizeof record);
    OK(pwrite(log_file, record, length, at) != (ssize_t)length);
    if (sync) share_a_sync();
}

static void log_cycle(void) {
    append(320, synced);
    append(48, false);
    append(32, synced);
}

/* Bare LMDB. Without syncs, a power cut can corrupt it. */

static MDB_env *env;
static MDB_dbi tree;

static void lmdb_open(void) {
    MDB_txn *txn;
    OK(mdb_env_create(&env));
    OK(mdb_env_set_mapsize(env, 1ul << 32));
    OK(mdb_env_open(env, path, MDB_NOSUBDIR | (synced ? 0 : MDB_NOSYNC), 0600));
    OK(mdb_txn_begin(env, NULL, 0, &txn));
    OK(mdb_dbi_open(txn, NULL, 0, &tree));
    OK(mdb_txn_commit(txn));
}

static void lmdb_create(void) {
    lmdb_open();
    mdb_env_close(env);
}

static void lmdb_cycle(void) {
    MDB_txn *txn;
    MDB_cursor *cursor;
    unsigned char name[9] = {'r'};
    MDB_val key = {sizeof name, name}, value = {sizeof body, body}, first = {1, "r"}, found;
    uint64_t id = __builtin_bswap64(++shared->next_id);
    memcpy(name + 1, &id, sizeof id);
    OK(mdb_txn_begin(env, NULL, 0, &txn));
    OK(mdb_put(txn, tree, &key, &value, 0));
    OK(mdb_txn_commit(txn));

    OK(mdb_txn_begin(env, NULL, 0, &txn));
    OK(mdb_cursor_open(txn, tree, &cursor));
    OK(mdb_cursor_get(cursor, &first, &found, MDB_SET_RANGE));
    memcpy(name, first.mv_data, sizeof name);
    name[0] = 'c';
    OK(mdb_cursor_del(cursor, 0));
    OK(mdb_put(txn, tree, &key, &value, 0));
    OK(mdb_txn_commit(txn));

    OK(mdb_txn_begin(env, NULL, 0, &txn));
    OK(mdb_del(txn, tree, &key, NULL));
    OK(mdb_txn_commit(txn));
}

/* SQLite in WAL mode: synchronous=FULL, or NORMAL, which promises what libqueue does without sync. */

static sqlite3 *database;
static sqlite3_stmt *put, *claim, *acknowledge;

static void sqlite_create(void) {
    OK(sqlite3_open(path, &database));
    OK(sqlite3_exec(database,
                    "pragma journal_mode=wal;"
                    "create table q(id integer primary key, held default 0, body);"
                    "create index ready on q(held, id)",
                    NULL, NULL, NULL));
    sqlite3_close(database);
}

static void sqlite_open(void) {
    OK(sqlite3_open(path, &database));
    sqlite3_busy_timeout(database, 20000);
    OK(sqlite3_exec(database, synced ? "pragma synchronous=full" : "pragma synchronous=normal", NULL, NULL, NULL));
    OK(sqlite3_prepare_v2(database, "insert into q(body) values(?)", -1, &put, NULL));
    OK(sqlite3_prepare_v2(database, "update q set held=1 where id=(select min(id) from q where held=0) returning id,body",
                          -1, &claim, NULL));
    OK(sqlite3_prepare_v2(database, "delete from q where id=?", -1, &acknowledge, NULL));
}

static void finish(sqlite3_stmt *statement) {
    OK(sqlite3_step(statement) != SQLITE_DONE);
    sqlite3_reset(statement);
}

static void sqlite_cycle(void) {
    sqlite3_bind_blob(put, 1, body, sizeof body, SQLITE_STATIC);
    finish(put);
    OK(sqlite3_step(claim) != SQLITE_ROW);
    sqlite3_bind_int64(acknowledge, 1, sqlite3_column_int64(claim, 0));
    finish(claim);
    finish(acknowledge);
}

static const struct engine {
    const char *name;
    void (*create)(void), (*open)(void), (*cycle)(void);
} engines[] = {
    {"libqueue", queue_create, queue_open, queue_cycle},
    {"floor", log_create, log_open, log_cycle},
    {"lmdb", lmdb_create, lmdb_open, lmdb_cycle},
    {"sqlite", sqlite_create, sqlite_open, sqlite_cycle},
    {0},
};

static int run_in_turns(const struct engine *engine, double seconds) {
    for (engine->open(); getchar() != EOF; fflush(stdout)) {
        double start = now(), elapsed = 0, cycles = 0;
        for (; elapsed < seconds; elapsed = now() - start, cycles++) engine->cycle();
        printf("%.0f\n", cycles / elapsed);
    }
    return 0;
}

int main(int argc, char **argv) {
    const struct engine *engine = engines;
    while (argc == 5 && engine->name && strncmp(argv[2], engine->name, strlen(engine->name))) engine++;
    bool takes_turns = argc == 5 && !strcmp(argv[3], "turns");
    unsigned processes = takes_turns ? 1 : argc == 5 ? atoi(argv[3]) : 0;
    if (!engine->name || processes < 1 || processes > MAX_PROCESSES) {
        fputs("usage: cycle DIRECTORY {libqueue,floor,lmdb,sqlite}[-nosync] PROCESSES SECONDS\n", stderr);
        return 2;
    }
    synced = !strstr(argv[2], "-nosync");
    snprintf(path, sizeof path, "%s/%s.%d", argv[1], engine->name, getpid());
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    engine->create();
    if (takes_turns) return run_in_turns(engine, atof(argv[4]));

    /* They open one by one, and start together when the pipe closes. */
    int gate[2], status, failed = 0;
    OK(pipe(gate));
    for (unsigned me = 0; me < processes; me++) {
        if (fork()) {
            for (; shared->ready <= me; usleep(200)) OK(waitpid(-1, NULL, WNOHANG));
            continue;
        }
        engine->open();
        close(gate[1]);
        shared->ready++;
        OK(read(gate[0], &status, 1));
        uint64_t cycles = 0;
        for (; !shared->stop; cycles++) engine->cycle();
        shared->cycles[me] = cycles;
        _exit(0);
    }
    double start = now();
    close(gate[1]);
    usleep(atof(argv[4]) * 1e6);
    shared->stop = true;
    /* Not to the last exit: SQLite's waiters sleep long, and that would count against it. */
    double elapsed = now() - start, total = 0, fewest = 1e18;
    while (wait(&status) > 0) failed |= status;
    for (unsigned me = 0; me < processes; me++) {
        total += shared->cycles[me];
        if (shared->cycles[me] < fewest) fewest = shared->cycles[me];
    }
    printf("%.0f %.3f\n", total / elapsed, fewest * processes / total);
    return failed != 0;
}
