//! The user's command, and the environment in which it learns about its job.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::cli::json::write_json;
use crate::cli::process::{Launch, shell_hint};
use crate::cli::{Location, text};
use crate::{Error, ErrorKind, Message, Result};

const TAG_PREFIX: &str = "LQ_TAG_";

pub struct Program<'a> {
    path: PathBuf,
    words: &'a [OsString],
    store: Option<&'a Path>,
    /// If lq is itself a job, the variables of that job's tags.
    inherited_tags: Vec<OsString>,
}

impl<'a> Program<'a> {
    /// Searches `$PATH` once, so that a mistake shows before any job is claimed.
    pub fn find(words: &'a [OsString], location: &'a Location) -> Result<Self> {
        let name = &words[0];
        let path = which::which(name).map_err(|_| {
            let hint = shell_hint(name);
            let message = format_args!("cannot run {name:?}: not found, or not executable{hint}");
            Error::new(ErrorKind::NotFound, message)
        })?;
        let inherited_tags = (env::vars_os().map(|(name, _)| name))
            .filter(|name| name.as_bytes().starts_with(TAG_PREFIX.as_bytes()))
            .collect();
        Ok(Self { path, words, store: location.store.as_deref(), inherited_tags })
    }

    pub fn launch_for(&self, message: &Message) -> Launch {
        let (program, words) = (Some(self.path.clone()), self.words.to_vec());
        let mut launch = Launch { program, words, ..Launch::default() };
        for name in &self.inherited_tags {
            launch.unset(name);
        }
        match &message.group {
            Some(group) => launch.set("LQ_GROUP", text::escape(group)),
            None => launch.unset("LQ_GROUP"),
        };
        let mut tags = Vec::new();
        write_json(&mut tags, &message.tags).expect("tags are text");
        self.store.map(|store| launch.set("LQ_STORE", store));
        launch
            .set("LQ_ID", message.id.to_string())
            .set("LQ_QUEUE", &message.queue)
            .set("LQ_ATTEMPT", message.attempt.to_string())
            .set("LQ_TAGS", OsStr::from_bytes(tags.trim_ascii_end()));
        for (key, value) in &message.tags {
            launch.set(variable(key), text::escape(value));
        }
        launch
    }
}

/// The tag `content-type` is `LQ_TAG_CONTENT_TYPE`: a name that any shell can use.
fn variable(key: &str) -> String {
    let plain = key.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    format!("{TAG_PREFIX}{}", plain.to_ascii_uppercase())
}
