//! The functions of the core's worker of messages.

use mlua::{Lua, LuaString, Table};
use queue::internal::Consumer;
use queue::{Job, JobOutcome, Store, WorkOptions};

use crate::convert::{Ends, Functions, Handle, Open, Outcome, Span, Switch, heed, message_table};
use crate::options::Options;

impl Ends for Consumer {
    const ENDED: &str = "this worker has stopped";
}

impl Ends for Job {
    const ENDED: &str = "this job has ended";
}

pub fn functions(lua: &Lua) -> mlua::Result<Table> {
    let all = Functions::new(lua)?;
    all.add("open", open)?;
    all.add("close", |_, mut consumer: Open<Consumer>| consumer.close())?;
    all.add("next", |lua, mut consumer: Open<Consumer>| {
        let Some(mut job) = consumer.get()?.next()? else { return Ok((None, None)) };
        let message = message_table(lua, &mut job.take_message())?;
        Ok((Some(Handle(Some(job))), Some(message)))
    })?;
    all.add("heed", |_, mut job: Open<Job>| heed(Some(job.get()?.alarm())))?;
    all.add("give_back", |_, mut job: Open<Job>| job.close())?;
    all.add("succeed", |_, (job, result): (Open<Job>, Option<LuaString>)| {
        finish(job, JobOutcome::Done(result.map(|result| result.as_bytes().to_vec())))
    })?;
    all.add("fail", |_, (job, cause): (Open<Job>, LuaString)| {
        finish(job, JobOutcome::Failed(cause.to_string_lossy()))
    })?;
    all.add("reject", |_, (job, reason): (Open<Job>, LuaString)| {
        finish(job, JobOutcome::Rejected(reason.to_string_lossy()))
    })?;
    Ok(all.1)
}

fn open(
    _: &Lua,
    (mut store, queues, mut given): (Open<Store>, Vec<String>, Options),
) -> Outcome<Handle<Consumer>> {
    let mut options = WorkOptions::new();
    given.get("to")?.map(|queue: String| options.to(queue));
    given.get("lease")?.map(|Span(lease)| options.lease(lease));
    given.get("timeout")?.map(|Span(timeout)| options.timeout(timeout));
    given.last("until_empty")?.map(|Switch(is_on)| options.until_empty(is_on));
    let queues: Vec<&str> = queues.iter().map(String::as_str).collect();
    Ok(Handle(Some(store.get()?.consumer(&queues, &options)?)))
}

fn finish(mut job: Open<Job>, outcome: JobOutcome) -> Outcome<()> {
    Ok(job.take()?.finish(outcome).map(drop)?)
}
