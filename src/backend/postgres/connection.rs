//! One connection to the primary: finding that, and running statements there.

use std::collections::HashMap;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Config, Row, Statement};

use super::address::{Address, Server};
use super::fault::{Fault, describe, kind_of};
use super::schema;
use super::socket::Socket;
use super::tls::{self, Tls};
use crate::error::{Error, ErrorKind, Result};

const OLDEST_SERVER: i32 = 140_000;

/// A value for a statement. Its type is stated, so that the statement needs no round trip to prepare.
pub trait Parameter: ToSql + Sync {
    fn sql_type(&self) -> Type;
}

macro_rules! parameters {
    ($($rust:ty => $sql:ident),* $(,)?) => {$(
        impl Parameter for $rust {
            fn sql_type(&self) -> Type {
                Type::$sql
            }
        }
    )*};
}

parameters! {
    bool => BOOL,
    i64 => INT8,
    Option<i64> => INT8,
    &str => TEXT,
    Option<&str> => TEXT,
    &[u8] => BYTEA,
    uuid::Uuid => UUID,
    serde_json::Value => JSONB,
    Option<&[serde_json::Value]> => JSONB_ARRAY,
    &[i64] => INT8_ARRAY,
    &[&str] => TEXT_ARRAY,
    &[Vec<u8>] => BYTEA_ARRAY,
}

type Incoming = Poll<Option<Result<AsyncMessage, tokio_postgres::Error>>>;

pub struct Connection {
    /// Declared first, to be dropped first.
    client: Client,
    /// By the function that each calls.
    prepared: HashMap<&'static str, Statement>,
    traffic: Traffic,
    schema: String,
    /// Whether a statement would by default have another isolation than the functions are written for.
    needs_begin: bool,
    has_planner_settings: bool,
    /// Whether each transaction may be on another of the server's sessions.
    pub may_be_pooled: bool,
}

/// The half of the client that does the reading and writing.
struct Traffic {
    socket: Socket,
    poll: Box<dyn FnMut(&mut Context) -> Incoming + Send>,
    /// The payloads of those that have not been taken.
    notifications: Vec<String>,
}

impl Traffic {
    /// Fails once the connection has ended.
    fn exchange(&mut self, context: &mut Context) -> Result<(), Fault> {
        while let Poll::Ready(incoming) = (self.poll)(context) {
            match incoming {
                Some(Ok(AsyncMessage::Notification(it))) => {
                    self.notifications.push(it.payload().into())
                }
                Some(Ok(_)) => {}
                Some(Err(error)) => return Err(Fault::Broken(describe(&error))),
                None => return Err(Fault::Broken("the server hung up".into())),
            }
        }
        Ok(())
    }

    fn finish<T>(
        &mut self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Fault> {
        let mut request = pin!(request);
        self.socket.clone().drive(Duration::MAX, |context| {
            let exchanged = self.exchange(context);
            // The server's last words may have come just before the end.
            match (request.as_mut().poll(context), exchanged) {
                (Poll::Ready(Err(error)), Err(fault)) if error.is_closed() => {
                    Poll::Ready(Err(fault))
                }
                (Poll::Ready(answer), _) => Poll::Ready(answer.map_err(Fault::from)),
                (Poll::Pending, Err(fault)) => Poll::Ready(Err(fault)),
                (Poll::Pending, Ok(())) => Poll::Pending,
            }
        })?
    }
}

impl Connection {
    /// Connects to the first of the servers that is the primary.
    pub fn open(address: &Address, tls: &Tls) -> Result<Self> {
        let mut causes = Vec::new();
        for server in &address.servers {
            match Self::open_at(server, address, tls) {
                Ok(connection) => return Ok(connection),
                Err(Fault::Broken(cause)) => causes.push(format!("{server}: {cause}")),
                Err(fault) => return Err(fault.into()),
            }
        }
        let message =
            format_args!("cannot reach PostgreSQL's primary at {}", causes.join("; or at "));
        Err(Error::new(ErrorKind::Disconnected, message))
    }

