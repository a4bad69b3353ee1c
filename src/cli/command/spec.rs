//! A command as its run's input: JSON, so that any language can write one. Part of the format.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::cli::args::parse_positive;
use crate::cli::json::seconds;
use crate::cli::process::Launch;
use crate::cli::text;
use crate::error::IoContext;
use crate::types::parse_duration;
use crate::{Encoding, Error, Result, StepOptions, Value};

/// Text if it is UTF-8, and otherwise `{"base64": ...}`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Spelling", into = "Spelling")]
pub struct Word(pub OsString);

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a word must be a string, or {\"base64\": ...}")]
enum Spelling {
    Text(String),
    Bytes { base64: String },
}

impl From<Word> for Spelling {
    fn from(Word(word): Word) -> Self {
        let encoded =
            |word: OsString| Self::Bytes { base64: BASE64_STANDARD.encode(word.as_bytes()) };
        word.into_string().map_or_else(encoded, Self::Text)
    }
}

impl TryFrom<Spelling> for Word {
    type Error = base64::DecodeError;

    fn try_from(spelling: Spelling) -> Result<Self, Self::Error> {
        Ok(Self(match spelling {
            Spelling::Text(text) => text.into(),
            Spelling::Bytes { base64 } => OsString::from_vec(BASE64_STANDARD.decode(base64)?),
        }))
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Seconds(pub Duration);

impl From<Seconds> for f64 {
    fn from(Seconds(time): Seconds) -> Self {
        seconds(time)
    }
}

impl TryFrom<f64> for Seconds {
    type Error = std::time::TryFromFloatSecsError;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        Duration::try_from_secs_f64(seconds).map(Self)
    }
}

/// How a command or a step is attempted.
#[derive(Args, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[command(about = None, long_about = None)]
pub struct Policy {
    /// End an attempt that takes longer: it gets SIGTERM, and SIGKILL 3s later
    #[arg(long, value_name = "DURATION", value_parser = parse_positive)]
    pub timeout: Option<Duration>,
    /// How many more attempts a failure gets [default: 0]
    #[arg(long, value_name = "N")]
    pub retries: Option<u32>,
    /// The pause before the first retry, which then grows [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub backoff: Option<Duration>,
    /// If an attempt is cut short, and so may have had its effect, block the run until `lq runs retry`
    #[arg(long)]
    pub no_repeat: bool,
}

impl Policy {
    /// It leaves the timeout out, which is enforced where the processes are.
    pub fn to_options(self) -> StepOptions {
        let mut options = StepOptions::new();
        options.retries(self.retries.unwrap_or(0)).repeatable(!self.no_repeat);
        self.backoff.map(|backoff| options.backoff(backoff));
        options
    }
}

// Where and how a submitted command runs.
#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Command")]
pub struct CommandFlags {
    /// Run it here, where '~' is the worker's home [default: the current directory]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Store this variable for it, with this value or else its present one (repeatable)
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    #[command(flatten)]
    policy: Policy,
}

impl CommandFlags {
    pub fn to_spec(&self, words: &[OsString]) -> Result<Spec> {
        let directory = match &self.dir {
            Some(directory) if directory.starts_with("~") => directory.clone(),
            directory => std::path::absolute(directory.as_deref().unwrap_or(Path::new(".")))
                .cannot("find the command's directory")?,
        };
        let Policy { timeout, retries, backoff, no_repeat } = self.policy;
        Ok(Spec {
            command: words.iter().cloned().map(Word).collect(),
            directory: Some(Word(directory.into())),
            env: self.env.iter().map(|setting| variable(setting)).collect::<Result<_>>()?,
            timeout_seconds: timeout.map(Seconds),
            retries,
            backoff_seconds: backoff.map(Seconds),
            repeatable: no_repeat.then_some(false),
            after: Vec::new(),
        })
    }
}

fn variable(setting: &OsStr) -> Result<(String, Word)> {
    let mut parts = setting.as_bytes().splitn(2, |&byte| byte == b'=');
    let name = parts.next().and_then(|name| str::from_utf8(name).ok()).filter(|it| !it.is_empty());
    let name = name.ok_or_else(|| Error::invalid("write --env NAME, or --env NAME=VALUE"))?;
    let value = parts.next().map(|value| OsStr::from_bytes(value).into()).or(env::var_os(name));
    let unset = || Error::invalid(format_args!("--env {name}: there is no such variable here"));
    Ok((name.into(), Word(value.ok_or_else(unset)?)))
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub command: Vec<Word>,
    pub directory: Option<Word>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    env: BTreeMap<String, Word>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout_seconds: Option<Seconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backoff_seconds: Option<Seconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repeatable: Option<bool>,
    /// The runs that must succeed first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
}

impl Spec {
    pub fn read(input: &Value) -> Result<Self> {
        let spec = match input.encoding {
            Encoding::Json => {
                serde_json::from_slice::<Self>(&input.bytes).map_err(|it| it.to_string())
            }
            _ => Err("it is not JSON".into()),
        };
        let spec = spec.and_then(|it| {
            if it.command.is_empty() { Err("it has no words".into()) } else { Ok(it) }
        });
        spec.map_err(|cause| {
            Error::invalid(format_args!(
                "the input is not a command, such as {{\"command\": [\"make\", \"all\"]}}: {cause}"
            ))
        })
    }

    pub fn to_value(&self) -> Value {
        let json = serde_json::to_vec(self).expect("its keys are text");
        Value { preview: self.line(), ..Value::json(json) }
    }

    /// For people: the words, quoted as for a shell.
    pub fn line(&self) -> String {
        let is_plain = |it: char| it.is_alphanumeric() || "%+,-./:=@_".contains(it);
        let quoted = |Word(word): &Word| match text::escape(word.as_bytes()) {
            word if !word.is_empty() && word.chars().all(is_plain) => word,
            word => format!("'{}'", word.replace('\'', r"'\''")),
        };
        Vec::from_iter(self.command.iter().map(quoted)).join(" ")
    }

    pub fn policy(&self) -> Policy {
        Policy {
            timeout: self.timeout_seconds.map(|it| it.0),
            retries: self.retries,
            backoff: self.backoff_seconds.map(|it| it.0),
            no_repeat: self.repeatable == Some(false),
        }
    }

    /// Where it runs on this machine.
    pub fn local_directory(&self) -> Option<PathBuf> {
        let directory = Path::new(&self.directory.as_ref()?.0);
        let in_the_home = directory.strip_prefix("~").ok().zip(env::home_dir());
        Some(in_the_home.map_or(directory.into(), |(rest, home)| home.iter().chain(rest).collect()))
    }

    pub fn to_launch(&self) -> Launch {
        let words = self.command.iter().map(|word| word.0.clone()).collect();
        let mut launch = Launch { words, directory: self.local_directory(), ..Launch::default() };
        self.local_directory().map(|directory| launch.set("PWD", directory));
        for (name, Word(value)) in &self.env {
            launch.set(name, value);
        }
        launch
    }
}
