//! A schedule as it is stored. Part of the format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::timing::Timing;
use super::{Missed, Overlap, Schedule, ScheduleInfo};
use crate::error::{Error, ErrorKind, Result};
use crate::journal::{self, TIMERS};
use crate::types::limits::{check_journal_name, check_size, check_users_queue};
use crate::types::{
    Address, ClaimRequest, Due, Enqueue, Micros, Selector, Tags, micros, system_time,
};
use crate::{Encoding, RunOptions, Transaction};

pub const SCHEDULES: &str = "lq.schedules";
pub const SCHEDULE_TAG: &str = "schedule";
pub const TIME_TAG: &str = "scheduled_at";
const MAX_VALUE_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct ScheduleRecord {
    pub definition: Definition,
    pub module: Option<String>,
    /// Its next time, and the id of the message that is due then. `None` while it is paused.
    pub next: Option<(Micros, [u8; 16])>,
    /// When it last fired, and the id of what it made.
    pub last: Option<(Micros, String)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub timing: Timing,
    pub action: Action,
    pub missed: Missed,
    pub overlap: Overlap,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Start {
        workflow: String,
        input: (Encoding, Vec<u8>),
        preview: String,
        queue: Option<String>,
        priority: i32,
        group: Option<String>,
        tags: Tags,
        deadline: Option<Micros>,
    },
    Enqueue {
        queue: String,
        body: Vec<u8>,
    },
}

impl Schedule {
    /// Refuses what adding it would.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        self.definition(crate::types::wall_time(std::time::SystemTime::now())).map(drop)
    }

    pub(super) fn definition(&self, now: Micros) -> Result<Definition> {
        let timing = match (&self.cron, self.every, &self.tz) {
            (Some(line), None, zone) => Timing::cron(line, zone.as_deref(), now),
            (None, Some(interval), None) => Timing::every(interval),
            (None, Some(_), Some(_)) => {
                Err(Error::invalid("tz goes with cron, and not with every"))
            }
            _ => Err(Error::invalid("a schedule needs either cron or every")),
        }?;
        let action = match (self.start.clone(), self.enqueue.clone()) {
            (Some((workflow, input, options)), None) => {
                check_journal_name("workflow", &workflow)?;
                check_size("a schedule's input", input.bytes.len(), MAX_VALUE_BYTES, "bytes")?;
                input.check("the input")?;
                options.clone().tag(SCHEDULE_TAG, "").tag(TIME_TAG, "").check()?;
                let RunOptions {
                    id: None,
                    at: None,
                    delay: Duration::ZERO,
                    queue,
                    priority,
                    group,
                    tags,
                    deadline,
                } = options
                else {
                    return Err(Error::invalid(
                        "a schedule's runs cannot be given an id, a delay or a time",
                    ));
                };
                let (preview, input, deadline) =
                    (input.preview, (input.encoding, input.bytes), deadline.map(micros));
                Action::Start { workflow, input, preview, queue, priority, group, tags, deadline }
            }
            (None, Some(_)) if self.overlap == Overlap::Skip => {
                return Err(Error::invalid("only a schedule that starts runs can skip an overlap"));
            }
            (None, Some((queue, body))) => {
                check_users_queue(&queue)?;
                check_size("a schedule's body", body.len(), MAX_VALUE_BYTES, "bytes")?;
                Action::Enqueue { queue, body }
            }
            _ => return Err(Error::invalid("a schedule needs either start or enqueue")),
        };
        Ok(Definition { timing, action, missed: self.missed, overlap: self.overlap })
    }
}

impl ScheduleRecord {
    pub fn find(txn: &mut Transaction, name: &str) -> Result<Option<Self>> {
        check_journal_name("schedule", name)?;
        journal::table(txn, SCHEDULES)?.get(name)?.as_deref().map(journal::decode).transpose()
    }

    pub fn read(txn: &mut Transaction, name: &str) -> Result<Self> {
        Self::find(txn, name)?.ok_or_else(|| {
            let message =
                format_args!("there is no schedule {name:?}; `lq schedule ls` lists them");
            Error::new(ErrorKind::NotFound, message)
        })
    }

    pub fn write(&self, txn: &mut Transaction, name: &str) -> Result<()> {
        journal::table(txn, SCHEDULES)?.put(name, journal::encode(self))
    }

    /// Gives it a message that is due `at`. The caller must have seen to the one before.
    pub fn set_timer(&mut self, txn: &mut Transaction, name: &str, at: Micros) -> Result<()> {
        let (id, tags) = (txn.store().new_id()?, [(SCHEDULE_TAG.into(), name.into())].into());
        txn.enqueue_unchecked(TIMERS, Enqueue { tags, due: Due::At(at), ..Enqueue::new(id) });
        self.next = Some((at, *id.as_bytes()));
        Ok(())
    }

    /// Makes the commit take its message away. One that somebody holds is found to be stale.
    pub fn clear_timer(&mut self, txn: &mut Transaction, name: &str) -> Result<()> {
        let Some((due_at, _)) = self.next.take() else { return Ok(()) };
        let address =
            Address { queue: TIMERS.into(), tag: SCHEDULE_TAG.into(), value: name.into(), due_at };
        let request = ClaimRequest::new(&[TIMERS], Selector::Withdrawal(&address), None);
        txn.claim_unchecked(&request, Duration::ZERO).map(drop)
    }

    pub fn describe(self, name: String) -> ScheduleInfo {
        let Definition { timing, action, missed, overlap } = self.definition;
        let (cron, tz, every) = match timing {
            Timing::Cron { line, zone } => (Some(line), Some(zone), None),
            Timing::Every(interval) => (None, None, Some(Duration::from_micros(interval))),
        };
        let (workflow, queue, input) = match action {
            Action::Start { workflow, queue, preview, .. } => {
                (Some(workflow), queue.unwrap_or(journal::DEFAULT_QUEUE.into()), preview)
            }
            Action::Enqueue { queue, .. } => (None, queue, String::new()),
        };
        let (last_at, last_id) = self.last.map(|(at, id)| (system_time(at), id)).unzip();
        let (module, next_at) = (self.module, self.next.map(|(at, _)| system_time(at)));
        ScheduleInfo {
            name,
            cron,
            tz,
            every,
            workflow,
            queue,
            missed,
            overlap,
            module,
            last_at,
            last_id,
            next_at,
            input,
        }
    }
}

/// Refuses the rows of schedules, which nothing would fire there.
#[cfg(feature = "cli")]
pub fn suits_format_1(table: &str) -> Result<bool> {
    if table == SCHEDULES {
        Err(crate::types::features::needs_upgrade("schedules"))
    } else {
        Ok(true)
    }
}
