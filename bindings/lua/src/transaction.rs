//! The functions of a transaction and of its tables.

use std::collections::HashMap;

use mlua::{Lua, LuaString, Table, Value};
use queue::{Committed, Message};

use crate::convert::{
    Ends, Functions, Handle, Open, Outcome, Span, Whole, invalid, message_table, record,
};
use crate::json::encode;
use crate::options::Options;

pub struct Transaction {
    pub inner: queue::Transaction,
    /// Lua's messages are plain tables, so their claims are found again by id.
    given_out: HashMap<String, Message>,
}

impl Ends for Transaction {
    const ENDED: &str = "this transaction has ended; begin another";
}

impl Ends for Committed {
    const ENDED: &str = "this report has ended";
}

impl Transaction {
    pub fn handle(inner: queue::Transaction) -> Handle<Self> {
        Handle(Some(Self { inner, given_out: HashMap::new() }))
    }

    fn give_out(&mut self, lua: &Lua, messages: Vec<Message>) -> Outcome<Vec<Table>> {
        let convert = |mut message: Message| {
            let table = message_table(lua, &mut message)?;
            self.given_out.insert(message.id.to_string(), message);
            Ok(table)
        };
        messages.into_iter().map(convert).collect()
    }

    fn settle(
        &mut self,
        message: &Table,
        call: impl FnOnce(&mut queue::Transaction, &Message) -> queue::Result<()>,
    ) -> Outcome<()> {
        let id: String = message.get("id")?;
        let missing = || invalid(format!("this transaction did not give out message {id}"));
        Ok(call(&mut self.inner, self.given_out.get(&id).ok_or_else(missing)?)?)
    }
}

type This = Open<Transaction>;

pub fn functions(lua: &Lua) -> mlua::Result<Table> {
    let all = Functions::new(lua)?;
    all.add(
        "enqueue",
        |_, (mut txn, queue, body, options): (This, String, LuaString, Options)| {
            Ok(txn.get()?.inner.enqueue(&queue, body.as_bytes(), &options.enqueue()?)?.to_string())
        },
    )?;
    all.add("dequeue", |lua, (mut txn, queue, options): (This, String, Options)| {
        let message = txn.get()?.inner.dequeue(&queue, &options.dequeue()?)?;
        Ok(txn.get()?.give_out(lua, Vec::from_iter(message))?.pop())
    })?;
    all.add("dequeue_any", |lua, (mut txn, queues, options): (This, Vec<String>, Options)| {
        let queues: Vec<&str> = queues.iter().map(String::as_str).collect();
        let message = txn.get()?.inner.dequeue_any(&queues, &options.dequeue()?)?;
        Ok(txn.get()?.give_out(lua, Vec::from_iter(message))?.pop())
    })?;
    all.add("dequeue_many", dequeue_many)?;
    all.add("join", join)?;
    all.add("messages", |lua, mut txn: This| {
        let messages = txn.get()?.inner.messages()?;
        txn.get()?.give_out(lua, messages)
    })?;
    all.add("release", |_, (mut txn, message, options): (This, Table, Options)| {
        let options = options.release()?;
        txn.get()?.settle(&message, |txn, message| txn.release(message, &options))
    })?;
    all.add("fail", |_, (mut txn, message, cause): (This, Table, LuaString)| {
        txn.get()?.settle(&message, |txn, message| txn.fail(message, &cause.to_string_lossy()))
    })?;
    all.add("reject", |_, (mut txn, message, reason): (This, Table, LuaString)| {
        txn.get()?.settle(&message, |txn, message| txn.reject(message, &reason.to_string_lossy()))
    })?;
    all.add("extend", |_, (mut txn, lease): (This, Option<Span>)| {
        Ok(txn.get()?.inner.extend(lease.map(|lease| lease.0))?)
    })?;
    all.add(
        "start",
        |lua, (mut txn, workflow, input, options): (This, String, Value, Options)| {
            Ok(txn.get()?.inner.start_with(&workflow, &encode(lua, &input)?, &options.start()?)?)
        },
    )?;
    all.add(
        "signal",
        |lua, (mut txn, id, name, value, options): (This, String, String, Value, Options)| {
            let key = options.last::<LuaString>("key")?.map(|key| key.as_bytes());
            Ok(txn.get()?.inner.signal(&id, &name, &encode(lua, &value)?, key.as_deref())?)
        },
    )?;
    all.add("commit", |_, mut txn: This| Ok(Handle(Some(txn.take()?.inner.commit_and_report()?))))?;
    all.add("duplicates", |_, mut committed: Open<Committed>| {
        Ok(committed.get()?.duplicates()?.iter().map(ToString::to_string).collect::<Vec<_>>())
    })?;
    all.add("rollback", |_, (mut txn, options): (This, Options)| {
        let options = options.release()?;
        Ok(txn.take()?.inner.rollback_with(&options)?)
    })?;
    all.add("detach", |_, mut txn: This| Ok(txn.take()?.inner.detach()?.to_string()))?;
    all.add("is_open", |_, mut txn: This| Ok(txn.get().is_ok()))?;
    all.add("close", |_, mut txn: This| txn.close())?;
    add_table_functions(&all)?;
    Ok(all.1)
}

