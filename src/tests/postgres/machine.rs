//! A machine whose store is a schema in a real PostgreSQL, with a clock that the test sets.

use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio_postgres::Row;

use crate::Store;
use crate::backend::{Create, postgres};
use crate::tests::machine as local;
use crate::tests::model::Subject;
use crate::tests::support::eventually;

/// The server, and its address. It stops when this process ends, and so closes its stdin.
static SERVER: LazyLock<(Child, String)> = LazyLock::new(|| {
    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/postgres.py"));
    let mut server = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let address = BufReader::new(server.stdout.take().unwrap()).lines().next();
    (server, address.expect("the server needs `make postgresql`").unwrap())
});

pub struct Machine {
    /// Has the clocks of the handles.
    local: Arc<local::Machine>,
    schema: String,
    pub location: String,
}

impl Machine {
    pub fn new() -> Self {
        static SCHEMAS: AtomicU64 = AtomicU64::new(0);
        let schema = format!("store{}", SCHEMAS.fetch_add(1, SeqCst));
        let location = format!("{}&schema={schema}", SERVER.1);
        let machine = Self { local: local::Machine::new(), schema, location };
        drop(machine.open());
        machine.sql(
            "create sequence lq.clock;
             create or replace function lq.now() returns bigint language sql volatile
             return pg_sequence_last_value('lq.clock');",
            "select",
        );
        machine.advance(Duration::ZERO);
        machine
    }

    /// Runs `statements`, and gives what `query` then selects.
    pub fn sql(&self, statements: &str, query: &str) -> Vec<Row> {
        let in_schema = |sql: &str| sql.replace("lq.", &format!("{}.", self.schema));
        postgres::run_script(&self.location, &in_schema(statements), &in_schema(query))
    }

    pub fn open(&self) -> Store {
        self.open_as(true)
    }

    pub fn open_unsynced(&self) -> Store {
        self.open_as(false)
    }

    pub fn advance(&self, time: Duration) {
        self.local.advance(time);
        self.sql("", &format!("select setval('lq.clock', {})", self.wall.load(SeqCst)));
    }
}

impl Deref for Machine {
    type Target = local::Machine;

    fn deref(&self) -> &local::Machine {
        &self.local
    }
}

impl Subject for Machine {
    fn open_as(&self, sync: bool) -> Store {
        let backend =
            postgres::open(self.location.as_ref(), sync, Create::AtOnce, self.local.clone());
        Store::on(backend.unwrap(), None)
    }

    fn now(&self) -> u64 {
        self.wall.load(SeqCst)
    }

    fn pass(&self, time: Duration) {
        self.advance(time);
    }

    /// The server takes a moment to notice that a connection has closed.
    fn await_deaths(&self, holders: usize) {
        let alive = "select distinct holder from lq.message where not lq.has_died(holder)";
        eventually("the dead have lost their locks", || self.sql("", alive).len() <= holders);
    }

    /// Receipts outlast a restart here, so it makes no difference.
    fn reboot(&self) -> bool {
        false
    }

    fn check(&self) {
        let faults = self.sql(
            "",
            "(select t.queue, t.name, t.value, t.rank, t.turn, t.sequence from lq.ready_tag t
              except
              select m.queue, t.key, t.value, m.rank, m.turn, m.sequence
              from lq.message m, jsonb_each_text(m.tags) t where m.state = 'ready')
             union all
             select g.queue, g.name, '', 0, 0, 0 from lq.group_lock g
             where not exists (select from lq.message m where (m.queue, m.group_name) = (g.queue, g.name))",
        );
        assert_eq!(faults.len(), 0, "tags or groups have outlived their messages");
    }
}
