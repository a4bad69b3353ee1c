//! `postgres://` addresses, with the variables and the password file, as libpq reads them.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt, fs};

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_SCHEMA: &str = "lq";
const DEFAULT_POOL_SIZE: usize = 4;
const DEFAULT_CONNECT_TIMEOUT_SECONDS: u64 = 10;
/// Debian's and Red Hat's, and then PostgreSQL's own.
const SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// Each parameter, and the variable that stands in for it.
const PARAMETERS: [(&str, &str); 19] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("application_name", "PGAPPNAME"),
    ("options", "PGOPTIONS"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("service", "PGSERVICE"),
    ("schema", ""),
    ("pool_size", ""),
];

/// An address that an application shares with us may have these, which we set ourselves.
const IGNORED: [&str; 6] = [
    "client_encoding",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "tcp_user_timeout",
];

pub struct Address {
    /// As it was written, less its password.
    pub public: String,
    pub servers: Vec<Server>,
    pub user: String,
    pub database: String,
    pub schema: String,
    pub pool_size: usize,
    pub connect_timeout: Duration,
    parameters: BTreeMap<&'static str, String>,
}

pub struct Server {
    /// A name, an IP address, or the directory of a Unix socket.
    pub host: String,
    /// What to connect to in place of the name.
    pub host_address: Option<String>,
    pub port: u16,
}

impl Server {
    pub fn socket_path(&self) -> Option<PathBuf> {
        let is_a_directory = self.host.starts_with('/') && self.host_address.is_none();
        is_a_directory.then(|| Path::new(&self.host).join(format!(".s.PGSQL.{}", self.port)))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:?}, port {}", self.host, self.port)
    }
}

impl Address {
    /// No error repeats a part of `text`, since a password that is badly escaped can end up in any.
    pub fn parse(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let (public, mut parameters) = split(text.trim_start_matches('\u{feff}').trim())?;
        for (name, variable_name) in PARAMETERS.into_iter().filter(|it| !it.1.is_empty()) {
            if let Some(value) = variable(variable_name).filter(|value| !value.is_empty()) {
                parameters.entry(name).or_insert(value);
            }
        }
        let given = |name| parameters.get(name).map(String::as_str);
        if given("service").is_some() {
            return Err(Error::invalid(
                "a service file is not read; put its parameters in the address",
            ));
        } else if matches!(given("target_session_attrs"), Some("read-only" | "standby")) {
            return Err(Error::invalid(
                "target_session_attrs asks for a standby, and a store needs the primary",
            ));
        }
        let user = given("user").map(String::from).or_else(|| whoami::username().ok());
        let user = user.ok_or_else(|| Error::invalid("the address names no user"))?;
        let timeout = number(given("connect_timeout"), "connect_timeout")?;
        Ok(Self {
            public,
            servers: servers(given("host"), given("hostaddr"), given("port"))?,
            database: given("dbname").unwrap_or(&user).into(),
            user,
            schema: schema(given("schema").unwrap_or(DEFAULT_SCHEMA))?,
            pool_size: number(given("pool_size"), "pool_size")?.unwrap_or(DEFAULT_POOL_SIZE).max(1),
            connect_timeout: match timeout.unwrap_or(DEFAULT_CONNECT_TIMEOUT_SECONDS) {
                0 => Duration::MAX,
                seconds => Duration::from_secs(seconds),
            },
            parameters,
        })
    }

    pub fn get(&self, parameter: &str) -> Option<&str> {
        self.parameters.get(parameter).map(String::as_str)
    }

    /// The file that `parameter` names, or else the one `at_home` if that is there.
    pub fn file(&self, parameter: &str, at_home: &str) -> Option<PathBuf> {
        let default = || Some(env::home_dir()?.join(at_home)).filter(|path| path.exists());
        self.get(parameter).map(PathBuf::from).or_else(default)
    }

    /// The file is read for each connection, so that a password can be changed under a worker.
    pub fn password_for(&self, server: &Server) -> Option<String> {
        if let Some(password) = self.get("password") {
            return Some(password.into());
        }
        let is_private =
            |path: &PathBuf| path.metadata().is_ok_and(|it| it.permissions().mode() & 0o077 == 0);
        let text = fs::read_to_string(self.file("passfile", ".pgpass").filter(is_private)?).ok()?;
        let host =
            if SOCKET_DIRECTORIES.contains(&&*server.host) { "localhost" } else { &server.host };
        let wanted = [host, &server.port.to_string(), &self.database, &self.user];
        text.trim_start_matches('\u{feff}').lines().map(fields_of).find_map(|mut fields| {
            let matches = fields.iter().zip(wanted).all(|(field, it)| field == "*" || field == it);
            (matches && fields.len() > wanted.len()).then(|| fields.swap_remove(wanted.len()))
        })
    }
}

