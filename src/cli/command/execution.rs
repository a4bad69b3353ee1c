//! One execution of a command by the owner of its run, from the wait for other runs to the record.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::attendant::{Attendant, Attended};
use super::log::{Log, RESTART_EVENT};
use super::protocol::{FileId, SOCKET_VARIABLE, ScriptFiles, Verdict};
use super::report::{Report, why_not_started};
use super::script::{self, Script, Trouble};
use super::spec::Spec;
use super::transcript::{TIMED_OUT, Transcript};
use crate::cli::process::{self, BAD_INPUT, Ending, LastWords, Launch, Slot, Stream, Streams};
use crate::cli::signals::{Latch, await_readable};
use crate::error::IoContext;
use crate::runtime::Interruption;
use crate::{Error, ErrorKind, Outcome, Result, Run, Store, Value};

/// How soon a cancellation is noticed, and output saved.
const TICK: Duration = Duration::from_millis(100);

/// Who executes commands, and how.
pub struct Executor<'e> {
    pub store: &'e Store,
    /// Set once a signal has told `lq` to stop.
    pub stop: &'e Latch,
    /// As for `lq runs exec`: the command has our stdin, its output is printed here too, and it ends
    /// when we are told to stop.
    pub is_in_place: bool,
}

/// What became of a run that its owner is done with.
pub enum Fate {
    /// The command has ended, and that is recorded. It may have a retry to come.
    Ended(Report),
    /// It was cut short, as this says, and is ready to be resumed.
    Died(String),
    Parked,
}

/// Why an execution ends before its command has.
enum Cut {
    Interrupted(Interruption),
    Script(Trouble),
}

