//! A workload whose store describes itself, so that any state of it can be judged.
//!
//! Each transaction takes the next number from a counter, and under that number writes an entry that
//! says what else it did. A store is right if it holds exactly what its entries add up to, and has
//! the entry of every transaction that was confirmed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use queue::{
    DequeueOptions, Encoding, EnqueueOptions, ErrorKind, Filter, Outcome, Result, Run, Setting,
    StepOptions, Store, Taken, Transaction, Value,
};
use serde::{Deserialize, Serialize};

const QUEUES: [&str; 2] = ["left", "right"];

/// A message: its name and its size, from which its body, its queue and its group follow.
type Parcel = (u64, usize);

#[derive(Default, Serialize, Deserialize)]
struct Entry {
    id: u64,
    enqueued: Vec<Parcel>,
    consumed: Vec<Parcel>,
    step_of: Option<String>,
}

/// What a worker has been told, and so can hold the store to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Promise {
    /// The transaction with this number and id is committed.
    Committed(u64, u64),
    /// The transaction with this id did not happen.
    Refused(u64),
    /// The counter has been seen at this number.
    Reached(u64),
}

fn body((name, size): Parcel) -> Vec<u8> {
    name.to_le_bytes().repeat(size.div_ceil(8))[..size].to_vec()
}

/// Half of the messages are in groups, two to each queue.
fn group_of((name, _): Parcel) -> Option<String> {
    (name % 8 < 4).then(|| (name % 8).to_string())
}

fn parcel(message: &queue::Message) -> Parcel {
    let parcel = (message.tags["name"].parse().unwrap(), message.body.len());
    assert!(message.body == body(parcel), "a body has changed");
    assert_eq!(message.group, group_of(parcel));
    parcel
}

pub fn prepare(store: &Store) {
    for queue in QUEUES {
        store.configure(queue, &[Setting::MaxAttempts(Some(0))]).unwrap();
    }
}

fn counter(txn: &mut Transaction) -> Result<u64> {
    let row = txn.table("counter")?.get("")?;
    Ok(row.map_or(0, |row| u64::from_be_bytes(row.try_into().unwrap())))
}

pub struct Worker {
    store: Store,
    rng: Rng,
    run: Option<Run>,
    /// One body in this many fills much of the log, and a fifth of those do not fit in it.
    large_one_in: u32,
}

impl Worker {
    pub fn new(store: Store, seed: u64, large_one_in: u32) -> Self {
        Self { store, rng: Rng::with_seed(seed), run: None, large_one_in }
    }

    /// Tries one transaction, and tells what it learns on the way.
    pub fn work(&mut self, tell: &mut dyn FnMut(Promise)) -> Result<()> {
        let (id, is_step) = (self.rng.u64(..), self.rng.u8(..5) == 0);
        let mut run = self.run.take();
        if is_step && run.is_none() {
            let taken = self.store.take_run(
                "ledger",
                Some(&id.to_string()),
                &Value::default(),
                Duration::ZERO,
            )?;
            let Taken::Owned(mut new) = taken else { panic!("a new run has finished") };
            assert!(new.step("entry", &StepOptions::new())?.is_none());
            run = Some(new);
        }
        let mut txn = self.store.begin();
        let step_of = run.as_ref().filter(|_| is_step).map(|run| run.id().into());
        let entry = self.fill(&mut txn, Entry { id, step_of, ..Entry::default() })?;
        let number = counter(&mut txn)?;
        tell(Promise::Reached(number));
        txn.table("counter")?.put("", (number + 1).to_be_bytes())?;
        txn.table("entries")?.put(number.to_be_bytes(), postcard::to_allocvec(&entry).unwrap())?;
        let outcome = match &mut run {
            Some(run) if is_step => {
                run.record_with(txn, &Outcome::Done(Value::new(Encoding::Bytes, "x")))
            }
            _ => txn.commit(),
        };
        match outcome.as_ref().map_err(queue::Error::kind) {
            Ok(()) => tell(Promise::Committed(number, id)),
            Err(ErrorKind::UnknownOutcome) => return outcome,
            Err(_) => tell(Promise::Refused(id)),
        }
        if let Some(run) = run.as_mut().filter(|_| is_step && outcome.is_ok()) {
            assert!(run.step("entry", &StepOptions::new())?.is_none());
        }
        self.run = run.filter(|run| run.halted().is_none());
        outcome
            .or_else(|error| if error.kind() == ErrorKind::Conflict { Ok(()) } else { Err(error) })
    }

