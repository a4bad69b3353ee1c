//! Connections. One thread serves them all and never calls the store, so no client holds up another.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use std::{io, net, thread};

use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{self, JoinHandle};
use tokio::{runtime, time};

use super::reply::{self, Reply};
use super::site::Site;

const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_BODY_BYTES: usize = 1 << 20;
/// How long a client has for a request's head, and again for its body.
const PATIENCE: Duration = Duration::from_secs(10);
/// Calls of the store at once. Further ones wait their turn.
const THREADS: usize = 32;
/// When descriptors run out, accepting fails at once until some are closed.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Serves until the process ends.
pub fn start(listener: net::TcpListener, site: Arc<Site>) -> io::Result<()> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(THREADS)
        .build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    thread::Builder::new().spawn(move || runtime.block_on(accept(listener, site))).map(drop)
}

async fn accept(listener: TcpListener, site: Arc<Site>) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            time::sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        // The oldest makes room. If newcomers had to wait, idle clients could shut everyone out.
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        connections.push_back(task::spawn(converse(stream, site.clone())));
    }
}

async fn converse(stream: TcpStream, site: Arc<Site>) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(async |request| {
        Ok::<Response<Full<Bytes>>, Infallible>(answer(request, site.clone()).await.map(Full::from))
    });
    // An error is the client's, and ends only its connection.
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

async fn answer(request: Request<Incoming>, site: Arc<Site>) -> Reply {
    let (head, body) = request.into_parts();
    // First, so that a stranger can make us hold no body and no thread.
    if let Some(reply) = site.answer_at_the_door(&head) {
        return reply;
    }
    let body = match time::timeout(PATIENCE, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(cause)) if cause.is::<LengthLimitError>() => {
            let message = format!("the request is over the limit of {MAX_BODY_BYTES} bytes");
            return reply::refusal(StatusCode::PAYLOAD_TOO_LARGE, "too_large", &message);
        }
        _ => {
            let message = "the request's body did not arrive";
            return reply::refusal(StatusCode::REQUEST_TIMEOUT, "timeout", message);
        }
    };
    task::spawn_blocking(move || site.answer(&head, &body)).await.unwrap_or_else(|panic| {
        reply::refusal(StatusCode::INTERNAL_SERVER_ERROR, "internal", &panic.to_string())
    })
}
