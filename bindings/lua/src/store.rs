//! The functions of a store and of a watch.

use std::ffi::OsStr;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;

use mlua::{Lua, LuaString, Table, Value};
use queue::{OpenOptions, SettingValue, Store, Watch};

use crate::convert::{
    Ends, Functions, Handle, Open, Outcome, Switch, Whole, message_table, record, unix_seconds,
};
use crate::options::Options;
use crate::transaction::Transaction;
use crate::{runs, schedules};

impl Ends for Store {
    const ENDED: &str = "this store is closed";
}

impl Ends for Watch {
    const ENDED: &str = "this watch is closed";
}

type This = Open<Store>;

pub fn functions(lua: &Lua) -> mlua::Result<Table> {
    let all = Functions::new(lua)?;
    all.add("open", open)?;
    all.add("close", |_, mut store: This| store.close())?;
    all.add("begin", |_, mut store: This| Ok(Transaction::handle(store.get()?.begin())))?;
    all.add("resume", |_, (mut store, receipt): (This, String)| {
        Ok(Transaction::handle(store.get()?.resume(receipt.parse()?)?))
    })?;
    all.add(
        "enqueue",
        |_, (mut store, queue, body, options): (This, String, LuaString, Options)| {
            Ok(store.get()?.enqueue(&queue, body.as_bytes(), &options.enqueue()?)?.to_string())
        },
    )?;
    all.add("interrupt", |_, mut store: This| store.get().map(|store| store.interrupt()))?;
    all.add("watch", |_, (mut store, queues): (This, Vec<String>)| {
        let queues: Vec<&str> = queues.iter().map(String::as_str).collect();
        Ok(Handle(Some(store.get()?.watch(&queues)?)))
    })?;
    all.add("watch_fileno", |_, mut watch: Open<Watch>| Ok(watch.get()?.as_raw_fd()))?;
    all.add("watch_close", |_, mut watch: Open<Watch>| watch.close())?;
    all.add("stats", stats)?;
    all.add("oldest_age", |_, (mut store, queue): (This, String)| {
        Ok(store.get()?.oldest_age(&queue)?.map(|age| age.as_secs_f64()))
    })?;
    all.add("settings", settings)?;
    all.add("configure", configure)?;
    all.add("queues", |_, mut store: This| Ok(store.get()?.queues()?))?;
    all.add("tables", |_, mut store: This| Ok(store.get()?.tables()?))?;
    all.add("claims", claims)?;
    all.add("peek", peek)?;
    all.add("move", |_, (mut store, from, to, mut options): (This, String, String, Options)| {
        let limit = options.get("limit")?.map(|Whole(limit)| limit);
        Ok(store.get()?.move_messages(&from, &to, &options.filter()?, limit)?)
    })?;
    all.add("purge", |_, (mut store, queue, options): (This, String, Options)| {
        Ok(store.get()?.purge(&queue, &options.filter()?)?)
    })?;
    all.add("remove", |_, (mut store, queue): (This, String)| Ok(store.get()?.remove(&queue)?))?;
    all.add("upgrade", |_, mut store: This| Ok(store.get()?.upgrade()?))?;
    all.add("backup", |_, (mut store, destination): (This, LuaString)| {
        Ok(store.get()?.backup(OsStr::from_bytes(&destination.as_bytes()))?)
    })?;
    all.add("compact", |_, mut store: This| Ok(store.get()?.compact()?))?;
    runs::add_functions(&all)?;
    schedules::add_functions(&all)?;
    Ok(all.1)
}

fn open(
    lua: &Lua,
    (location, mut given): (Option<LuaString>, Options),
) -> Outcome<(Handle<Store>, LuaString)> {
    let mut options = OpenOptions::new();
    given.get("sync")?.map(|Switch(sync)| options.sync(sync));
    given.finish()?;
    let store = match location {
        Some(location) => options.open(OsStr::from_bytes(&location.as_bytes()))?,
        None => options.open_default()?,
    };
    let location = lua.create_string(store.location().as_os_str().as_bytes())?;
    Ok((Handle(Some(store)), location))
}

fn stats(lua: &Lua, (mut store, queue): (This, String)) -> Outcome<Table> {
    let stats = store.get()?.stats(&queue)?;
    let table = record!(lua, {
        ready: stats.ready,
        claimed: stats.claimed,
        delayed: stats.delayed,
        retrying: stats.retrying,
        behind: stats.behind,
    });
    for (name, count) in stats.totals.iter().flat_map(queue::Totals::iter) {
        table.set(name, count)?;
    }
    Ok(table)
}

fn settings(lua: &Lua, (mut store, queue): (This, String)) -> Outcome<Table> {
    let table = lua.create_table()?;
    for (name, value) in store.get()?.settings(&queue)?.iter() {
        match value {
            SettingValue::Count(count) => table.set(name, count),
            SettingValue::Duration(time) => table.set(name, time.as_secs_f64()),
            SettingValue::Switch(is_on) => table.set(name, is_on),
            SettingValue::Queues(names) => table.set(name, names),
            other => table.set(name, other.to_string()),
        }?;
    }
    Ok(table)
}

fn configure(_: &Lua, (mut store, queue, changes): (This, String, Table)) -> Outcome<()> {
    as_settings(&changes, |settings| Ok(store.get()?.configure_by_name(&queue, settings)?))
}

/// Gives `apply` the changes in the core's text form. Only the core knows their names and kinds.
pub fn as_settings(
    changes: &Table,
    apply: impl FnOnce(&[(&str, &str)]) -> Outcome<()>,
) -> Outcome<()> {
    let mut texts = Vec::new();
    for pair in changes.pairs::<String, Value>() {
        let (name, value) = pair?;
        let text = match value.as_table() {
            Some(list) => list.sequence_values::<String>().map(|name| Ok(name? + "\n")).collect(),
            None => value.to_string(),
        };
        texts.push((name, text?));
    }
    apply(&Vec::from_iter(texts.iter().map(|(name, text)| (&**name, &**text))))
}

fn claims(lua: &Lua, mut store: This) -> Outcome<Vec<Table>> {
    let describe = |claim: queue::Claim| {
        Ok(record!(lua, {
            queue: claim.queue,
            id: claim.id.to_string(),
            attempt: claim.attempt,
            pid: claim.pid,
            host: claim.host,
            receipt: claim.receipt.map(|receipt| receipt.to_string()),
            claimed_at: unix_seconds(claim.claimed_at),
            lease_left: claim.lease_left.map(|left| left.as_secs_f64()),
        }))
    };
    store.get()?.claims()?.into_iter().map(describe).collect()
}

fn peek(
    lua: &Lua,
    (mut store, queue, mut options): (This, String, Options),
) -> Outcome<(Vec<Table>, Option<String>)> {
    let limit = options.get("limit")?.map_or(100, |Whole(limit)| limit);
    let from = options.get::<String>("cursor")?.map(|cursor| cursor.parse()).transpose()?;
    let mut page = store.get()?.peek(&queue, &options.filter()?, from, limit)?;
    let messages = page.messages.iter_mut().map(|message| message_table(lua, message));
    Ok((messages.collect::<Outcome<_>>()?, page.next.map(|cursor| cursor.to_string())))
}