    fn fill(&mut self, txn: &mut Transaction, mut entry: Entry) -> Result<Entry> {
        let rng = &mut self.rng;
        for _ in 0..rng.u8(..5) {
            let taken = txn.dequeue(QUEUES[rng.usize(..2)], &DequeueOptions::new())?;
            entry.consumed.extend(taken.as_ref().map(parcel));
        }
        for _ in 0..rng.u8(..4) {
            let size = match (rng.u32(..self.large_one_in), rng.u8(..5)) {
                (0, 0) => 2_200_000,
                (0, _) => rng.usize(..900_000),
                (_, 0) => rng.usize(..9000),
                _ => rng.usize(..300),
            };
            let parcel = (rng.u64(..), size);
            let mut options = EnqueueOptions::new();
            options.tag("name", parcel.0.to_string()).priority(rng.i32(0..2));
            group_of(parcel).map(|group| options.group(group));
            txn.enqueue(QUEUES[parcel.0 as usize % 2], body(parcel), &options)?;
            entry.enqueued.push(parcel);
        }
        Ok(entry)
    }
}

/// Returns how many transactions the store holds. No worker may be alive.
pub fn verify(store: &Store, promises: &[Promise]) -> u64 {
    let mut txn = store.begin();
    let count = counter(&mut txn).unwrap();
    let rows = txn.table("entries").unwrap().scan("", None, usize::MAX).unwrap();
    let entries: Vec<Entry> =
        rows.iter().map(|(_, row)| postcard::from_bytes(row).unwrap()).collect();
    assert_eq!(entries.len() as u64, count, "half a transaction");

    let ids: BTreeSet<u64> = entries.iter().map(|entry| entry.id).collect();
    assert_eq!(ids.len(), entries.len(), "a transaction was committed twice");
    for &promise in promises {
        let is_kept = match promise {
            Promise::Committed(number, id) => {
                entries.get(number as usize).is_some_and(|it| it.id == id)
            }
            Promise::Refused(id) => !ids.contains(&id),
            Promise::Reached(number) => number <= count,
        };
        assert!(is_kept, "{promise:?} is broken in a store of {count} transactions");
    }

    let (mut expected, mut steps) = (BTreeSet::new(), BTreeMap::new());
    let mut groups = BTreeMap::<_, VecDeque<_>>::new();
    for entry in entries {
        for (group, &parcel) in entry.consumed.iter().filter_map(|it| Some((group_of(*it)?, it))) {
            let first = groups.entry(group).or_default().pop_front();
            assert_eq!(first, Some(parcel), "a message left its group out of order");
        }
        for (group, &parcel) in entry.enqueued.iter().filter_map(|it| Some((group_of(*it)?, it))) {
            groups.entry(group).or_default().push_back(parcel);
        }
        assert!(
            entry.consumed.iter().all(|it| expected.remove(it)),
            "a message was consumed twice"
        );
        expected.extend(entry.enqueued);
        *steps.entry(entry.step_of).or_insert(0) += 1;
    }
    let mut found = Vec::new();
    for queue in QUEUES {
        assert_eq!(store.stats(queue).unwrap().claimed, 0, "a claim is stuck");
        found.extend(
            store
                .peek(queue, &Filter::new(), None, usize::MAX)
                .unwrap()
                .messages
                .iter()
                .map(parcel),
        );
    }
    found.sort();
    assert!(found.iter().eq(&expected), "the messages are {found:?}, and should be {expected:?}");
    for run in store.runs(&Default::default(), None, usize::MAX).unwrap() {
        let recorded = store.steps(&run.id, 0, usize::MAX).unwrap().len();
        assert_eq!(
            recorded,
            steps.remove(&Some(run.id)).unwrap_or(0),
            "a step is apart from its commit"
        );
    }
    assert!(steps.into_keys().all(|run| run.is_none()), "a run is lost");
    count
}
