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
#[cfg(feature = "cli")]
pub fn exactly(duration: Duration) -> String {
    humantime::format_duration(duration).to_string().replace(' ', "")
}
