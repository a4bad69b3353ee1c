//! How every command spells JSON: on one line, safe on a terminal, and exact for any bytes.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::text;

/// Writes `value` as one line of JSON.
pub fn write_json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, OneLine))?;
    writeln!(out)
}

/// A duration in JSON. Dividing whole microseconds gives a number that prints short.
pub fn seconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e6
}

/// JSON that people can read too: spaced, and with nothing in it that steers a terminal.
pub struct OneLine;

impl serde_json::ser::Formatter for OneLine {
    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        mut rest: &str,
    ) -> io::Result<()> {
        while let Some((at, found)) = rest.char_indices().find(|&(_, it)| text::is_steering(it)) {
            write!(out, "{}\\u{:04x}", &rest[..at], u32::from(found))?;
            rest = &rest[at + found.len_utf8()..];
        }
        out.write_all(rest.as_bytes())
    }
}

/// Bytes in a JSON object: the field `NAME` if they are UTF-8, and otherwise `NAME_base64`.
pub struct BytesField(pub &'static str, pub Vec<u8>);

impl Serialize for BytesField {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self(name, bytes), mut map) = (self, serializer.serialize_map(Some(1))?);
        match str::from_utf8(bytes) {
            Ok(text) => map.serialize_entry(name, text)?,
            Err(_) => map.serialize_entry(
                &format_args!("{name}_base64"),
                &format_args!("{}", Base64Display::new(bytes, &BASE64_STANDARD)),
            )?,
        }
        map.end()
    }
}

/// A time, which serializes as RFC 3339 in UTC.
pub struct Timestamp(pub SystemTime);

impl Timestamp {
    pub fn age(&self) -> Duration {
        self.0.elapsed().unwrap_or_default()
    }

    pub fn time_left(&self) -> Duration {
        self.0.duration_since(SystemTime::now()).unwrap_or_default()
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // RFC 3339 ends with the year 9999, and a delay need not.
        let last = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
        serializer.collect_str(&humantime::format_rfc3339_micros(self.0.min(last)))
    }
}

impl<'de> serde::Deserialize<'de> for Timestamp {
    fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let text = String::deserialize(source)?;
        // After a fraction of a second, the parser would take any offset for zero.
        let in_utc = Some(text.trim_end_matches("+00:00")).filter(|time| !time.contains('+'));
        in_utc.and_then(|time| humantime::parse_rfc3339_weak(time).ok()).map(Self).ok_or_else(
            || {
                serde::de::Error::custom(format_args!(
                    "{text:?} is not a time in UTC, as 2025-01-31T08:00:00Z is"
                ))
            },
        )
    }
}
