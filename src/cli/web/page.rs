//! The page's files, which are part of the program.

use hyper::StatusCode;

use super::reply::{self, Reply};

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_bytes!(concat!("page/", $name)))),*]
    };
}

const FILES: &[(&str, &[u8])] = files![
    "icon.svg",
    "style.css",
    "api.js",
    "app.js",
    "charts.js",
    "dialogs.js",
    "dom.js",
    "format.js",
    "parts.js",
    "views/lists.js",
    "views/overview.js",
    "views/queue.js",
    "views/queue-actions.js",
    "views/run.js",
    "views/run-actions.js",
    "views/runs.js",
    "views/timeline.js",
];

/// The script draws each view from its address, so they are all one document.
pub fn is_a_view(path: &str) -> bool {
    let section = path.split('/').nth(1).unwrap_or_default();
    path == "/" || ["queues", "runs", "workers", "schedules", "tables", "help"].contains(&section)
}

pub fn shell() -> Reply {
    reply::new(StatusCode::OK, "text/html; charset=utf-8", include_bytes!("page/index.html").into())
}

pub fn file(path: &str) -> Option<Reply> {
    let (name, bytes) = FILES.iter().find(|(name, _)| path.strip_prefix("/page/") == Some(name))?;
    let content_type = match name.rsplit('.').next() {
        Some("svg") => "image/svg+xml",
        Some("css") => "text/css; charset=utf-8",
        _ => "text/javascript; charset=utf-8",
    };
    Some(reply::new(StatusCode::OK, content_type, bytes.to_vec()))
}
