//! A call of the API: its path, parameters and body, and the page of a list that it asks for.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use hyper::header::LINK;
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::reply::{self, Reply, WithHeader};
use super::site::Site;
use crate::{Error, Result, Store};

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 200;

pub struct Call<'c> {
    pub site: &'c Site,
    pub store: &'c Store,
    pub head: &'c Parts,
    body: &'c [u8],
    parameters: Vec<(Cow<'c, str>, Cow<'c, str>)>,
}

impl<'c> Call<'c> {
    pub fn new(site: &'c Site, head: &'c Parts, body: &'c [u8]) -> Result<Self> {
        let query = head.uri.query().unwrap_or_default();
        // The parser below would replace such bytes, and so search for something else.
        decode(query)?;
        let parameters = form_urlencoded::parse(query.as_bytes()).collect();
        Ok(Self { site, store: &site.store, head, body, parameters })
    }

    pub fn segments(&self) -> Result<Vec<Cow<'c, str>>> {
        self.head.uri.path().trim_matches('/').split('/').map(decode).collect()
    }

    /// Refuses any other parameter, since a misspelled filter would silently select everything.
    pub fn takes(&self, known: &[&str]) -> Result<&Self> {
        let Some((name, _)) = self.parameters.iter().find(|(name, _)| !known.contains(&&**name))
        else {
            return Ok(self);
        };
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        Err(Error::invalid(format_args!("there is no parameter {name:?}; this takes {known}")))
    }

    /// The values of a parameter that can be repeated. An empty one, as from a form, is not given.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let given = self.parameters.iter().filter(move |it| it.0 == name && !it.1.is_empty());
        given.map(|(_, value)| &**value)
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        let mut values = self.all(name);
        match (values.next(), values.next()) {
            (value, None) => Ok(value),
            _ => Err(Error::invalid(format_args!("{name} is given more than once"))),
        }
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        self.parsed_by(name, |text| text.trim().parse())
    }

    pub fn parsed_by<T, E: Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let parsed = self.text(name)?.map(parse).transpose();
        parsed.map_err(|cause| Error::invalid(cause).during(name))
    }

    /// No body at all stands for `{}`.
    pub fn body<T: Deserialize<'c>>(&self) -> Result<T> {
        let body = self.body.strip_prefix(crate::cli::input::UTF8_BOM).unwrap_or(self.body);
        let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
        serde_json::from_slice(body).map_err(|cause| Error::invalid(cause).during("the request"))
    }

    pub fn limit(&self) -> Result<usize> {
        match self.parsed("limit")?.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=MAX_LIMIT => Ok(limit),
            _ => Err(Error::invalid(format_args!("limit must be from 1 to {MAX_LIMIT}"))),
        }
    }

    /// `items` as an array. If there is a page after it, a `Link` header has that one's address.
    pub fn page(
        &self,
        items: &[impl Serialize],
        next_after: Option<impl Display>,
    ) -> Result<Reply> {
        let reply = reply::json(&items)?;
        let Some(after) = next_after else { return Ok(reply) };
        let kept = self.parameters.iter().filter(|(name, _)| name != "after");
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query = query.extend_pairs(kept).append_pair("after", &after.to_string()).finish();
        Ok(reply.with(LINK, &format!("<{}?{query}>; rel=\"next\"", self.head.uri.path())))
    }

    /// A page of a list that is read whole, by the `key` that it is in the order of.
    pub fn page_of_all<T, S: Serialize>(
        &self,
        mut all: Vec<T>,
        key: impl Fn(&T) -> String,
        show: impl FnMut(T) -> Result<S>,
    ) -> Result<Reply> {
        let (after, limit) = (self.text("after")?, self.limit()?);
        all.retain(|item| Some(key(item).as_str()) > after);
        let next = cut(&mut all, limit).map(key);
        self.page(&all.into_iter().map(show).collect::<Result<Vec<_>>>()?, next)
    }
}

/// Leaves at most `limit` items. If there were more, it gives the last that is left.
pub fn cut<T>(items: &mut Vec<T>, limit: usize) -> Option<&T> {
    let has_more = items.len() > limit;
    items.truncate(limit);
    items.last().filter(|_| has_more)
}

fn decode(text: &str) -> Result<Cow<'_, str>> {
    percent_decode_str(text).decode_utf8().map_err(|_| Error::invalid("the address is not UTF-8"))
}
