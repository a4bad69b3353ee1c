//! Reading and committing on an application's own connection, within its transaction.

use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use super::entries::{MAX_BYTES, stop_of};
use super::fault::Refusal;
use super::request::Request;
use super::schema::{self, Greeting};
use crate::backend::Connection;
use crate::error::{Error, ErrorKind, Result};
use crate::types::{KeyRange, MessageId, Row};

pub struct Guest {
    connection: Box<dyn Connection>,
    schema: String,
    store_id: String,
}

impl Guest {
    pub fn new(connection: Box<dyn Connection>, schema: &str, greeting: &Greeting) -> Result<Self> {
        // Calling a function that is not there would spoil the application's transaction.
        let found = connection.query(&format!("select {}", schema::fingerprint(schema)), None);
        if found.ok_or_else(driver_failed)?.as_ref() != Some(&greeting.fingerprint) {
            return Err(Refusal::OtherStore {}.into());
        }
        Ok(Self { connection, schema: schema.into(), store_id: greeting.id.clone() })
    }

    /// Gives the ids of the duplicates.
    pub fn commit(&self, Request { mut fields, bytes, .. }: Request) -> Result<Vec<MessageId>> {
        fields.insert("store".into(), self.store_id.clone().into());
        self.call::<Vec<String>>("commit_within", &fields.into(), &bytes)?
            .iter()
            .map(|id| id.parse())
            .collect()
    }

    pub fn read(&self, table: &str, range: &KeyRange, limit: usize) -> Result<Vec<(Row, i64)>> {
        let request = json!({"table": table, "how_many": limit, "max_bytes": MAX_BYTES});
        let bounds = [range.start.clone(), stop_of(range).into()];
        let bytes = |text: String| hex::decode(text).map_err(Error::corrupt);
        let rows: Vec<(String, String, i64)> = self.call("read_within", &request, &bounds)?;
        rows.into_iter()
            .map(|(key, value, version)| Ok(((bytes(key)?, bytes(value)?), version)))
            .collect()
    }

    fn call<T: DeserializeOwned>(
        &self,
        function: &str,
        request: &Json,
        bytes: &[Vec<u8>],
    ) -> Result<T> {
        let statement = format!("select \"{}\".{function}(%s::jsonb, %s::bytea[])", self.schema);
        let answer = self.connection.query(&statement, Some((&request.to_string(), bytes)));
        let answer = answer.ok_or_else(driver_failed)?.unwrap_or_default();
        Ok(serde_json::from_str::<Result<T, Refusal>>(&answer).map_err(Error::corrupt)??)
    }
}

fn driver_failed() -> Error {
    Error::new(ErrorKind::Io, "the application's connection has failed")
}
