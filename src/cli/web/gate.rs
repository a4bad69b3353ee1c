//! Who may ask what.
//!
//! The token keeps out other users. `Host` keeps out a site whose name has been pointed at us (DNS
//! rebinding), and `Origin` one that makes a browser send us its cookie (request forgery).

use std::net::IpAddr;

use constant_time_eq::constant_time_eq;
use hyper::header::{AUTHORIZATION, COOKIE, HOST, HeaderName, ORIGIN};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Uri};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::Web;
use crate::sys::host_name;
use crate::{Error, Result};

pub struct Gate {
    token: String,
    /// `NAME=VALUE`. Browsers share a host's cookies between its ports, so the name has ours.
    cookie: String,
    /// The names in `--listen` and of this machine. `localhost` and every IP address are ours too.
    own_names: [String; 2],
    /// Those of `--host`.
    proxy_names: Vec<String>,
    pub is_read_only: bool,
}

pub enum Refusal {
    NoToken,
    Forbidden(String),
}

impl Gate {
    pub fn new(token: String, port: u16, flags: &Web) -> Result<Self> {
        let name_in = |host: &String| {
            let refusal = |_| Error::invalid(format_args!("{host:?} is not a host's name"));
            host.parse::<Authority>().map(|it| it.host().to_owned()).map_err(refusal)
        };
        let listening = flags.listen.as_ref().and_then(|it| name_in(it).ok()).unwrap_or_default();
        Ok(Self {
            cookie: format!("lq_{port}={}", utf8_percent_encode(&token, NON_ALPHANUMERIC)),
            token,
            own_names: [listening, host_name()],
            proxy_names: flags.hosts.iter().map(name_in).collect::<Result<_>>()?,
            is_read_only: flags.read_only,
        })
    }

    /// Checks where the request comes from, which holds for the page's own files too.
    pub fn check_source(&self, head: &Parts) -> Result<(), Refusal> {
        let text = header(head, HOST).unwrap_or_default();
        let Some(host) = text.parse::<Authority>().ok().filter(|it| self.is_ours(it.host())) else {
            return Err(Refusal::Forbidden(format!(
                "{text:?} is not a name of this server; if it should be, give it to `lq web --host`"
            )));
        };
        // A proxy may put our address in `Host`, and leave its own name in `Origin`.
        let is_this_site =
            |origin: &Authority| *origin == host || is_among(&self.proxy_names, origin.host());
        let is_allowed = |origin: &str| {
            origin
                .parse::<Uri>()
                .is_ok_and(|it| it.scheme().and(it.authority()).is_some_and(is_this_site))
        };
        match header(head, ORIGIN) {
            Some(origin) if !is_allowed(origin) => {
                Err(Refusal::Forbidden(format!("a page of {origin:?} cannot use this server")))
            }
            _ => Ok(()),
        }
    }

    pub fn check_rights(&self, head: &Parts) -> Result<(), Refusal> {
        let credentials = header(head, AUTHORIZATION).and_then(|it| it.split_once(' '));
        let has_bearer = credentials.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && self.is_the_token(token)
        });
        // Other servers on this host can set cookies, which need not be UTF-8.
        let lines = head.headers.get_all(COOKIE).into_iter();
        let mut cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        let has_cookie =
            cookies.any(|it| constant_time_eq(it.trim_ascii(), self.cookie.as_bytes()));
        let forbidden = |why: &str| Err(Refusal::Forbidden(why.into()));
        if !has_bearer && !has_cookie {
            Err(Refusal::NoToken)
        } else if only_reads(&head.method) {
            Ok(())
        } else if self.is_read_only {
            forbidden("this server was started with --read-only")
        } else if !has_bearer && !head.headers.contains_key(ORIGIN) {
            forbidden("a change needs an Origin, or the token as `Authorization: Bearer`")
        } else {
            Ok(())
        }
    }

    /// The `Set-Cookie` that `token` earns, if it is right.
    pub fn exchange(&self, token: &str) -> Option<String> {
        self.is_the_token(token)
            .then(|| format!("{}; Path=/; HttpOnly; SameSite=Strict", self.cookie))
    }

    fn is_the_token(&self, token: &str) -> bool {
        constant_time_eq(token.trim().as_bytes(), self.token.as_bytes())
    }

    fn is_ours(&self, host: &str) -> bool {
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || host.eq_ignore_ascii_case("localhost")
            || is_among(&self.own_names, host)
            || is_among(&self.proxy_names, host)
    }
}

fn is_among(names: &[String], host: &str) -> bool {
    names.iter().any(|name| name.eq_ignore_ascii_case(host))
}

pub fn only_reads(method: &Method) -> bool {
    matches!(*method, Method::GET | Method::HEAD)
}

/// One that is not UTF-8 is empty, and so matches nothing.
fn header(head: &Parts, name: HeaderName) -> Option<&str> {
    head.headers.get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap_or_default())
}
