//! One spelling for each JSON value. Digests of it are stored, so it is part of the format.
//!
//! `serde_json`'s own will not do: how it orders keys and writes floats depends on its version, and
//! on features that any other crate in a program can turn on.

use std::fmt::Write;

use serde_json::{Number, Value};

/// None if `json` is nested too deeply, or has a number that is too large for a float.
pub fn canonical(json: &[u8]) -> Option<String> {
    let mut spelling = String::with_capacity(json.len());
    spell(&serde_json::from_slice(json).ok()?, &mut spelling).map(|()| spelling)
}

fn spell(value: &Value, out: &mut String) -> Option<()> {
    match value {
        Value::Null => write!(out, "null").ok(),
        Value::Bool(flag) => write!(out, "{flag}").ok(),
        Value::Number(number) => spell_number(number, out),
        Value::String(text) => spell_text(text, out),
        Value::Array(items) => {
            write!(out, "[{}", items.len()).ok()?;
            items.iter().try_for_each(|item| {
                out.push(',');
                spell(item, out)
            })
        }
        Value::Object(members) => {
            write!(out, "{{{}", members.len()).ok()?;
            let mut members = Vec::from_iter(members);
            members.sort_by_key(|&(key, _)| key);
            members.into_iter().try_for_each(|(key, value)| {
                spell_text(key, out)?;
                spell(value, out)
            })
        }
    }
}

fn spell_number(number: &Number, out: &mut String) -> Option<()> {
    match (number.as_i64().map(i128::from).or(number.as_u64().map(i128::from)), number.as_f64()?) {
        (Some(whole), _) => write!(out, "{whole}").ok(),
        // Whether `-0` is whole depends on a feature too.
        (None, 0.0) => write!(out, "0").ok(),
        (None, float) => write!(out, "#{:016x}", float.to_bits()).ok(),
    }
}

fn spell_text(text: &str, out: &mut String) -> Option<()> {
    write!(out, "\"{}:{text}", text.len()).ok()
}

#[test]
fn the_spelling_never_changes() {
    let json =
        r#"{"b": [1e30, 1.0, -0, -7, 18446744073709551615], "\u00e9": null, "a": {"\n": true}}"#;
    assert_eq!(
        canonical(json.as_bytes()).unwrap(),
        "{3\"1:a{1\"1:\ntrue\"1:b[5,#46293e5939a08cea,#3ff0000000000000,0,-7,18446744073709551615\"2:énull"
    );
    assert_eq!(canonical(b"[1e999]"), None);
}
