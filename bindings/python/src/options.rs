//! Keyword arguments as the core's options.

use pyo3::prelude::*;
use pyo3::types::PyDelta;
use queue::{DequeueOptions, EnqueueOptions, Filter, ReleaseOptions};

use crate::convert::{Data, Pairs, Span};
use crate::message::Message;

fn each(pairs: Option<Pairs>) -> impl Iterator<Item = (String, String)> {
    pairs.unwrap_or_default().0.into_iter()
}

pub fn enqueue(
    tags: Option<Pairs>,
    inherit_tags: Option<&Message>,
    priority: i32,
    delay: Option<Span>,
    ttl: Option<Span>,
    key: Option<Data>,
    wait: Option<Span>,
) -> EnqueueOptions {
    let mut options = EnqueueOptions::new();
    options.priority(priority);
    inherit_tags.map(|message| options.inherit_tags(&message.inner.tags));
    each(tags).for_each(|(key, value)| _ = options.tag(key, value));
    delay.map(|delay| options.delay(delay.0));
    ttl.map(|ttl| options.ttl(ttl.0));
    key.map(|key| options.key(key.as_ref()));
    wait.map(|wait| options.wait(wait.0));
    options
}

pub fn dequeue(
    wait: Option<Span>,
    lease: Option<Span>,
    exact: Option<Pairs>,
    prefix: Option<Pairs>,
) -> DequeueOptions {
    let mut options = DequeueOptions::new();
    wait.map(|wait| options.wait(wait.0));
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

pub fn filter(exact: Option<Pairs>, prefix: Option<Pairs>) -> Filter {
    let mut filter = Filter::new();
    each(exact).for_each(|(key, value)| _ = filter.matching(key, value));
    each(prefix).for_each(|(key, value)| _ = filter.prefix(key, value));
    filter
}

/// A setting's value in the core's text form. Only the core knows the names and their kinds.
pub fn setting_text(value: Bound<PyAny>) -> PyResult<String> {
    Ok(if value.is_none() {
        "default".into()
    } else if value.is_instance_of::<PyDelta>() {
        value.call_method0("total_seconds")?.to_string()
    } else {
        value.to_string()
    })
}
