//! A script's steps, as the owner of its run sees them: one at a time, each on a connection.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use super::log::Log;
use super::protocol::{Answer, Request, ScriptFiles, Verdict};
use crate::cli::process::{Streams, link};
use crate::error::IoContext;
use crate::sys::net::{peer_user, refuse_connections};
use crate::sys::process::effective_user;
use crate::sys::random;
use crate::{Encoding, ErrorKind, FailureKind, Outcome, Result, Run, Value};

/// Each step looks at so many of the files that earlier ones were redirected to.
const WATCHED_FILES: usize = 256;

/// Why a script cannot go on.
pub enum Trouble {
    /// The process of a step, or the script itself, has gone before the step was over.
    StepDied,
    /// The run is to be blocked for this reason.
    Refused(String),
}

pub struct Script {
    pub socket_name: String,
    listener: UnixListener,
    files: ScriptFiles,
    /// Whether the command has asked for a step, now or earlier. Until then it is a task.
    pub has_steps: bool,
    /// Whether what it prints now was logged the last time that it came this way.
    pub is_replaying: bool,
    repeats_no_step: bool,
    /// The number of the latest step that failed.
    failed: Option<u64>,
    step: Option<Step>,
    /// Kept open, so that the script is killed before it can see a step fail.
    newcomer: Option<UnixStream>,
}

struct Step {
    socket: UnixStream,
    request: Request,
    state: State,
}

#[derive(PartialEq)]
enum State {
    /// The journal is to be asked, or asked again.
    Asking,
    Executing,
    Replaying,
}

impl Script {
    pub fn new(
        run: &mut Run,
        files: ScriptFiles,
        has_steps: bool,
        repeats_no_step: bool,
    ) -> Result<Self> {
        let socket_name = format!("lq-step-{:016x}", random()?);
        let listen = SocketAddr::from_abstract_name(&socket_name)
            .and_then(|it| UnixListener::bind_addr(&it));
        let (listener, is_replaying) =
            (listen.cannot("listen for steps")?, has_steps && run.has_been_here()?);
        let (failed, step, newcomer) = (None, None, None);
        Ok(Self {
            socket_name,
            listener,
            files,
            has_steps,
            is_replaying,
            repeats_no_step,
            failed,
            step,
            newcomer,
        })
    }

    /// Readable when a step begins, and when the present one has something to say.
    pub fn sockets(&self) -> [Option<BorrowedFd<'_>>; 2] {
        [Some(self.listener.as_fd()), self.step.as_ref().map(|step| step.socket.as_fd())]
    }

    /// Whether [`ask`](Self::ask) has more to do, and does its own waiting.
    pub fn is_asking(&self) -> bool {
        self.step.as_ref().is_some_and(|step| step.state == State::Asking)
    }

    /// Whether a step's command is under way.
    pub fn is_executing(&self) -> bool {
        self.step.as_ref().is_some_and(|step| step.state == State::Executing)
    }

    /// The name of the step that is not over.
    pub fn step_name(&self) -> Option<String> {
        self.step.as_ref().map(|step| step.request.name())
    }

    /// Takes the step that has begun.
    pub fn accept(&mut self, run: &mut Run, has_exited: bool) -> Result<Option<Trouble>> {
        let socket = self.listener.accept().cannot("accept a step")?.0;
        // Any user of the machine can reach such a socket.
        if !peer_user(&socket).is_ok_and(|user| user == effective_user() || user == 0) {
            return Ok(None);
        }
        let Ok((request, _)) = link::receive::<Request>(&socket) else {
            return Ok(Some(Trouble::StepDied));
        };
        if !self.has_steps {
            run.withdraw_task()?;
            self.has_steps = true;
        }
        if let Some(other) = self.step_name() {
            self.newcomer = Some(socket);
            let how = format!("{} began before {other} was over", request.name());
            return Ok(Some(Trouble::Refused(overlap(run, &how))));
        }
        if let Request::Command { truncated, .. } = &request {
            let known = &mut self.files.truncated;
            known.retain(|path| !truncated.contains(path));
            known.extend_from_slice(truncated);
            known.drain(..known.len().saturating_sub(WATCHED_FILES));
        }
        self.step = Some(Step { socket, request, state: State::Asking });
        Ok(has_exited.then_some(Trouble::StepDied))
    }