impl Executor<'_> {
    /// Fails with `Cancelled`, `Blocked`, `Diverged` or `Lost` if that is how the run is left, and with
    /// `Interrupted` if it was given back.
    pub fn execute(&self, mut run: Run, slot: &mut Slot) -> Result<Fate> {
        let ending = match Spec::read(run.input()) {
            Ok(spec) => self.execute_until_the_end(&mut run, &spec, slot),
            Err(error) => Ok(End::of_a_mistake(&error)),
        };
        match ending {
            Ok(End::Finish(report, value)) => {
                let outcome = if report.is_a_success() { Outcome::Done } else { Outcome::Failed };
                run.finish(&outcome(value)).map(|()| Fate::Ended(report))
            }
            Ok(End::FailScript { report, value, how, options }) => {
                run.fail_script(value, how, &options).map(|()| Fate::Ended(report))
            }
            Ok(End::Left(fate)) => Ok(fate),
            Err(error) if run.halted().is_some() && error.kind() == ErrorKind::Parked => {
                Ok(Fate::Parked)
            }
            Err(error) if run.halted().is_some() => Err(error),
            Err(error) if error.kind() == ErrorKind::Cancelled => {
                run.end_cancelled().and(Err(error))
            }
            Err(error) => run.release().and(Err(error)),
        }
    }

    fn execute_until_the_end(&self, run: &mut Run, spec: &Spec, slot: &mut Slot) -> Result<End> {
        if run.is_to_be_cancelled() {
            return Err(Interruption::Cancelled.into());
        }
        if let Some(mistake) = await_prerequisites(run, &spec.after)? {
            return Ok(End::of_a_mistake(&mistake));
        }
        let has_steps = run.set_site("the script").is_a_script()?;
        loop {
            if !has_steps && let Some(recorded) = run.begin_task(&spec.policy().to_options())? {
                // It ended after it had been cancelled, and has been retried since.
                let (Outcome::Done(value) | Outcome::Failed(value)) = recorded;
                return Ok(End::Finish(Report::read(&value), value));
            } else if !has_steps && run.has_events() {
                run.add_output(vec![(RESTART_EVENT, Vec::new())])?;
            }
            if let Some(end) = self.attempt(run, spec, slot, has_steps)? {
                return Ok(end);
            }
        }
    }

    /// Runs the command once. `None` means that it has failed as a task, and has a retry left.
    fn attempt(
        &self,
        run: &mut Run,
        spec: &Spec,
        slot: &mut Slot,
        has_steps: bool,
    ) -> Result<Option<End>> {
        let (streams, [stdout, stderr]) = Streams::new(Log::new(self.is_in_place))?;
        let stdin = match self.is_in_place {
            true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            false => File::open("/dev/null"),
        };
        let (stdin, policy) = (stdin.cannot("open the command's stdin")?, spec.policy());
        let files = ScriptFiles {
            log: [&stdout, &stderr].map(FileId::of),
            is_stdout_used: self.is_in_place && !io::stdout().is_terminal(),
            truncated: Vec::new(),
        };
        let mut script = Script::new(run, files, has_steps, policy.no_repeat)?;
        let (attendant, began) = (Attendant::new(streams)?, SystemTime::now());
        let process = slot.start(
            self.launch(run, spec, &script)?,
            [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()],
        )?;
        drop((stdin, stdout, stderr));
        let (cut, attended) = thread::scope(|scope| {
            let attend = || attendant.attend(process, policy.timeout, self.is_in_place);
            let thread =
                thread::Builder::new().spawn_scoped(scope, attend).cannot("start a thread")?;
            let cut = match self.serve(run, &mut script, &attendant) {
                Err(error) if error.kind() == ErrorKind::Cancelled => {
                    Ok(Some(Cut::Interrupted(Interruption::Cancelled)))
                }
                cut => cut,
            };
            self.end_processes(&cut, &mut script, &attendant);
            let attended = thread.join().expect("the attendant panicked");
            Ok::<_, Error>((cut?, attended?))
        })?;

        let timeout = policy.timeout.filter(|_| attendant.has_timed_out());
        let report = report(spec, &attended, timeout, began);
        let mut log = attendant.streams.drain()?;
        let advice = script.advice(run).filter(|_| cut.is_none() && report.exit_status > Some(0));
        report.error.iter().chain(&advice).for_each(|line| log.note(line));
        log.close();
        if !matches!(cut, Some(Cut::Interrupted(Interruption::Lost))) {
            run.add_output(log.take_unsaved())?;
        }
        let value = report.to_value(&log.last_words);
        if self.is_cut_short(run, cut, &script, &report, timeout.is_some())? {
            let what = script.step_name().unwrap_or("the command".into());
            return Ok(Some(End::Left(Fate::Died(format!("{what} was killed")))));
        }
        let verdict = match (timeout, report.exit_status) {
            (Some(limit), _) => Verdict::TimedOut { limit, may_retry: true },
            _ if report.is_a_success() => Verdict::Succeeded,
            (_, Some(BAD_INPUT)) => Verdict::FailedForGood,
            _ => Verdict::Failed,
        };
        if !script.has_steps {
            return Ok(
                script::record(run, value, verdict)?.then_some(End::Left(Fate::Ended(report)))
            );
        }
        if let Some(limit) = timeout.filter(|_| script.is_executing()) {
            let cut_short =
                Transcript::of_status(TIMED_OUT).to_value("its script timed out".into());
            script::record(run, cut_short, Verdict::TimedOut { limit, may_retry: false })?;
        }
        let ending = match verdict {
            Verdict::Succeeded | Verdict::FailedForGood => {
                return Ok(Some(End::Finish(report, value)));
            }
            Verdict::TimedOut { .. } => crate::Ending::TimedOut,
            Verdict::Failed => crate::Ending::Failed,
        };
        Ok(Some(End::FailScript {
            report,
            value,
            how: (ending, began),
            options: policy.to_options(),
        }))
    }

    fn launch(&self, run: &mut Run, spec: &Spec, script: &Script) -> Result<Launch> {
        let mut launch = spec.to_launch();
        launch
            .set("LQ_STORE", self.store.location_for_a_child())
            .set("LQ_RUN_ID", run.id())
            .set("LQ_ATTEMPT", (run.script_failures()? + run.attempt_number()).to_string())
            .set("LQ_IDEMPOTENCY_KEY", run.key_of_the_command())
            .set(SOCKET_VARIABLE, &script.socket_name);
        Ok(launch)
    }

    /// Serves the script's steps and saves its output, until its processes have gone or must go.
    fn serve(
        &self,
        run: &mut Run,
        script: &mut Script,
        attendant: &Attendant,
    ) -> Result<Option<Cut>> {
        let (streams, mut tick_at) = (&attendant.streams, Instant::now() + TICK);
        loop {
            attendant.set_in_a_step(script.step_name().is_some());
            let patience = if script.is_asking() {
                Duration::ZERO
            } else {
                tick_at.saturating_duration_since(Instant::now())
            };
            let ([listener, step], stop) =
                (script.sockets(), self.is_in_place.then(|| self.stop.as_fd()));
            let watched = [stop, Some(attendant.is_done.as_fd()), listener, step];
            let [must_stop, is_done, has_a_new_step, has_news] =
                await_readable(watched, Some(patience))?;
            let trouble = if must_stop {
                return Ok(Some(Cut::Interrupted(Interruption::Stopping)));
            } else if attendant.has_timed_out() {
                return Ok(None);
            } else if has_news {
                script.hear(run, streams)?
            } else if has_a_new_step {
                script.accept(run, attendant.has_exited())?
            } else if is_done {
                return Ok(None);
            } else if script.is_asking() {
                run.wait_at_most(TICK);
                script.ask(run, streams).map(|()| None)?
            } else {
                None
            };
            if let Some(trouble) = trouble {
                return Ok(Some(Cut::Script(trouble)));
            } else if tick_at <= Instant::now() {
                if let Some(why) = run.check_in()? {
                    return Ok(Some(Cut::Interrupted(why)));
                }
                let is_due = |log: &Log| log.is_due() && !script.is_replaying;
                let unsaved = Some(streams.drain()?)
                    .filter(|log| is_due(log))
                    .map(|mut log| log.take_unsaved());
                run.add_output(unsaved.unwrap_or_default())?;
                tick_at = Instant::now() + TICK;
            }
        }
    }

    /// They get time to wind up only while the run is still ours, and nothing that they do can be wrong.
    fn end_processes(&self, cut: &Result<Option<Cut>>, script: &mut Script, attendant: &Attendant) {
        // A step dies of the signal that ends its script.
        let is_winding_up = attendant.has_timed_out() || (self.is_in_place && self.stop.is_set());
        match cut {
            Err(_) | Ok(Some(Cut::Interrupted(Interruption::Lost))) => return attendant.kill(),
            Ok(Some(Cut::Script(_))) if !is_winding_up => return attendant.kill(),
            Ok(Some(_)) => attendant.terminate(),
            Ok(None) => {}
        }
        script.turn_away();
    }

    /// Whether the command has died, and has no outcome. It fails if the run is to end in another way.
    fn is_cut_short(
        &self,
        run: &mut Run,
        cut: Option<Cut>,
        script: &Script,
        report: &Report,
        has_timed_out: bool,
    ) -> Result<bool> {
        let has_lost_a_step = match cut {
            Some(Cut::Interrupted(why)) => return Err(why.into()),
            Some(Cut::Script(Trouble::Refused(reason))) => return Err(run.block(&reason)),
            Some(Cut::Script(Trouble::StepDied)) => true,
            None => script.step_name().is_some(),
        };
        if report.is_a_success()
            && let Some(step) = script.step_name()
        {
            let reason = script::overlap(run, &format!("the script ended before {step} was over"));
            return Err(run.block(&reason));
        } else if !report.is_a_success() && process::is_stopping(self.stop, report.status())? {
            return Err(Interruption::Stopping.into());
        }
        // In place there is nobody to retry it, and the same command should resume it.
        let was_killed = self.is_in_place && report.signal.is_some();
        Ok((has_lost_a_step || was_killed) && !has_timed_out)
    }
}

