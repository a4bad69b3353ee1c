//! The C entry points. Each converts its arguments and calls `api`, where the rules are.
//!
//! `include/libqueue.h` is made from this directory by `make header`. Each module below `abi` is a
//! chapter of it, in this order, so their doc comments are written for a C programmer.
//!
//! Every entry point relies on the header's one contract: a pointer is NULL or valid for the whole
//! call, a string ends in NUL, and an object that a call changes is not in use on another thread.
//! The types in `abi` carry that contract, which leaves `unsafe` for the pointers that have a length.

#![allow(non_camel_case_types, reason = "these are the names that C sees")]

mod abi;

// The blank lines keep rustfmt from sorting the chapters.
mod status;
mod store;
mod transaction;

mod message;

mod enqueue;

mod dequeue;

mod receipt;
mod release;
mod table;
mod watch;

mod settings;

mod inspect;

mod browse;

mod value;

mod runs;

mod run_options;

mod owning;
mod steps;

mod work;

mod record;

mod history;

mod jobs;
mod schedules;
