//! From a request to its reply.

use hyper::StatusCode;
use hyper::header::{LOCATION, SET_COOKIE, WWW_AUTHENTICATE};
use hyper::http::request::Parts;

use super::call::Call;
use super::gate::{Gate, Refusal, only_reads};
use super::reply::{self, Reply, WithHeader};
use super::sampler::Sampler;
use super::{api, page};
use crate::Store;

pub struct Site {
    pub store: Store,
    pub gate: Gate,
    pub sampler: Sampler,
}

impl Site {
    pub fn new(store: Store, gate: Gate) -> Self {
        Self { store, gate, sampler: Sampler::default() }
    }

    /// The reply to a request that is refused, or that needs neither its body nor the store.
    pub fn answer_at_the_door(&self, head: &Parts) -> Option<Reply> {
        if let Err(refusal) = self.gate.check_source(head) {
            return Some(refuse(refusal));
        }
        let (path, rights) = (head.uri.path(), self.gate.check_rights(head));
        if !only_reads(&head.method) {
            return rights.err().map(refuse);
        }
        if !page::is_a_view(path) {
            return page::file(path).or_else(|| rights.err().map(refuse));
        }
        // The page holds no data, and shows a form for the token if the API asks for one.
        let page = if rights.is_ok() { page::shell() } else { challenge(page::shell()) };
        Some(self.sign_in(head).unwrap_or(page))
    }

    /// For a request that the door has let in. It blocks.
    pub fn answer(&self, head: &Parts, body: &[u8]) -> Reply {
        Call::new(self, head, body).and_then(api::answer).unwrap_or_else(|it| reply::failure(&it))
    }

    /// Takes a right token out of the address, and so out of the browser's history.
    fn sign_in(&self, head: &Parts) -> Option<Reply> {
        let pairs = form_urlencoded::parse(head.uri.query()?.as_bytes());
        let (tokens, others): (Vec<_>, Vec<_>) = pairs.partition(|(name, _)| name == "token");
        // A token has no space, but a `+` that was pasted into the address reads as one.
        let cookie = self.gate.exchange(&tokens.first()?.1.trim().replace(' ', "+"))?;
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
        let address = format!("{}?{query}", head.uri.path());
        let redirect = reply::new(StatusCode::SEE_OTHER, "text/plain", Vec::new());
        Some(redirect.with(LOCATION, address.trim_end_matches('?')).with(SET_COOKIE, &cookie))
    }
}

fn refuse(refusal: Refusal) -> Reply {
    match refusal {
        Refusal::Forbidden(why) => reply::refusal(StatusCode::FORBIDDEN, "denied", &why),
        Refusal::NoToken => {
            let why = "the token is missing or wrong; send it as `Authorization: Bearer TOKEN`";
            challenge(reply::refusal(StatusCode::UNAUTHORIZED, "denied", why))
        }
    }
}

fn challenge(mut reply: Reply) -> Reply {
    *reply.status_mut() = StatusCode::UNAUTHORIZED;
    reply.with(WWW_AUTHENTICATE, "Bearer")
}
