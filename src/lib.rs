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
// journal, api, backend, ninep, engine, storage, types, sys, error and mutex.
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
#[cfg(all(feature = "cli", any(test, feature = "_fuzzing")))]
#[doc(hidden)]
pub mod fuzzing;
mod journal;
mod mutex;
mod ninep;
#[cfg(feature = "cli")]
mod serve;
mod storage;
mod sys;
#[cfg(feature = "cli")]
mod tree;
mod types;

pub use api::{
    DequeueOptions, EnqueueOptions, FOREVER, OpenOptions, ReleaseOptions, Store, Table,
    Transaction, Watch,
};
pub use error::{Error, ErrorKind, Result};
pub use journal::{
    Encoding, Outcome, Run, RunFilter, RunInfo, RunState, StepInfo, StepOptions, Taken, Value,
    Worker,
};
pub use types::{
    Claim, Committed, Cursor, Failure, Filter, Message, MessageId, Page, Receipt, Setting,
    SettingValue, Settings, Stats, Tags, Totals,
};

#[cfg(test)]
mod tests;

/// Makes the manual's Rust examples tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct Manual;