/// The address without its password, and its parameters.
fn split(text: &str) -> Result<(String, BTreeMap<&'static str, String>)> {
    let (scheme, rest) = text.split_once("://").ok_or_else(|| {
        Error::invalid(
            "write it as postgres://USER@HOST/DATABASE, in a string and not a path's type",
        )
    })?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    if database.contains('@') {
        return Err(needs_escapes());
    } else if database.contains('=') || hosts.contains('=') {
        return Err(Error::invalid("the address is malformed; its parameters must follow a ?"));
    }
    let (hosts_only, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_port).unzip();
    let (hosts_only, ports) = (hosts_only.join(","), ports.join(","));
    let mut pairs =
        vec![("user", user), ("password", password), ("dbname", database), ("host", &hosts_only)];
    pairs.extend(ports.contains(|it| it != ',').then_some(("port", &*ports)));

    let mut public_query = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').ok_or_else(needs_escapes)?;
        if IGNORED.contains(&name) {
            continue;
        }
        let Some((name, _)) =
            PARAMETERS.into_iter().find(|(known, _)| name.eq_ignore_ascii_case(known))
        else {
            let known = PARAMETERS.map(|(name, _)| name).join(", ");
            return Err(Error::invalid(format_args!(
                "the address has a parameter that is not one of {known}"
            )));
        };
        pairs.push((name, value));
        public_query.extend((name != "password").then_some(pair));
    }
    let decode = |(name, value): (_, &str)| match percent_decode_str(value).decode_utf8() {
        Ok(value) if !value.contains('\0') => Ok((name, value.into_owned())),
        _ => Err(Error::invalid(format_args!("the address's {name} is not text"))),
    };
    let parameters =
        pairs.into_iter().filter(|it| !it.1.is_empty()).map(decode).collect::<Result<_>>()?;

    let at = if user.is_empty() { "" } else { "@" };
    let public = format!("{scheme}://{user}{at}{hosts}/{database}?{}", public_query.join("&"));
    Ok((public.trim_end_matches('?').into(), parameters))
}

fn needs_escapes() -> Error {
    Error::invalid("the address is malformed; in a password, write / as %2F, ? as %3F and & as %26")
}

fn split_port(server: &str) -> (&str, &str) {
    let (host, port) =
        server.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((server, ""));
    (host.trim_matches(['[', ']']), port)
}

fn number<T: std::str::FromStr>(text: Option<&str>, name: &str) -> Result<Option<T>> {
    let number = text.filter(|text| !text.is_empty()).map(|text| text.trim().parse()).transpose();
    number.map_err(|_| {
        Error::invalid(format_args!("the address's {name} is not a number that it can be"))
    })
}

/// One port is for all the hosts.
fn servers(
    hosts: Option<&str>,
    addresses: Option<&str>,
    ports: Option<&str>,
) -> Result<Vec<Server>> {
    let [hosts, addresses, ports] = [hosts.or(addresses), addresses, ports]
        .map(|it| Vec::from_iter(it.unwrap_or_default().split(',')));
    if ports.len() > 1 && ports.len() != hosts.len() {
        return Err(Error::invalid("the address has several ports, and not as many hosts"));
    }
    let server = |(at, &host): (usize, &&str)| {
        let port =
            number(ports.get(at).or(ports.first()).copied(), "port")?.unwrap_or(DEFAULT_PORT);
        let host_address = addresses.get(at).filter(|it| !it.is_empty()).map(|it| it.to_string());
        let on =
            |host: &str| Server { host: host.into(), host_address: host_address.clone(), port };
        let has_socket = |server: &Server| server.socket_path().is_some_and(|path| path.exists());
        Ok(match host {
            "" => SOCKET_DIRECTORIES
                .map(on)
                .into_iter()
                .find(has_socket)
                .unwrap_or(on(SOCKET_DIRECTORIES[0])),
            host => on(host),
        })
    };
    hosts.iter().enumerate().map(server).collect()
}

/// Its name is the one thing that becomes part of the SQL, so it must be harmless there.
fn schema(name: &str) -> Result<String> {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || it == '_';
    if name.len() <= 63 && name.chars().all(is_plain) {
        return Ok(name.to_ascii_lowercase());
    }
    Err(Error::invalid("a schema's name must be at most 63 ASCII letters, digits and underscores"))
}

/// A line of the password file has colons between its fields, and backslashes for escapes.
fn fields_of(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(characters.next()),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Address> {
        let variables = BTreeMap::from([("PGUSER", "ann"), ("PGPORT", "6000"), ("PGHOST", "/run")]);
        Address::parse(text, |name| variables.get(name).map(|value| value.to_string()))
    }

    #[test]
    fn addresses_are_read_as_libpq_reads_them() {
        for (text, servers, user, database) in [
            ("postgres://", "/run:6000", "ann", "ann"),
            (
                "\u{feff} POSTGRESQL://bob@a:1,[::1],b/shop\r\n",
                "a:1 ::1:5432 b:5432",
                "bob",
                "shop",
            ),
            ("postgresql+psycopg://b%40b:p@ss@a,b/sh%C3%B6p", "a:6000 b:6000", "b@b", "shöp"),
            ("postgres://%2Fsockets/x?dbname=y&port=7", "/sockets:7", "ann", "y"),
            ("postgres:///x?host=/a,b&port=1,2&user=eve", "/a:1 b:2", "eve", "x"),
        ] {
            let address = parse(text).unwrap();
            let found = address.servers.iter().map(|it| format!("{}:{}", it.host, it.port));
            let found = Vec::from_iter(found).join(" ");
            assert_eq!((&*found, &*address.user, &*address.database), (servers, user, database));
        }
    }

    #[test]
    fn the_password_is_in_no_location_and_no_error() {
        for text in
            ["postgres://u:s3cret@h/d?schema=q", "postgres://u@h/d?password=s3cret&schema=q"]
        {
            let address = parse(text).unwrap();
            assert_eq!(address.public, "postgres://u@h/d?schema=q");
            assert_eq!(address.password_for(&address.servers[0]).unwrap(), "s3cret");
        }
        for text in [
            "postgres://u:1/s3cret@h/d",
            "postgres://u:s3cret?@h/d",
            "postgres://u:?s3cret=@h/d",
            "postgres://u:s3cret",
            "postgres:/u:s3cret@h/d",
            "postgres://u:s3cret%ff@h/d",
            "postgres://u@h/d?password=a&s3cret",
            "postgres://u:s3cret@h/d?schema=a\"b",
        ] {
            let error = parse(text).err().expect(text).to_string();
            assert!(!error.contains("s3cret"), "{error}");
        }
    }
}