fn dequeue_many(
    lua: &Lua,
    (mut txn, queue, mut options): (This, String, Options),
) -> Outcome<Vec<Table>> {
    let Whole(limit) =
        options.get("limit")?.ok_or_else(|| invalid("dequeue_many needs a limit"))?;
    let at_least = options.get("at_least")?.map_or(1, |Whole(count)| count);
    let messages = txn.get()?.inner.dequeue_many(&queue, at_least, limit, &options.dequeue()?)?;
    txn.get()?.give_out(lua, messages)
}

fn join(
    lua: &Lua,
    (mut txn, queues, on, options): (This, Vec<String>, String, Options),
) -> Outcome<Option<Vec<Table>>> {
    let queues: Vec<&str> = queues.iter().map(String::as_str).collect();
    let messages = txn.get()?.inner.join(&queues, &on, &options.dequeue()?)?;
    messages.map(|messages| txn.get()?.give_out(lua, messages)).transpose()
}

fn add_table_functions(all: &Functions) -> mlua::Result<()> {
    all.add("table", |_, (mut txn, name): (This, String)| {
        Ok(txn.get()?.inner.table(&name).map(drop)?)
    })?;
    all.add("get", |lua, (mut txn, name, key): (This, String, LuaString)| {
        let value = txn.get()?.inner.table(&name)?.get(key.as_bytes())?;
        Ok(value.map(|value| lua.create_string(value)).transpose()?)
    })?;
    all.add("put", |_, (mut txn, name, key, value): (This, String, LuaString, LuaString)| {
        Ok(txn.get()?.inner.table(&name)?.put(key.as_bytes(), value.as_bytes())?)
    })?;
    all.add("delete", |_, (mut txn, name, key): (This, String, LuaString)| {
        Ok(txn.get()?.inner.table(&name)?.delete(key.as_bytes())?)
    })?;
    all.add("scan", scan)
}

fn scan(
    lua: &Lua,
    (mut txn, name, prefix, mut options): (This, String, Option<LuaString>, Options),
) -> Outcome<Vec<Table>> {
    let bytes = |text: LuaString| text.as_bytes().to_vec();
    let after = options.get("after")?.map(bytes);
    let limit = options.get("limit")?.map_or(usize::MAX, |Whole(limit)| limit);
    options.finish()?;
    let prefix = prefix.map(bytes).unwrap_or_default();
    let rows = txn.get()?.inner.table(&name)?.scan(prefix, after.as_deref(), limit)?;
    let convert = |(key, value)| {
        Ok(record!(lua, { key: lua.create_string(key)?, value: lua.create_string(value)? }))
    };
    rows.into_iter().map(convert).collect()
}
