//! How every command spells JSON: on one line, safe on a terminal, and exact for any bytes.

use std::io::{self, Write};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Error, Serialize, SerializeMap, Serializer};
use serde_json::value::RawValue;

use super::text;
pub use crate::export::{Timestamp, seconds};
use crate::record::{Field, Record};
use crate::{Encoding, Value};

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

    /// In valid JSON these three can only be between tokens, and any other only in a string.
    fn write_raw_fragment<W: ?Sized + Write>(&mut self, out: &mut W, json: &str) -> io::Result<()> {
        self.write_string_fragment(out, &json.replace(['\n', '\r', '\t'], " "))
    }
}

/// Bytes in a JSON object: the field `NAME` if they are UTF-8, and otherwise `NAME_base64`.
pub struct BytesField(pub &'static str, pub Vec<u8>);

impl Serialize for BytesField {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(1))?;
        put_bytes(&mut map, self.0, &self.1)?;
        map.end()
    }
}

fn put_bytes<M: SerializeMap>(map: &mut M, name: &str, bytes: &[u8]) -> Result<(), M::Error> {
    match str::from_utf8(bytes) {
        Ok(text) => map.serialize_entry(name, text),
        Err(_) => map.serialize_entry(
            &format_args!("{name}_base64"),
            &format_args!("{}", Base64Display::new(bytes, &BASE64_STANDARD)),
        ),
    }
}

/// Something that the core describes as a record. As JSON, it has that record's fields.
pub struct Described<T>(pub T);

impl<T: Clone + Into<Record>> Serialize for Described<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Record(fields), mut map) = (self.0.clone().into(), serializer.serialize_map(None)?);
        for (name, field) in fields {
            match field {
                Field::Null => map.serialize_entry(name, &()),
                Field::Text(text) => map.serialize_entry(name, &text),
                Field::Number(number) => map.serialize_entry(name, &number),
                Field::Switch(is_on) => map.serialize_entry(name, &is_on),
                Field::Time(time) => map.serialize_entry(name, &Timestamp(time)),
                Field::Duration(time) => {
                    map.serialize_entry(&format_args!("{name}_seconds"), &time.map(seconds))
                }
                Field::List(texts) => map.serialize_entry(name, &texts),
                Field::Tags(tags) => map.serialize_entry(name, &tags),
                Field::Value(value) => put_value(&mut map, name, &value),
            }?;
        }
        map.end()
    }
}

/// A pickle is never decoded, and has only `NAME_preview`.
fn put_value<M: SerializeMap>(map: &mut M, name: &str, value: &Value) -> Result<(), M::Error> {
    match value.encoding {
        Encoding::Json => {
            let json: &RawValue = serde_json::from_slice(&value.bytes).map_err(M::Error::custom)?;
            map.serialize_entry(name, json)
        }
        Encoding::Bytes if value.bytes.is_empty() => map.serialize_entry(name, &()),
        Encoding::Bytes => put_bytes(map, name, &value.bytes),
        Encoding::Pickle => map.serialize_entry(&format_args!("{name}_preview"), &value.preview),
    }
}
