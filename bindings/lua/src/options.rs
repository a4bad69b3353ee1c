//! Option tables as the core's options. A key that the call does not know is an error.

use mlua::{FromLua, Lua, LuaString, Table, Value};
use queue::{DequeueOptions, EnqueueOptions, Filter, MessageId, ReleaseOptions, RunOptions, Tags};

use crate::convert::{Failure, Instant, Outcome, Span, Switch, Whole, invalid};

/// An optional table of options, and the names that have been looked for in it.
pub struct Options {
    table: Option<Table>,
    known: Vec<&'static str>,
}

impl FromLua for Options {
    fn from_lua(value: Value, lua: &Lua) -> mlua::Result<Self> {
        Ok(Self { table: FromLua::from_lua(value, lua)?, known: Vec::new() })
    }
}

impl Options {
    pub fn get<T: FromLua>(&mut self, name: &'static str) -> Outcome<Option<T>> {
        let Some(table) = &self.table else { return Ok(None) };
        self.known.push(name);
        table.get(name).map_err(|error| Failure::from(error).about(name))
    }

    /// Gets the last option that the call knows, and finishes.
    pub fn last<T: FromLua>(mut self, name: &'static str) -> Outcome<Option<T>> {
        let value = self.get(name)?;
        self.finish().map(|()| value)
    }

    pub fn finish(self) -> Outcome<()> {
        for pair in self.table.iter().flat_map(Table::pairs::<Value, Value>) {
            let name = pair?.0.to_string()?;
            if !self.known.contains(&&*name) {
                let known = self.known.join(", ");
                return Err(invalid(format!("there is no option {name:?} here, only {known}")));
            }
        }
        Ok(())
    }

    pub fn tags(&mut self, name: &'static str) -> Outcome<Tags> {
        Ok(self.get(name)?.unwrap_or_default())
    }

    fn id(&mut self) -> Outcome<Option<MessageId>> {
        Ok(self.get::<String>("id")?.map(|id| id.parse()).transpose()?)
    }

    pub fn enqueue(mut self) -> Outcome<EnqueueOptions> {
        let mut options = EnqueueOptions::new();
        if let Some(message) = self.get::<Table>("inherit_tags")? {
            options.inherit_tags(&message.get("tags")?);
        }
        self.tags("tags")?.into_iter().for_each(|(key, value)| _ = options.tag(key, value));
        self.get("priority")?.map(|Whole(priority)| options.priority(priority));
        self.get("delay")?.map(|Span(delay)| options.delay(delay));
        self.get("at")?.map(|Instant(time)| options.at(time));
        self.get("group")?.map(|group: String| options.group(group));
        self.get("replace")?.map(|Switch(replace)| options.replace(replace));
        self.get("ttl")?.map(|Span(ttl)| options.ttl(ttl));
        self.get("key")?.map(|key: LuaString| options.key(&*key.as_bytes()));
        self.get("wait")?.map(|Span(wait)| options.wait(wait));
        self.finish().map(|()| options)
    }

    pub fn dequeue(mut self) -> Outcome<DequeueOptions> {
        let mut options = DequeueOptions::new();
        self.get("wait")?.map(|Span(wait)| options.wait(wait));
        self.get("lease")?.map(|Span(lease)| options.lease(lease));
        self.tags("match")?.into_iter().for_each(|(key, value)| _ = options.matching(key, value));
        self.tags("prefix")?.into_iter().for_each(|(key, value)| _ = options.prefix(key, value));
        self.id()?.map(|id| options.id(id));
        self.finish().map(|()| options)
    }

    /// The options of a run, but for its id.
    pub fn placement(&mut self) -> Outcome<RunOptions> {
        let mut options = RunOptions::new();
        self.get("queue")?.map(|queue: String| options.queue(queue));
        self.get("priority")?.map(|Whole(priority)| options.priority(priority));
        self.get("delay")?.map(|Span(delay)| options.delay(delay));
        self.get("at")?.map(|Instant(time)| options.at(time));
        self.get("group")?.map(|group: String| options.group(group));
        self.tags("tags")?.into_iter().for_each(|(key, value)| _ = options.tag(key, value));
        self.get("deadline")?.map(|Span(deadline)| options.deadline(deadline));
        Ok(options)
    }

    pub fn start(mut self) -> Outcome<RunOptions> {
        let mut options = self.placement()?;
        self.last("id")?.map(|id: String| options.id(id));
        Ok(options)
    }

    pub fn release(mut self) -> Outcome<ReleaseOptions> {
        let mut options = ReleaseOptions::new();
        self.get("delay")?.map(|Span(delay)| options.delay(delay));
        self.get("count_attempt")?.map(|Switch(counts)| options.count_attempt(counts));
        self.finish().map(|()| options)
    }

    pub fn filter(mut self) -> Outcome<Filter> {
        let mut filter = Filter::new();
        self.tags("match")?.into_iter().for_each(|(key, value)| _ = filter.matching(key, value));
        self.tags("prefix")?.into_iter().for_each(|(key, value)| _ = filter.prefix(key, value));
        self.id()?.map(|id| filter.id(id));
        self.finish().map(|()| filter)
    }
}
