//! Every stated limit, just over and just under, in a process with capped memory and time.
//!
//! The limits of the file tree are in `tests/serve`.

use std::path::Path;
use std::time::Duration;

use queue::{
    DequeueOptions, Encoding, EnqueueOptions, ErrorKind, Outcome, Result, Run, StepOptions, Store,
    Taken, Value,
};

use crate::assert_passes_check;
use crate::stage::{Stage, unsynced};

const MIB: usize = 1 << 20;
const OPERATIONS: usize = 1_000_000;
const CPU_SECONDS: u32 = 120;

struct Limit {
    name: &'static str,
    limit: usize,
    /// The caller's own copy included.
    heap_mib: usize,
    /// Commits something of the given size, and reads it back.
    try_size: fn(&Store, usize) -> Result<()>,
}

const fn small(
    name: &'static str,
    limit: usize,
    try_size: fn(&Store, usize) -> Result<()>,
) -> Limit {
    Limit { name, limit, heap_mib: 32, try_size }
}

const LIMITS: &[Limit] = &[
    small("queue name", 200, |store, size| pass(store, &text(size), b"", &EnqueueOptions::new())),
    small("table name", 200, |store, size| keep(store, &text(size), &text(400), b"")),
    small("table key", 400, |store, size| keep(store, "t", &text(size), b"")),
    small("dedup key", 400, |store, size| {
        pass(store, &text(200), b"", EnqueueOptions::new().key(text(size)))
    }),
    small("tag key", 64, |store, size| {
        pass(store, &text(200), b"", EnqueueOptions::new().tag(text(size), text(255)))
    }),
    small("tag value", 255, |store, size| {
        pass(store, "q", b"", EnqueueOptions::new().tag("k", text(size)))
    }),
    small("tags", 32, |store, size| {
        let tags = (0..size).map(|tag| (format!("{tag:64}"), text(255))).collect();
        pass(store, "q", b"", EnqueueOptions::new().inherit_tags(&tags))
    }),
    small("join", 32, join),
    small("run id", 200, |store, size| own(store, &text(200), &text(size)).map(drop)),
    small("workflow name", 200, |store, size| own(store, &text(size), "r").map(drop)),
    small("signal name", 200, |store, size| {
        let id = store.start("flow", None, &Value::default())?;
        store.signal(&id, &text(size), &Value::default(), None)
    }),
    Limit {
        name: "body",
        limit: 256 * MIB,
        heap_mib: 3 * 256 + 32,
        try_size: |store, size| pass(store, "q", &bytes(size), &EnqueueOptions::new()),
    },
    Limit {
        name: "table value",
        limit: 256 * MIB,
        heap_mib: 3 * 256 + 32,
        try_size: |store, size| keep(store, "t", "k", &bytes(size)),
    },
    Limit { name: "step result", limit: 256 * MIB, heap_mib: 4 * 256 + 32, try_size: step },
    Limit {
        name: "bytes of a transaction",
        limit: 1024 * MIB,
        heap_mib: 2 * 1024 + 32,
        try_size: |store, size| {
            let (body, sizes) = (bytes(MIB), std::iter::repeat_n(MIB, size / MIB));
            let odd = Some(size % MIB).filter(|&odd| odd > 0);
            enqueue_all(store, sizes.chain(odd).map(|size| &body[..size]))
        },
    },
    Limit {
        name: "operations of a transaction",
        limit: OPERATIONS,
        heap_mib: 768,
        try_size: |store, size| enqueue_all(store, std::iter::repeat_n(&b""[..], size)),
    },
];

fn text(size: usize) -> String {
    "é".repeat(size / 2) + &"x".repeat(size % 2)
}

/// The period is prime, so that no piece can stand in for another.
fn bytes(size: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(size.div_ceil(251));
    bytes.truncate(size);
    bytes
}

