//! Reading tables. Those named `lq.*` stay closed: the journal holds commands' variables.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as CURSOR;
use serde::Serialize;

use super::preview::{self, shorten};
use crate::Result;
use crate::cli::table::{Entry, Name, pages};
use crate::cli::web::call::{Call, cut};
use crate::cli::web::reply::Reply;
use crate::types::limits::{check_not_reserved, users_own};

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    entry: Entry,
    value_bytes: usize,
}

pub fn list(call: &Call) -> Result<Reply> {
    call.page_of_all(users_own(call.store.tables()?), String::clone, |name| Ok(Name { name }))
}

pub fn rows(call: &Call, table: &str) -> Result<Reply> {
    check_not_reserved(table)?;
    let (prefix, limit) = (call.text("prefix")?.unwrap_or_default(), call.limit()?);
    let after = call.parsed_by("after", |cursor| CURSOR.decode(cursor))?;
    let mut rows = Vec::new();
    for page in pages(call.store, table, prefix.as_bytes(), after) {
        rows.extend(page?.into_iter().map(|mut entry| Shown {
            value_bytes: shorten(&mut entry.value, "value_preview", preview::SHORT),
            entry,
        }));
        if rows.len() > limit {
            break;
        }
    }
    let next = cut(&mut rows, limit).map(|last| CURSOR.encode(&last.entry.key.1));
    call.page(&rows, next)
}
