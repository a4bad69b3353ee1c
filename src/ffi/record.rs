//! Records
//!
//! The calls that follow describe things as records: named fields, which are the same in every
//! language and in `lq --json`. Later versions may add fields. A getter gives NULL or 0 for a field
//! that there is not, that does not apply, or that is of another type.

use std::ffi::c_char;

use super::abi::{CText, Text, lend_text, milliseconds, unix_milliseconds};
use super::inspect::lq_name_list;
use super::value::lq_value;
use crate::record::{Field, Record};

/// A field that does not apply.
pub const LQ_FIELD_NONE: i32 = 0;
/// For lq_record_text().
pub const LQ_FIELD_TEXT: i32 = 1;
/// For lq_record_number().
pub const LQ_FIELD_NUMBER: i32 = 2;
/// For lq_record_number(): 1 or 0.
pub const LQ_FIELD_SWITCH: i32 = 3;
/// For lq_record_number(): a time or a duration, in milliseconds.
pub const LQ_FIELD_MS: i32 = 4;
/// For lq_record_names(): a list, or for tags their keys and values by turns.
pub const LQ_FIELD_NAMES: i32 = 5;
/// For lq_record_value().
pub const LQ_FIELD_VALUE: i32 = 6;

/// Named fields.
pub struct lq_record(Vec<(&'static str, CText, Content)>);

/// Records in order. The list owns them.
pub struct lq_record_list(Vec<lq_record>);

enum Content {
    None,
    Text(CText),
    /// With its type.
    Number(i32, i64),
    Names(lq_name_list),
    Value(lq_value),
}

impl From<Field> for Content {
    fn from(field: Field) -> Self {
        let names =
            |names: Vec<String>| Self::Names(lq_name_list(names.iter().map(CText::new).collect()));
        match field {
            Field::Null | Field::Duration(None) => Self::None,
            Field::Text(text) => Self::Text(CText::new(text)),
            Field::Number(number) => Self::Number(LQ_FIELD_NUMBER, number),
            Field::Switch(is_on) => Self::Number(LQ_FIELD_SWITCH, is_on.into()),
            Field::Time(time) => Self::Number(LQ_FIELD_MS, unix_milliseconds(time)),
            Field::Duration(Some(time)) => Self::Number(LQ_FIELD_MS, milliseconds(time)),
            Field::List(list) => names(list),
            Field::Tags(tags) => names(tags.into_iter().flat_map(<[String; 2]>::from).collect()),
            Field::Value(value) => Self::Value(value.into()),
        }
    }
}

impl lq_record {
    pub(super) fn new(described: impl Into<Record>) -> Self {
        let Record(fields) = described.into();
        Self(
            fields
                .into_iter()
                .map(|(name, field)| (name, CText::new(name), field.into()))
                .collect(),
        )
    }

    fn find<'r>(record: Option<&'r Self>, name: Option<&[u8]>) -> &'r Content {
        let found =
            record.and_then(|record| record.0.iter().find(|it| Some(it.0.as_bytes()) == name));
        found.map_or(&Content::None, |it| &it.2)
    }

    pub(super) fn text(record: Option<&Self>, name: &[u8]) -> *const c_char {
        lend_text(if let Content::Text(text) = Self::find(record, Some(name)) {
            Some(text)
        } else {
            None
        })
    }

    pub(super) fn number(record: Option<&Self>, name: &[u8]) -> i64 {
        if let Content::Number(_, number) = Self::find(record, Some(name)) { *number } else { 0 }
    }
}

impl<T: Into<Record>> From<Vec<T>> for lq_record_list {
    fn from(all: Vec<T>) -> Self {
        Self(all.into_iter().map(lq_record::new).collect())
    }
}

/// The name of the field at `index`, or NULL past the last.
#[unsafe(no_mangle)]
pub extern "C" fn lq_record_name_at(record: Option<&lq_record>, index: usize) -> *const c_char {
    lend_text(record.and_then(|record| record.0.get(index)).map(|it| &it.1))
}

/// One of the LQ_FIELD_ constants. Later versions may add more.
#[unsafe(no_mangle)]
pub extern "C" fn lq_record_type(record: Option<&lq_record>, name: Text) -> i32 {
    match lq_record::find(record, name.bytes()) {
        Content::None => LQ_FIELD_NONE,
        Content::Text(_) => LQ_FIELD_TEXT,
        Content::Number(kind, _) => *kind,
        Content::Names(_) => LQ_FIELD_NAMES,
        Content::Value(_) => LQ_FIELD_VALUE,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_record_text(record: Option<&lq_record>, name: Text) -> *const c_char {
    lq_record::text(record, name.bytes().unwrap_or_default())
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_record_number(record: Option<&lq_record>, name: Text) -> i64 {
    lq_record::number(record, name.bytes().unwrap_or_default())
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_record_names<'r>(
    record: Option<&'r lq_record>,
    name: Text,
) -> Option<&'r lq_name_list> {
    if let Content::Names(names) = lq_record::find(record, name.bytes()) {
        Some(names)
    } else {
        None
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_record_value<'r>(
    record: Option<&'r lq_record>,
    name: Text,
) -> Option<&'r lq_value> {
    if let Content::Value(value) = lq_record::find(record, name.bytes()) {
        Some(value)
    } else {
        None
    }
}

/// Frees one that a call gave by itself. One in a list is freed with the list.
#[unsafe(no_mangle)]
pub extern "C" fn lq_record_free(record: Option<Box<lq_record>>) {
    drop(record);
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_record_list_count(list: Option<&lq_record_list>) -> usize {
    list.map_or(0, |list| list.0.len())
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_record_list_at(
    list: Option<&lq_record_list>,
    index: usize,
) -> Option<&lq_record> {
    list?.0.get(index)
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_record_list_free(list: Option<Box<lq_record_list>>) {
    drop(list);
}
