//! The worker, which every language and command uses.
//!
//! `messages` and `runs` each say what to claim and what becomes of it. The rest is shared: the
//! `runtime` that holds the work, the `housekeeper`, and the loop that waits for the next piece. That
//! is written so that a binding can drive it, since Lua must be able to yield from the code that it
//! calls. `supervisor` keeps a command-line worker's processes alive.

mod housekeeper;
mod messages;
mod runs;
mod supervisor;

use std::time::{Duration, Instant};

pub use housekeeper::Housekeeper;
pub use messages::{Consumer, Job, JobOutcome, WorkOptions, unless_stopped};
pub use runs::{Worker, WorkerOptions};
pub use supervisor::{SUPERVISOR_VARIABLE, supervise};

use crate::error::{ErrorKind, Result};
use crate::runtime::Control;

/// Nothing announces that another process has finished the last job.
const LOOK_FOR_THE_END: Duration = Duration::from_millis(100);

/// Where a worker's work comes from.
trait Source {
    type Work;

    /// Claims one piece within `wait`. It may give up sooner.
    fn claim(&self, wait: Duration) -> Result<Option<Self::Work>>;

    /// Whether nothing is left that a worker which is to end when idle should wait for.
    fn is_idle(&self) -> Result<bool>;
}

/// The next piece of work, or `None` after `wait`, or if it `ends_when_idle` and is. An outage is
/// waited out within `wait`. Once the worker is stopping, this fails with `Interrupted`.
fn next<S: Source>(
    source: &S,
    control: &Control,
    wait: Duration,
    ends_when_idle: bool,
) -> Result<Option<S::Work>> {
    let (began, mut at_most) = (Instant::now(), if ends_when_idle { Duration::ZERO } else { wait });
    let left = || wait.saturating_sub(began.elapsed());
    loop {
        let mut trouble = None;
        let attempt = || {
            control.check_is_not_stopping()?;
            let found = source.claim(at_most.min(left())).and_then(|found| {
                let is_over =
                    found.is_some() || left().is_zero() || (ends_when_idle && source.is_idle()?);
                Ok(is_over.then_some(found))
            });
            found.inspect_err(|error| trouble = Some(error.clone()))
        };
        match control.persist_unless(&|| control.is_stopping() || left().is_zero(), attempt) {
            Ok(Some(found)) => return Ok(found),
            Ok(None) if ends_when_idle => at_most = LOOK_FOR_THE_END,
            Ok(None) => {}
            Err(error)
                if error.kind() == ErrorKind::Interrupted
                    && left().is_zero()
                    && !control.is_stopping() =>
            {
                return Err(trouble.unwrap_or(error));
            }
            Err(error) => return Err(error),
        }
    }
}
