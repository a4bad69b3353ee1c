//! Transactional queues in a directory, shared by any number of processes, with no server to run.
//!
//! ```
//! use queue::{DequeueOptions, EnqueueOptions, Store};
//! # let scratch = tempfile::tempdir().unwrap();
//! # let spool = scratch.path();
//!
//! let store = Store::open(spool)?;
//! store.enqueue("jobs", "resize 7", EnqueueOptions::new().tag("kind", "image"))?;
//!
//! let mut txn = store.begin();
//! if let Some(job) = txn.dequeue("jobs", DequeueOptions::new().matching("kind", "image"))? {
//!     txn.enqueue("results", job.body.to_ascii_uppercase(), &EnqueueOptions::new())?;
//! }
//! txn.commit()?; // The job is consumed and its result appears: both, or neither.
//!
//! assert_eq!(store.stats("results")?.ready, 1);
//! # Ok::<(), queue::Error>(())
//! ```
//!
//! The form that `serde` gives to a type here is libqueue's own affair, and can change.

#[cfg(target_pointer_width = "32")]
compile_error!("libqueue needs a 64-bit target: a store's pages and maps use 64-bit numbers");

// Each layer imports only from those after it: cli and ffi, bridge and export, serve, tree,
// record, worker, schedule, journal, runtime, api, backend, ninep, engine, storage, types, sys,
// error and mutex.
mod api;
mod backend;
#[cfg(feature = "bridge")]
mod bridge;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod engine;
mod error;
#[cfg(feature = "cli")]
mod export;
// Its examples are in C.
#[cfg(not(doctest))]
mod ffi;
#[cfg(all(feature = "postgres", feature = "web", any(test, feature = "_fuzzing")))]
#[doc(hidden)]
pub mod fuzzing;
mod journal;
mod mutex;
mod ninep;
mod record;
mod runtime;
mod schedule;
#[cfg(feature = "cli")]
mod serve;
mod storage;
mod sys;
#[cfg(feature = "cli")]
mod tree;
mod types;
mod worker;

pub use api::{
    DequeueOptions, EnqueueOptions, FOREVER, OpenOptions, ReleaseOptions, Store, Table,
    Transaction, Watch,
};
pub use error::{Error, ErrorKind, Result};
pub use journal::{
    Encoding, Ending, Event, FailureKind, HistoryEntry, Outcome, Run, RunFilter, RunInfo,
    RunOptions, RunSettings, RunState, StepInfo, StepOptions, Taken, Value, WorkerInfo,
};
pub use schedule::{Missed, Overlap, Schedule, ScheduleInfo};
pub use types::{
    Claim, Committed, Cursor, Failure, Filter, Message, MessageId, Page, Receipt, Setting,
    SettingValue, Settings, Stats, Tags, Totals,
};

pub use worker::{Job, JobOutcome, WorkOptions, Worker, WorkerOptions};

/// What libqueue's own bindings use. It is no part of the interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::backend::Connection;
    pub use crate::record::{Field, Record};
    pub use crate::runtime::{Alarm, Control};
    pub use crate::storage::ManualClock;
    pub use crate::types::{hide_passwords, parse_duration};
    pub use crate::worker::{Consumer, SUPERVISOR_VARIABLE, supervise};
}

#[cfg(test)]
mod tests;

/// Makes the manual's Rust examples tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/reference/rust.md")]
struct Manual;
