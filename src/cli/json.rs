//! How every command spells JSON: on one line, safe on a terminal, and exact for any bytes.

use std::io::{self, Write};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::text;
pub use crate::export::{Timestamp, seconds};

/// Writes `value` as one line of JSON.
pub fn write_json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, OneLine))?;
    writeln!(out)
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
