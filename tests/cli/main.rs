//! The `lq` program, as real processes.

#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

mod dequeue;
mod enqueue;
mod examples;
mod flow;
mod inbox;
mod jobs;
mod operators;
mod outbox;
mod receipts;
mod runs;
mod scratch;
mod terminal;
mod whole;
mod work;
