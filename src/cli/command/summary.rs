//! What listings say of a run that is a command.

use std::os::unix::ffi::OsStrExt;

use serde::Serialize;

use super::report::Report;
use super::spec::{Seconds, Spec, Word};
use super::{COMMAND, SCRIPT};
use crate::cli::json::Timestamp;
use crate::cli::text;
use crate::journal::RunValues;
use crate::{ErrorKind, Result, RunInfo, RunState, Store};

#[derive(Serialize)]
pub struct Summary {
    #[serde(skip)]
    pub line: String,
    arguments: Vec<Word>,
    directory: Option<Word>,
    #[serde(flatten)]
    report: Report,
}

impl Summary {
    /// `None` if the run is no command.
    pub fn of(store: &Store, run: &RunInfo) -> Result<Option<Self>> {
        if ![COMMAND, SCRIPT].contains(&&*run.workflow) {
            return Ok(None);
        }
        let RunValues { input, outcome, latest_attempt } = match store.run_values(&run.id) {
            // It has been pruned or retried since it was listed.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            values => values?,
        };
        let Ok(spec) = Spec::read(&input) else { return Ok(None) };
        let report = match (outcome, latest_attempt.filter(|_| run.step.is_some())) {
            (Some(outcome), _) => Report::read(&outcome),
            (_, Some((host, began))) => Report {
                host: Some(host),
                duration_seconds: Some(Seconds(Timestamp(began).age())),
                started_at: Some(Timestamp(began)),
                ..Report::default()
            },
            _ => Report::default(),
        };
        Ok(Some(Self {
            line: spec.line(),
            arguments: spec.command,
            directory: spec.directory,
            report,
        }))
    }

    /// What follows the state of its run, where that differs from other runs'.
    pub fn circumstances(&self, run: &RunInfo) -> Option<String> {
        match (run.state, &self.report.host, self.report.duration_seconds) {
            (RunState::Running, Some(host), Some(Seconds(time))) => {
                let step = run.step.as_ref().filter(|step| *step != "command()");
                let step = step.map(|step| format!("in {step} ")).unwrap_or_default();
                Some(format!("{step}for {} on {host}", text::briefly(time)))
            }
            (RunState::Ready, ..) if run.workflow == SCRIPT => {
                Some("for `lq runs exec` to resume".into())
            }
            _ => None,
        }
    }

    /// The lines for the heading of `lq runs show`.
    pub fn fields(&self) -> [(&'static str, Option<String>); 3] {
        let Report { cpu_seconds, peak_memory_bytes, .. } = self.report;
        let used = cpu_seconds.zip(peak_memory_bytes).map(|(Seconds(cpu), bytes)| {
            format!(
                "{} of CPU, {:.1} MiB at the peak",
                text::briefly(cpu),
                bytes as f64 / f64::from(1 << 20)
            )
        });
        let directory = self.directory.as_ref().map(|word| text::escape(word.0.as_bytes()));
        [("Command", Some(self.line.clone())), ("Directory", directory), ("Used", used)]
    }
}
