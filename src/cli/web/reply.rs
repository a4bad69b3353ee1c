//! Replies. Each one carries the headers that keep a browser from running or leaking what it holds.

use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
use serde::Serialize;
use serde_json::json;

use crate::cli::json::write_json;
use crate::{Error, ErrorKind, Result};

pub type Reply = Response<Vec<u8>>;

/// With trusted types, a browser refuses to parse any string as markup, even for our own script.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const SAFEGUARDS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub trait WithHeader {
    /// `value` has no control character: users' text reaches a header only percent-encoded.
    fn with(self, name: HeaderName, value: &str) -> Self;
}

impl WithHeader for Reply {
    fn with(mut self, name: HeaderName, value: &str) -> Self {
        self.headers_mut().insert(name, HeaderValue::from_str(value).expect("it is printable"));
        self
    }
}

pub fn new(status: StatusCode, content_type: &str, body: Vec<u8>) -> Reply {
    let mut reply = Response::new(body).with(CONTENT_TYPE, content_type);
    *reply.status_mut() = status;
    for (name, value) in SAFEGUARDS {
        reply.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    reply
}

pub fn json(value: &impl Serialize) -> Result<Reply> {
    let mut body = Vec::new();
    write_json(&mut body, value).map_err(Error::corrupt)?;
    Ok(new(StatusCode::OK, "application/json", body))
}

/// For a change that has nothing to report.
pub fn done((): ()) -> Result<Reply> {
    json(&json!({}))
}

pub fn refusal(status: StatusCode, kind: &str, message: &str) -> Reply {
    let mut reply = json(&json!({"error": kind, "message": message})).expect("it is only text");
    *reply.status_mut() = status;
    reply
}

pub fn failure(error: &Error) -> Reply {
    use ErrorKind::*;
    let status = match error.kind() {
        Invalid => StatusCode::BAD_REQUEST,
        NotFound => StatusCode::NOT_FOUND,
        TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Conflict | Lost | Full | Version | Cancelled => StatusCode::CONFLICT,
        Busy | Disconnected | Timeout => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    refusal(status, error.kind().name(), &error.to_string())
}