/// What is left to do with a run, which takes the run itself.
enum End {
    Finish(Report, Value),
    FailScript {
        report: Report,
        value: Value,
        how: (crate::Ending, SystemTime),
        options: crate::StepOptions,
    },
    Left(Fate),
}

impl End {
    /// For an input that is no command.
    fn of_a_mistake(error: &Error) -> Self {
        let report = Report::new(None, Some(error.to_string()), SystemTime::now(), Duration::ZERO);
        let value = report.to_value(&LastWords::default());
        Self::Finish(report, value)
    }
}

/// Fails with `Cancelled` if one of the runs `ids` does not succeed. Gives what is wrong with an id.
fn await_prerequisites(run: &mut Run, ids: &[String]) -> Result<Option<Error>> {
    for id in ids {
        loop {
            // A failure that is replayed is from before a retry of this run, and perhaps of that one.
            let is_replayed = run.has_finished_the_next_step()?;
            match run.result(id) {
                Err(error) if error.kind() == ErrorKind::Invalid => return Ok(Some(error)),
                Err(error) => return Err(error),
                Ok(Outcome::Done(_)) => break,
                Ok(Outcome::Failed(_)) if is_replayed => {}
                Ok(Outcome::Failed(_)) => {
                    let cause = format!("it was cancelled, since run {id:?} did not succeed");
                    let line = format!("lq: {cause}\n").into_bytes();
                    run.add_output(vec![(Stream::Stderr.name(), line)])?;
                    return Err(Error::new(ErrorKind::Cancelled, cause));
                }
            }
        }
    }
    Ok(None)
}

/// `timeout` is the limit that it has reached, if any.
fn report(
    spec: &Spec,
    attended: &Attended,
    timeout: Option<Duration>,
    began: SystemTime,
) -> Report {
    let late = timeout.map(|limit| Error::from(Interruption::Timeout(limit)).to_string());
    let (exit, error) = match attended.ending {
        Some(Ending::NotStarted(number)) => {
            let directory = spec.local_directory();
            (None, Some(why_not_started(&spec.command[0].0, directory.as_deref(), number)))
        }
        Some(Ending::Exited(exit)) => (Some(exit), late),
        None => (None, late),
    };
    Report::new(exit, error, began, attended.took)
}
