//! A broker's address. Neither its text form nor a complaint about it holds the password.

use std::{env, fmt};

use lapin::uri::AMQPUri;

use crate::{Error, Result};

const PASSWORD_VARIABLE: &str = "LQ_AMQP_PASSWORD";
/// RabbitMQ's own 60 would leave a dead node unnoticed for minutes.
const HEARTBEAT_SECONDS: u16 = 10;

pub struct BrokerUri(pub AMQPUri);

impl BrokerUri {
    pub fn parse(text: &str) -> Result<Self> {
        let mistake = |cause: &str| {
            Error::invalid(format_args!(
                "an address is amqp://[USER[:PASSWORD]@]HOST[:PORT][/VHOST], or amqps://: {cause}"
            ))
        };
        let is_amqp = |scheme: &str| matches!(&*scheme.to_lowercase(), "amqp" | "amqps");
        let Some((_, rest)) = text.trim().split_once("://").filter(|(scheme, _)| is_amqp(scheme))
        else {
            return Err(mistake("this one starts with neither"));
        };
        if rest.contains("://") {
            return Err(mistake("give each as an argument of its own"));
        }
        let login = rest.rsplit_once('@').map_or("", |(login, _)| login);
        if login.contains(['/', '?', '#']) {
            return Err(mistake("before the @, write / as %2F, ? as %3F and # as %23"));
        }
        let mut uri: AMQPUri = text.parse().map_err(|cause: String| mistake(&cause))?;
        if let Some(password) = env::var_os(PASSWORD_VARIABLE).filter(|_| !login.contains(':')) {
            let not_text = || Error::invalid(format_args!("${PASSWORD_VARIABLE} is not UTF-8"));
            let password = password.to_str().ok_or_else(not_text)?;
            // As `$(cat FILE)` leaves a file that was saved on Windows.
            let password = password.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            uri.authority.userinfo.password = password.into();
        }
        // To the letter a final slash names the virtual host "", which nobody means.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        // A smaller frame than the broker's would only shut out messages with large properties.
        uri.query.frame_max = None;
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        Ok(Self(uri))
    }
}

impl fmt::Display for BrokerUri {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let AMQPUri { scheme, authority, vhost, .. } = &self.0;
        let (user, host, port) = (&authority.userinfo.username, &authority.host, authority.port);
        let host = if host.contains(':') { &format!("[{host}]") } else { host };
        write!(formatter, "{scheme}://{user}@{host}:{port}")?;
        if vhost == "/" { Ok(()) } else { write!(formatter, "/{vhost}") }
    }
}