    /// `Broken` means that another server, or a later attempt, could do better.
    fn open_at(server: &Server, address: &Address, tls: &Tls) -> Result<Self, Fault> {
        let mode = if server.socket_path().is_some() { SslMode::Disable } else { tls.mode };
        let mut connection = match Self::log_in(server, address, tls, mode) {
            Err(LoginFailure::Tls(cause)) if mode == SslMode::Prefer => {
                let plain = Self::log_in(server, address, tls, SslMode::Disable);
                plain.map_err(|failure| failure.after_tls_failed(&cause))?
            }
            connection => connection?,
        };
        let facts = connection.query_one(
            "select current_setting('transaction_read_only')::bool, pg_is_in_recovery(),
                current_setting('server_version_num')::int, current_setting('server_encoding'),
                current_setting('transaction_isolation') <> 'read committed'",
            &[],
        )?;
        if facts.get(0) {
            let cause = if facts.get(1) { "it is a standby" } else { "it is read-only" };
            return Err(Fault::Broken(cause.into()));
        } else if facts.get::<_, i32>(2) < OLDEST_SERVER {
            return Err(
                Error::new(ErrorKind::Version, "a store needs PostgreSQL 14 or later").into()
            );
        } else if let encoding = facts.get::<_, &str>(3)
            && encoding != "UTF8"
        {
            return Err(Error::invalid(format_args!(
                "the database's encoding is {encoding}, and a store needs UTF8"
            ))
            .into());
        }
        connection.needs_begin = facts.get(4);
        Ok(connection)
    }

    fn log_in(
        server: &Server,
        address: &Address,
        tls: &Tls,
        mode: SslMode,
    ) -> Result<Self, LoginFailure> {
        let mut config = Config::new();
        config.user(&address.user).dbname(&address.database).ssl_mode(mode);
        config.application_name(address.get("application_name").unwrap_or("libqueue"));
        address.get("options").map(|options| config.options(options));
        address.password_for(server).map(|password| config.password(password));
        config.channel_binding(match address.get("channel_binding") {
            Some("require") => ChannelBinding::Require,
            Some("disable") => ChannelBinding::Disable,
            _ => ChannelBinding::Prefer,
        });
        let broken = |cause: std::io::Error| LoginFailure::Other(cause.into());
        let socket = Socket::dial(server, address.connect_timeout).map_err(broken)?;
        let Ok(connector) =
            MakeTlsConnect::<Socket>::make_tls_connect(&mut tls.connector.clone(), &server.host);
        let mut login = pin!(config.connect_raw(socket.clone(), connector));
        let outcome = socket.drive(address.connect_timeout, |context| login.as_mut().poll(context));
        let (client, mut half) = outcome.map_err(broken)?.map_err(|it| LoginFailure::of(&it))?;
        let poll = Box::new(move |context: &mut Context| half.poll_message(context));
        Ok(Self {
            client,
            traffic: Traffic { socket, poll, notifications: Vec::new() },
            prepared: HashMap::new(),
            schema: address.schema.clone(),
            needs_begin: false,
            has_planner_settings: false,
            may_be_pooled: true,
        })
    }

    pub fn socket(&self) -> &Socket {
        &self.traffic.socket
    }

    /// Calls one of the store's functions, as a transaction of its own.
    pub fn call(
        &mut self,
        function: &'static str,
        parameters: &[&dyn Parameter],
    ) -> Result<Vec<Row>, Fault> {
        if !self.may_be_pooled && !self.has_planner_settings {
            self.run_script(&schema::planner_settings(&self.schema))?;
            self.has_planner_settings = true;
        }
        if !self.needs_begin {
            return self.call_within(function, parameters);
        }
        self.transaction("isolation level read committed", |it| {
            it.call_within(function, parameters)
        })
    }

