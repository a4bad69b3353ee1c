//! Lua's values as the core's, and failures as return values.

use std::fmt;
use std::time::{Duration, SystemTime};

use mlua::{
    AnyUserData, FromLua, FromLuaMulti, IntoLuaMulti, Lua, MultiValue, Table, UserData,
    UserDataRefMut, Value,
};
use queue::internal::{Alarm, Field, Record};
use queue::{ErrorKind, Message};

use crate::json::decode;

pub struct Failure(ErrorKind, String);

pub type Outcome<T> = Result<T, Failure>;

pub fn invalid(message: impl ToString) -> Failure {
    Failure(ErrorKind::Invalid, message.to_string())
}

impl Failure {
    pub fn about(self, subject: &str) -> Self {
        Self(self.0, format!("{subject}: {}", self.1))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.1)
    }
}

impl From<queue::Error> for Failure {
    fn from(error: queue::Error) -> Self {
        Self(error.kind(), error.to_string())
    }
}

impl From<mlua::Error> for Failure {
    fn from(error: mlua::Error) -> Self {
        invalid(error)
    }
}

/// A table of functions that return `true, results...` or `false, kind, message`.
pub struct Functions<'l>(&'l Lua, pub Table);

impl<'l> Functions<'l> {
    pub fn new(lua: &'l Lua) -> mlua::Result<Self> {
        Ok(Self(lua, lua.create_table()?))
    }

    pub fn add<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        name: &str,
        body: impl Fn(&Lua, A) -> Outcome<R> + 'static,
    ) -> mlua::Result<()> {
        let function = self.0.create_function(move |lua, arguments: MultiValue| {
            let arguments = A::from_lua_multi(arguments, lua).map_err(Failure::from);
            match arguments.and_then(|arguments| body(lua, arguments)) {
                Ok(results) => (true, results).into_lua_multi(lua),
                Err(Failure(kind, message)) => (false, kind.name(), message).into_lua_multi(lua),
            }
        })?;
        self.1.set(name, function)
    }
}

/// Userdata for something that can end before it is collected.
pub struct Handle<T>(pub Option<T>);

impl<T> UserData for Handle<T> {}

/// What a `Handle` can hold.
pub trait Ends: 'static {
    const ENDED: &str;
}

/// An argument that is a `Handle` still in use.
pub struct Open<T: Ends>(UserDataRefMut<Handle<T>>);

impl<T: Ends> Open<T> {
    pub fn get(&mut self) -> Outcome<&mut T> {
        self.0.0.as_mut().ok_or_else(|| invalid(T::ENDED))
    }

    /// Ends it, unless it has ended.
    pub fn close(&mut self) -> Outcome<()> {
        self.0.0 = None;
        Ok(())
    }

    pub fn take(&mut self) -> Outcome<T> {
        self.0.0.take().ok_or_else(|| invalid(T::ENDED))
    }
}

impl<T: Ends> FromLua for Open<T> {
    fn from_lua(value: Value, lua: &Lua) -> mlua::Result<Self> {
        AnyUserData::from_lua(value, lua)?.borrow_mut().map(Self)
    }
}

fn mismatch(value: &Value, expected: &str) -> mlua::Error {
    let found = number(value).map_or_else(|| value.type_name().into(), |found| found.to_string());
    mlua::Error::external(format!("expected {expected}, not {found}"))
}

fn number(value: &Value) -> Option<f64> {
    value.as_number().or(value.as_integer().map(|integer| integer as f64))
}

/// Seconds. `math.huge` is for ever.
pub struct Span(pub Duration);

impl FromLua for Span {
    fn from_lua(value: Value, _: &Lua) -> mlua::Result<Self> {
        let seconds = number(&value).filter(|&seconds| seconds >= 0.0);
        let seconds = seconds.ok_or_else(|| mismatch(&value, "a number of seconds"))?;
        Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(queue::FOREVER)))
    }
}

/// Seconds since 1970, as `os.time` gives them.
pub struct Instant(pub SystemTime);

impl FromLua for Instant {
    fn from_lua(value: Value, _: &Lua) -> mlua::Result<Self> {
        let since = number(&value).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let time = since.and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
        time.map(Self).ok_or_else(|| mismatch(&value, "seconds since 1970"))
    }
}

/// An integer, where mlua would round. `math.huge` is the largest count.
pub struct Whole<T>(pub T);

impl<T: TryFrom<i64>> FromLua for Whole<T> {
    fn from_lua(value: Value, _: &Lua) -> mlua::Result<Self> {
        let whole = number(&value).filter(|&number| number == number.trunc());
        let whole = whole.and_then(|number| T::try_from(number as i64).ok());
        whole.map(Self).ok_or_else(|| mismatch(&value, "a whole number in range"))
    }
}

/// A boolean, where Lua would take 0 or "no" for true.
pub struct Switch(pub bool);

impl FromLua for Switch {
    fn from_lua(value: Value, _: &Lua) -> mlua::Result<Self> {
        value.as_boolean().map(Self).ok_or_else(|| mismatch(&value, "true or false"))
    }
}

pub fn unix_seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// Makes a table of named fields.
macro_rules! record {
    ($lua:expr, { $($name:ident: $value:expr),* $(,)? }) => {{
        let table = $lua.create_table()?;
        $(table.raw_set(stringify!($name), $value)?;)*
        table
    }};
}
pub(crate) use record;

/// Makes the plain table for `message`, which is left without its body.
pub fn message_table(lua: &Lua, message: &mut Message) -> Outcome<Table> {
    let describe = |failure: &queue::Failure| {
        Ok(record!(lua, {
            at: unix_seconds(failure.at),
            host: failure.host.as_str(),
            pid: failure.pid,
            cause: failure.cause.as_str(),
        }))
    };
    let failures: Vec<Table> = message.failures.iter().map(describe).collect::<Outcome<_>>()?;
    Ok(record!(lua, {
        id: message.id.to_string(),
        queue: message.queue.as_str(),
        body: lua.create_string(std::mem::take(&mut message.body))?,
        tags: message.tags.clone(),
        priority: message.priority,
        attempt: message.attempt,
        enqueued_at: unix_seconds(message.enqueued_at),
        due_at: message.due_at.map(unix_seconds),
        group: message.group.as_deref(),
        failures: failures,
    }))
}

pub fn record_table(lua: &Lua, described: impl Into<Record>) -> Outcome<Table> {
    let table = lua.create_table()?;
    for (name, field) in described.into().0 {
        match field {
            Field::Null => Ok(()),
            Field::Text(text) => table.set(name, text),
            Field::Number(number) => table.set(name, number),
            Field::Switch(is_on) => table.set(name, is_on),
            Field::Time(time) => table.set(name, unix_seconds(time)),
            Field::Duration(time) => table.set(name, time.map(|time| time.as_secs_f64())),
            Field::List(texts) => table.set(name, texts),
            Field::Tags(tags) => table.set(name, tags),
            Field::Value(value) => table.set(name, decode(lua, &value)?),
        }?;
    }
    Ok(table)
}

pub fn record_tables(lua: &Lua, all: Vec<impl Into<Record>>) -> Outcome<Vec<Table>> {
    all.into_iter().map(|it| record_table(lua, it)).collect()
}

/// Fails with the reason once `alarm` has rung.
pub fn heed(alarm: Option<&Alarm>) -> Outcome<()> {
    alarm.and_then(Alarm::error).map_or(Ok(()), |reason| Err(reason.into()))
}
