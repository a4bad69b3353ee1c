//! Times and durations: as libqueue counts them, and as people write them.

use std::time::{Duration, SystemTime};

use crate::error::{Error, Result};

/// A point or a span of time, in microseconds.
pub type Micros = u64;

/// Converts `duration`. One too long to count never ends.
pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

pub fn system_time(wall: Micros) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(wall)
}

/// A time before 1970 counts as then.
pub fn wall_time(time: SystemTime) -> Micros {
    micros(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

/// Reads a duration as people type it: `90`, `1.5`, `90s`, `1m30s`, `2 Hours`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    // Lower case also makes "5M" minutes, where humantime would take months.
    let plain = text.trim().to_lowercase();
    let seconds = plain.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| humantime::parse_duration(&plain).ok()).ok_or_else(|| {
        Error::invalid(format_args!("{text:?} is not a duration such as 500ms, 90s, 1m30s or 2h"))
    })
}

/// A duration in full, in a form that `parse_duration` takes back.
pub fn exactly(duration: Duration) -> String {
    humantime::format_duration(duration).to_string().replace(' ', "")
}

/// Reads a time in any spelling of RFC 3339, which must say what zone it is in.
#[cfg(feature = "cli")]
pub fn parse_time(text: &str) -> Result<SystemTime> {
    match read_time(text)? {
        (time, true) => Ok(time),
        (_, false) => Err(Error::invalid(format_args!(
            "the time {text:?} has no zone; end it with Z for UTC, or an offset such as +01:00"
        ))),
    }
}

/// Like `parse_time`, and takes one that has no zone to be in UTC.
#[cfg(feature = "cli")]
pub fn parse_time_or_utc(text: &str) -> Result<SystemTime> {
    read_time(text).map(|(time, _)| time)
}

/// The time, and whether it had an offset.
#[cfg(feature = "cli")]
fn read_time(text: &str) -> Result<(SystemTime, bool)> {
    // Taken in pieces, since a `jiff::Timestamp` ends a day before the year 9999 does.
    let read = || {
        let pieces = jiff::fmt::temporal::Pieces::parse(text.trim()).ok()?;
        let offset = match pieces.to_numeric_offset() {
            None if pieces.time_zone_annotation().is_some() => return None,
            Some(offset) if offset.seconds().abs() >= 24 * 3600 => return None,
            offset => offset,
        };
        let epoch = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);
        let since = pieces.date().to_datetime(pieces.time()?).duration_since(epoch)
            - jiff::SignedDuration::from_secs(offset.map_or(0, |it| it.seconds().into()));
        let time = SystemTime::UNIX_EPOCH + Duration::try_from(since).unwrap_or_default();
        Some((time, offset.is_some()))
    };
    read().ok_or_else(|| {
        Error::invalid(format_args!(
            "{text:?} is not a time such as 2025-01-31T08:00:00Z or 2025-01-31T09:00:00+01:00"
        ))
    })
}