    /// Calls one within a `transaction`.
    pub fn call_within(
        &mut self,
        function: &'static str,
        parameters: &[&dyn Parameter],
    ) -> Result<Vec<Row>, Fault> {
        if !self.prepared.contains_key(function) {
            let text = schema::statement(function, parameters.len(), &self.schema);
            if self.may_be_pooled {
                return self.query(&text, parameters);
            }
            let types = Vec::from_iter(parameters.iter().map(|it| it.sql_type()));
            let statement = self.traffic.finish(self.client.prepare_typed(&text, &types))?;
            self.prepared.insert(function, statement);
        }
        let values = Vec::from_iter(parameters.iter().map(|&it| it as &(dyn ToSql + Sync)));
        self.traffic.finish(self.client.query(&self.prepared[function], &values))
    }

    pub fn query(&mut self, text: &str, parameters: &[&dyn Parameter]) -> Result<Vec<Row>, Fault> {
        let typed =
            Vec::from_iter(parameters.iter().map(|&it| (it as &(dyn ToSql + Sync), it.sql_type())));
        self.traffic.finish(self.client.query_typed(text, &typed))
    }

    pub fn query_one(&mut self, text: &str, parameters: &[&dyn Parameter]) -> Result<Row, Fault> {
        self.query(text, parameters)?
            .pop()
            .ok_or_else(|| Error::corrupt("a row of its schema is missing").into())
    }

    pub fn run_script(&mut self, statements: &str) -> Result<(), Fault> {
        self.traffic.finish(self.client.batch_execute(statements))
    }

    pub fn transaction<T>(
        &mut self,
        mode: &str,
        work: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.run_script(&format!("begin {mode}"))?;
        match work(self) {
            Ok(answer) => self.run_script("commit").map(|()| answer),
            Err(broken @ Fault::Broken(_)) => Err(broken),
            Err(fault) => self.run_script("rollback").and(Err(fault)),
        }
    }

    /// The payloads of some notifications. It fails if none comes within `timeout`.
    pub fn await_notifications(&mut self, timeout: Duration) -> Result<Vec<String>, Fault> {
        let traffic = &mut self.traffic;
        traffic.socket.clone().drive(timeout, |context| match traffic.exchange(context) {
            Ok(()) if traffic.notifications.is_empty() => Poll::Pending,
            exchanged => {
                Poll::Ready(exchanged.map(|()| std::mem::take(&mut traffic.notifications)))
            }
        })?
    }
}

impl Drop for Traffic {
    /// The client has been dropped by now, so this says goodbye, and the server logs no complaint.
    fn drop(&mut self) {
        if !self.socket.is_readable() {
            let _ = self.exchange(&mut Context::from_waker(Waker::noop()));
        }
    }
}

enum LoginFailure {
    Tls(String),
    Other(Fault),
}

impl LoginFailure {
    fn of(error: &tokio_postgres::Error) -> Self {
        let cause = describe(error);
        match error.as_db_error().map(kind_of) {
            Some(kind @ (ErrorKind::Denied | ErrorKind::NotFound | ErrorKind::Invalid)) => {
                Self::Other(Error::new(kind, format_args!("PostgreSQL says: {cause}")).into())
            }
            // The client's own errors can be told apart only by their words.
            None if cause.contains("TLS handshake") => Self::Tls(tls::explain(cause)),
            None if cause.contains("password missing") => Self::Other(Fault::Failed(Error::new(
                ErrorKind::Denied,
                "the server wants a password; put it in the address, in $PGPASSWORD, or in a \
                 ~/.pgpass that only you can read",
            ))),
            // In TLS 1.3 a client's certificate is refused after the handshake.
            _ => Self::Other(Fault::Broken(tls::explain(cause))),
        }
    }

    fn after_tls_failed(self, cause: &str) -> Fault {
        let first = format!("with TLS, {cause}; and without");
        match Fault::from(self) {
            Fault::Broken(second) => Fault::Broken(format!("{first}: {second}")),
            fault => Error::from(fault).during(first).into(),
        }
    }
}

impl From<LoginFailure> for Fault {
    fn from(failure: LoginFailure) -> Self {
        match failure {
            LoginFailure::Tls(cause) => Self::Broken(cause),
            LoginFailure::Other(fault) => fault,
        }
    }
}