    /// Asks the journal about the present step, and answers it unless it has to wait longer.
    pub fn ask(&mut self, run: &mut Run, streams: &Streams<Log>) -> Result<()> {
        self.settle_log(run, streams)?;
        self.is_replaying &= run.has_finished_the_next_step()?;
        let (step, script) = (self.step.as_mut().expect("it is asking"), self.files.clone());
        let number = run.step_number();
        let answer = match &step.request {
            Request::Command { name, arguments, policy, .. } => {
                let mut options = policy.to_options();
                options.arguments(arguments).repeatable(!policy.no_repeat && !self.repeats_no_step);
                let recorded = run.step(name, &options);
                if let Ok(Some(Outcome::Failed(_))) = recorded {
                    self.failed = Some(number);
                }
                recorded.map(|recorded| match recorded {
                    Some(Outcome::Done(value) | Outcome::Failed(value)) => {
                        Answer::Replay { transcript: value.bytes.into(), script }
                    }
                    None => {
                        let (attempt, idempotency_key) =
                            (run.attempt_number(), run.idempotency_key());
                        Answer::Execute { attempt, idempotency_key, script }
                    }
                })
            }
            Request::Sleep(time) => run.sleep(*time).map(|()| Answer::Over),
            Request::Receive { name, timeout } => run.receive(name, *timeout).map(signal),
            _ => Ok(Answer::Invalid("no step has begun".into())),
        };
        let answer = match answer {
            Err(error) if run.halted().is_none() && error.kind() == ErrorKind::Parked => {
                return Ok(());
            }
            Err(error) if run.halted().is_none() && error.kind() != ErrorKind::Cancelled => {
                Answer::Invalid(error.to_string())
            }
            answer => answer?,
        };
        match answer {
            Answer::Execute { .. } => step.state = State::Executing,
            Answer::Replay { .. } => step.state = State::Replaying,
            _ => return self.end_step(run, &answer),
        }
        // If it has gone, its socket is readable, and `hear` finds out.
        let _ = link::send(&step.socket, &answer, &[]);
        Ok(())
    }

    /// Takes what the present step has to say.
    pub fn hear(&mut self, run: &mut Run, streams: &Streams<Log>) -> Result<Option<Trouble>> {
        let step = self.step.as_ref().expect("its socket was watched");
        let Ok((request, _)) = link::receive(&step.socket) else {
            return Ok(Some(Trouble::StepDied));
        };
        let name = step.request.name();
        self.settle_log(run, streams)?;
        let is_over = match request {
            Request::Ended { transcript, preview, verdict } => {
                let value = Value { preview, ..Value::new(Encoding::Bytes, transcript.into_vec()) };
                let (number, is_over) = (run.step_number(), record(run, value, verdict)?);
                if is_over && verdict != Verdict::Succeeded {
                    self.failed = Some(number);
                }
                is_over
            }
            Request::GiveUp(cause) => {
                return Ok(Some(Trouble::Refused(format!(
                    "in run {:?}, {name} {cause}",
                    run.id()
                ))));
            }
            _ => true,
        };
        match is_over {
            true => self.end_step(run, &Answer::Over)?,
            false => self.step.iter_mut().for_each(|step| step.state = State::Asking),
        }
        Ok(None)
    }

    fn end_step(&mut self, run: &mut Run, answer: &Answer) -> Result<()> {
        self.is_replaying = run.has_been_here()?;
        self.step.take().iter().for_each(|step| _ = link::send(&step.socket, answer, &[]));
        Ok(())
    }

    /// Saves or drops all that has been printed, so that the log is never behind the journal.
    fn settle_log(&self, run: &mut Run, streams: &Streams<Log>) -> Result<()> {
        let mut log = streams.drain()?;
        if self.is_replaying {
            log.forget();
        }
        log.close();
        let unsaved = log.take_unsaved();
        drop(log);
        run.add_output(unsaved)
    }

    /// For a script that has failed: what a retry would not do, as after the cleanup in a trap.
    pub fn advice(&self, run: &Run) -> Option<String> {
        let number = self.failed.filter(|number| number + 1 < run.step_number())?;
        Some(format!(
            "step {number} failed, and a retry keeps that, since later steps have finished; \
             `lq runs retry --from {number}` makes it and them again"
        ))
    }

    /// Makes every step fail from now on, for a script that is to wind up.
    pub fn turn_away(&mut self) {
        refuse_connections(&self.listener);
        self.step.iter().for_each(|step| _ = step.socket.shutdown(std::net::Shutdown::Both));
    }
}

/// Says whether that was the step's last attempt.
pub fn record(run: &mut Run, value: Value, verdict: Verdict) -> Result<bool> {
    let kind = match verdict {
        Verdict::Succeeded => return run.record(&Outcome::Done(value)),
        Verdict::Failed => FailureKind::Transient,
        Verdict::FailedForGood => FailureKind::Permanent,
        Verdict::TimedOut { limit, may_retry } => {
            run.note_timeout(limit, may_retry);
            FailureKind::Transient
        }
    };
    run.record_failure(&value, kind)
}

fn signal(value: Option<Value>) -> Answer {
    let Some(Value { encoding, bytes, preview, .. }) = value else { return Answer::NoSignal };
    match encoding {
        Encoding::Pickle => {
            Answer::Invalid(format!("the signal, {preview}, is pickled; send JSON"))
        }
        _ => Answer::Signal { value: bytes.into(), is_json: encoding == Encoding::Json },
    }
}

pub fn overlap(run: &Run, how: &str) -> String {
    format!(
        "in run {:?}, {how}; steps cannot overlap, as with & or two in one pipeline: make them one \
         step, with `-- sh -c '...'`, or start them with `lq submit`",
        run.id()
    )
}

impl Request {
    fn name(&self) -> String {
        match self {
            Self::Command { name, .. } => format!("the step {name:?}"),
            Self::Receive { name, .. } => format!("the wait for {name:?}"),
            _ => "a sleep".into(),
        }
    }
}
