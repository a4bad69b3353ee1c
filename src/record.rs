//! What listings give, as named fields. Every language and `--json` get them from here, and so have
//! the same ones under the same names.

use std::time::{Duration, SystemTime};

use crate::{
    Event, HistoryEntry, RunInfo, RunSettings, ScheduleInfo, StepInfo, Tags, Value, WorkerInfo,
};

/// One field's value.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each is what its name says")]
pub enum Field {
    /// It does not apply.
    Null,
    Text(String),
    Number(i64),
    Switch(bool),
    Time(SystemTime),
    /// JSON names its unit even where it does not apply.
    Duration(Option<Duration>),
    List(Vec<String>),
    Tags(Tags),
    Value(Value),
}

/// Fields, in the order to show them in.
#[derive(Clone, Debug)]
pub struct Record(pub Vec<(&'static str, Field)>);

macro_rules! fields_from {
    ($($type:ty => $convert:expr),* $(,)?) => {$(
        impl From<$type> for Field {
            fn from(value: $type) -> Self {
                $convert(value)
            }
        }
    )*};
}

fields_from! {
    String => Self::Text,
    &str => |text: &str| Self::Text(text.into()),
    bool => Self::Switch,
    i32 => |number: i32| Self::Number(number.into()),
    u32 => |number: u32| Self::Number(number.into()),
    u64 => |number: u64| Self::Number(number.try_into().unwrap_or(i64::MAX)),
    SystemTime => Self::Time,
    Duration => |time| Self::Duration(Some(time)),
    Vec<String> => Self::List,
    Tags => Self::Tags,
    Value => Self::Value,
}

impl<T: Into<Self>> From<Option<T>> for Field {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// A field is the member of its name, unless an expression follows it.
macro_rules! records_from {
    ($($type:ident as $it:ident { $($name:ident $(= $value:expr)?),* $(,)? })*) => {$(
        impl From<$type> for Record {
            fn from($it: $type) -> Self {
                Self(vec![$((stringify!($name), records_from!(@field $it $name $($value)?).into())),*])
            }
        }
    )*};
    (@field $it:ident $name:ident) => { $it.$name };
    (@field $it:ident $name:ident $value:expr) => { $value };
}

records_from! {
    RunInfo as run {
        id, workflow, state = run.state.name(), parent, input, outcome, signal, due_at, started_at,
        finished_at, queue, priority, group, tags, deadline, step, needs_worker,
    }
    StepInfo as step {
        number, name, state = step.state.name(), attempts, outcome, due_at, started_at, finished_at,
        branch,
    }
    HistoryEntry as entry {
        number, step, name, ending = entry.ending.name(), outcome, host, pid, started_at, finished_at,
    }
    Event as event { number, name, value, step, attempt, at }
    WorkerInfo as worker { host, pid, queues, workflows, holds, started_at, last_seen_at }
    ScheduleInfo as schedule {
        name, cron, tz, every = Field::Duration(schedule.every), workflow, queue, missed = schedule.missed.name(),
        overlap = schedule.overlap.name(), paused = schedule.next_at.is_none(), module, last_at,
        last_id, next_at,
    }
    RunSettings as settings { max_attempts, lease, paused, group_limit, max_claimed, rate, keep }
}
