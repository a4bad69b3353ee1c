//! Keyword arguments as the core's options.

use pyo3::prelude::*;
use pyo3::types::{PyDelta, PyDict, PyList, PyTuple};
use queue::{DequeueOptions, EnqueueOptions, Filter, ReleaseOptions};

use crate::convert::{Data, Id, Instant, Pairs, Span};
use crate::message::Message;

fn each(pairs: Option<Pairs>) -> impl Iterator<Item = (String, String)> {
    pairs.unwrap_or_default().0.into_iter()
}

pub struct Enqueue<'m> {
    pub tags: Option<Pairs>,
    pub inherit_tags: Option<&'m Message>,
    pub priority: i32,
    pub delay: Option<Span>,
    pub at: Option<Instant>,
    pub ttl: Option<Span>,
    pub group: Option<String>,
    pub key: Option<Data>,
    pub replace: bool,
    pub wait: Option<Span>,
}

impl From<Enqueue<'_>> for EnqueueOptions {
    fn from(given: Enqueue) -> Self {
        let mut options = Self::new();
        options.priority(given.priority).replace(given.replace);
        given.inherit_tags.map(|message| options.inherit_tags(&message.inner.tags));
        each(given.tags).for_each(|(key, value)| _ = options.tag(key, value));
        given.delay.map(|delay| options.delay(delay.0));
        given.at.map(|time| options.at(time.0));
        given.ttl.map(|ttl| options.ttl(ttl.0));
        given.group.map(|group| options.group(group));
        given.key.map(|key| options.key(key.as_ref()));
        given.wait.map(|wait| options.wait(wait.0));
        options
    }
}

pub fn dequeue(lease: Option<Span>, exact: Option<Pairs>, prefix: Option<Pairs>) -> DequeueOptions {
    let mut options = DequeueOptions::new();
    lease.map(|lease| options.lease(lease.0));
    each(exact).for_each(|(key, value)| _ = options.matching(key, value));
    each(prefix).for_each(|(key, value)| _ = options.prefix(key, value));
    options
}

pub fn release(delay: Option<Span>, count_attempt: bool) -> ReleaseOptions {
    let mut options = ReleaseOptions::new();
    options.count_attempt(count_attempt);
    delay.map(|delay| options.delay(delay.0));
    options
}

pub fn filter(exact: Option<Pairs>, prefix: Option<Pairs>, id: Option<Id>) -> Filter {
    let mut filter = Filter::new();
    id.map(|id| filter.id(id.0));
    each(exact).for_each(|(key, value)| _ = filter.matching(key, value));
    each(prefix).for_each(|(key, value)| _ = filter.prefix(key, value));
    filter
}

/// Settings in the core's text form. Only the core knows the names and their kinds.
pub fn setting_texts(settings: Option<&Bound<PyDict>>) -> PyResult<Vec<(String, String)>> {
    settings
        .into_iter()
        .flatten()
        .map(|(name, value)| Ok((name.to_string(), setting_text(value)?)))
        .collect()
}

fn setting_text(value: Bound<PyAny>) -> PyResult<String> {
    Ok(if value.is_none() {
        "default".into()
    } else if value.is_instance_of::<PyDelta>() {
        value.call_method0("total_seconds")?.to_string()
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        value.extract::<Vec<String>>()?.into_iter().map(|name| name + "\n").collect()
    } else {
        value.to_string()
    })
}
