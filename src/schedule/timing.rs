//! The times at which a schedule fires.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::types::limits::check_size;
use crate::types::{Micros, exactly, micros};

const MAX_LINE_BYTES: usize = 1000;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(100 * 366 * 86_400);
const SECOND: Micros = 1_000_000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Timing {
    Cron { line: String, zone: String },
    Every(Micros),
}

impl Timing {
    /// Refuses a line that never fires after `now`.
    pub fn cron(line: &str, zone: Option<&str>, now: Micros) -> Result<Self> {
        check_size("the cron line", line.len(), MAX_LINE_BYTES, "bytes")?;
        let line = Vec::from_iter(line.trim_start_matches('\u{feff}').split_whitespace()).join(" ");
        let zone = find_zone(zone.unwrap_or("UTC").trim())?.iana_name().unwrap_or("UTC").into();
        let timing = Self::Cron { line, zone };
        timing.next(now, now).map(|_| timing)
    }

    pub fn every(interval: Duration) -> Result<Self> {
        if (SHORTEST_INTERVAL..=LONGEST_INTERVAL).contains(&interval) {
            return Ok(Self::Every(micros(interval)));
        }
        let shortest = exactly(SHORTEST_INTERVAL);
        Err(Error::invalid(format_args!(
            "a schedule can fire from every {shortest} to every 100 years"
        )))
    }

    /// Its first time after `after`. An interval counts from `anchor`, which is no later.
    pub fn next(&self, anchor: Micros, after: Micros) -> Result<Micros> {
        let (line, zone) = match self {
            Self::Every(interval) => return Ok(after + interval - (after - anchor) % interval),
            Self::Cron { line, zone } => (line, zone),
        };
        let never = || Error::invalid(format_args!("the cron line {line:?} never fires"));
        let after = Timestamp::from_second((after / SECOND) as i64).map_err(|_| never())?;
        let after = after.to_zoned_datetime(find_zone(zone)?);
        let next = parse(line)?.find_next_occurrence(&after, false).map_err(|_| never())?;
        Ok(next.timestamp().as_second() as Micros * SECOND)
    }
}

#[cfg(feature = "web")]
impl super::ScheduleInfo {
    /// The times at which it fires, from the next on.
    pub(crate) fn upcoming(&self) -> impl Iterator<Item = std::time::SystemTime> + use<> {
        use crate::types::{system_time, wall_time};
        let timing = match self.cron.clone().zip(self.tz.clone()) {
            Some((line, zone)) => Timing::Cron { line, zone },
            None => Timing::Every(micros(self.every.unwrap_or(LONGEST_INTERVAL))),
        };
        let next = move |&time: &Micros| timing.next(time, time).ok();
        std::iter::successors(self.next_at.map(wall_time), next).map(system_time)
    }
}

/// As in Vixie cron, a line that names its times fires once at each that daylight saving skips or
/// repeats, and one with a `*` or a step for its minutes or hours follows the clock.
fn parse(line: &str) -> Result<Cron> {
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
    parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(line).map_err(|cause| {
        let cause = cause.to_string();
        Error::invalid(format_args!(
            "{line:?} is not a cron line ({}); write minute, hour, day, month and weekday, as in \
             \"0 3 * * mon-fri\", or a word such as @daily",
            cause.trim_end_matches('.')
        ))
    })
}

fn find_zone(name: &str) -> Result<TimeZone> {
    TimeZone::get(name).map_err(|_| {
        Error::invalid(format_args!(
            "there is no time zone {name:?}; write one such as Europe/Berlin or UTC"
        ))
    })
}