fn pass(store: &Store, queue: &str, body: &[u8], options: &EnqueueOptions) -> Result<()> {
    store.enqueue(queue, body, options)?;
    assert!(store.begin().dequeue(queue, &DequeueOptions::new())?.unwrap().body == body);
    Ok(())
}

fn keep(store: &Store, table: &str, key: &str, value: &[u8]) -> Result<()> {
    let mut txn = store.begin();
    txn.table(table)?.put(key, value)?;
    txn.commit()?;
    assert!(store.begin().table(table)?.get(key)?.unwrap() == value);
    Ok(())
}

fn join(store: &Store, size: usize) -> Result<()> {
    let names: Vec<String> = (0..size).map(|number| format!("{number:200}")).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    for name in &names {
        store.enqueue(name, "", EnqueueOptions::new().tag(text(64), text(255)))?;
    }
    let joined = store.begin().join(&names, &text(64), &DequeueOptions::new())?;
    assert_eq!(joined.unwrap().len(), size);
    Ok(())
}

fn own(store: &Store, workflow: &str, id: &str) -> Result<Run> {
    let taken = store.take_run(workflow, Some(id), &Value::default(), Duration::ZERO)?;
    let Taken::Owned(run) = taken else { panic!("the run has finished") };
    Ok(run)
}

fn step(store: &Store, size: usize) -> Result<()> {
    let (id, outcome) = (size.to_string(), Outcome::Done(Value::new(Encoding::Bytes, bytes(size))));
    let mut run = own(store, "flow", &id)?;
    assert!(run.step("large", &StepOptions::new())?.is_none());
    run.record(&outcome)?;
    run.release()?;
    let replayed = own(store, "flow", &id)?.step("large", &StepOptions::new())?.unwrap();
    assert!(replayed.into_result()?.bytes == outcome.into_result()?.bytes);
    Ok(())
}

fn enqueue_all<'b>(store: &Store, bodies: impl Iterator<Item = &'b [u8]>) -> Result<()> {
    let (mut txn, mut count) = (store.begin(), 0);
    for body in bodies {
        txn.enqueue("q", body, &EnqueueOptions::new())?;
        count += 1;
    }
    if count == OPERATIONS as u64 {
        let refusal = txn.dequeue("q", &DequeueOptions::new()).unwrap_err();
        assert_names_limit(refusal, ErrorKind::TooLarge, OPERATIONS);
    }
    txn.commit()?;
    assert_eq!(store.stats("q")?.ready, count);
    Ok(())
}

#[track_caller]
fn assert_names_limit(refusal: queue::Error, kind: ErrorKind, limit: usize) {
    assert_eq!(refusal.kind(), kind, "{refusal}");
    assert!(refusal.to_string().contains(&format!("the limit is {limit}")), "{refusal}");
}

fn try_both_sides(path: &Path, name: &str) {
    let Limit { limit, try_size, .. } = LIMITS.iter().find(|it| it.name == name).unwrap();
    let store = unsynced(path);
    let is_a_name = name.ends_with(" name") || name == "run id";
    let kind = if is_a_name { ErrorKind::Invalid } else { ErrorKind::TooLarge };
    assert_names_limit(try_size(&store, limit + 1).unwrap_err(), kind, *limit);
    try_size(&store, *limit).unwrap();
    // Too large for the log, so that all of it has to fit LMDB's keys too.
    store.enqueue("checkpoint", bytes(2 * MIB), &EnqueueOptions::new()).unwrap();
}

#[test]
fn each_limit_is_reached_and_not_passed() {
    let stage = Stage::new(try_both_sides);
    for Limit { name, heap_mib, .. } in LIMITS {
        println!("{name}");
        let caps = [format!("--data={}", heap_mib * MIB), format!("--cpu={CPU_SECONDS}")];
        let mut actor = stage.actor_under(&["prlimit", &caps[0], &caps[1]], name);
        assert!(actor.process.wait().unwrap().success(), "{name}");
        assert_passes_check(&stage.path());
        std::fs::remove_dir_all(stage.path()).unwrap();
    }
}
