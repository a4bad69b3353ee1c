//! `libqueue._native`: conversions between Python and the core. The idioms that are easier to read
//! in Python (mappings, asyncio, decorators) are in the package around it.

mod alarm;
mod audit;
mod blocking;
mod clock;
mod connection;
mod convert;
mod digest;
mod hooks;
mod journal;
mod message;
mod options;
mod run;
mod run_options;
mod store;
mod transaction;
mod worker;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        alarm::Alarm,
        audit::AuditHook,
        blocking::set_held,
        clock::Clock,
        convert::{hide_passwords, parse_duration},
        digest::digest,
        hooks::{Frameless, Hook, Verdicts, Watched, callee, iterable, subject},
        journal::Journal,
        message::Message,
        run::Run,
        run_options::{check_run_options, check_schedule, check_step_options},
        store::{Store, WatchHandle},
        transaction::Transaction,
        worker::{Consumer, Job, Worker, supervise},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const SUPERVISOR_VARIABLE: &str = queue::internal::SUPERVISOR_VARIABLE;
}
