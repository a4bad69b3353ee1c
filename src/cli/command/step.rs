//! `lq step`. It never opens the store: the process that executes its script does.
//!
//! Output that the script captures is held back until the step is recorded. So nothing downstream acts
//! on an attempt that may not count, and a step there does not overlap with this one.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, io, mem, thread};

use clap::{ArgGroup, Args};

use super::protocol::{Answer, FileId, INSIDE_A_STEP, Request, SOCKET_VARIABLE, Verdict};
use super::redirection::{self, Watched};
use super::report::why_not_started;
use super::spec::Policy;
use super::stdin::Stdin;
use super::transcript::{MAX_CAPTURED_BYTES, Outlets, Recorder, TIMED_OUT, Transcript};
use crate::cli::output::{print, write_line};
use crate::cli::process::{
    self, BAD_INPUT, Ending, Launch, Process, Sink, Slot, Stream, Streams, link,
};
use crate::cli::signals::{Latch, cleaning_up};
use crate::cli::text;
use crate::error::IoContext;
use crate::runtime::Interruption;
use crate::sys::child::describe;
use crate::types::parse_duration;
use crate::{Error, FOREVER, Result, journal};

/// The statuses that a shell gives for a program that is missing, and for one that cannot be executed.
const NOT_FOUND: u8 = 127;
const NOT_EXECUTABLE: u8 = 126;

/// In a script, run a command once, however often the script is resumed
#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true))]
#[command(after_help = "\
The script must be run by `lq runs exec` or `lq submit`. When it is resumed, a step that had finished \
prints what it printed and exits as it did, without running. The status is 124 after --timeout.

Example:
  echo 'day=$(lq step today -- date); lq step --sleep 10ms; lq step -- echo \"$day\"' > report.sh
  lq runs exec --id report-1 -- sh -e report.sh")]
pub struct Step {
    /// Its name in the run's journal [default: the program's]
    #[arg(conflicts_with_all = ["sleep", "receive"])]
    name: Option<String>,
    /// Wait until this long after the script first came here
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, group = "what")]
    #[arg(conflicts_with_all = ["timeout", "retries", "backoff", "no_repeat"])]
    sleep: Option<Duration>,
    /// Wait for this signal, up to --timeout, and print its value
    #[arg(long, value_name = "SIGNAL", group = "what")]
    #[arg(conflicts_with_all = ["retries", "backoff", "no_repeat"])]
    receive: Option<String>,
    /// Print a signal that is a string as JSON too, with its quotes
    #[arg(long, conflicts_with_all = ["sleep", "command"])]
    quoted: bool,
    #[command(flatten)]
    policy: Policy,
    /// The command and its arguments, run with no shell
    #[arg(last = true, group = "what")]
    command: Vec<OsString>,
}

impl Step {
    pub fn run(self) -> Result<ExitCode> {
        let name = env::var(SOCKET_VARIABLE).map_err(|_| {
            Error::invalid("`lq step` works in a script that `lq runs exec` or `lq submit` runs")
        })?;
        if name == INSIDE_A_STEP {
            return self.run_plainly();
        }
        let socket =
            SocketAddr::from_abstract_name(name).and_then(|it| UnixStream::connect_addr(&it));
        let owner =
            Owner(socket.map_err(|_| {
                Error::invalid("the script is being ended, and takes no more steps")
            })?);
        let request = match (self.sleep, self.receive.clone()) {
            (Some(time), _) => Request::Sleep(time),
            (_, Some(name)) => {
                Request::Receive { name, timeout: self.policy.timeout.unwrap_or(FOREVER) }
            }
            _ => return self.run_command(owner).map(ExitCode::from),
        };
        match owner.ask(&request)? {
            Answer::Signal { value, is_json } => {
                let text = serde_json::from_slice(&value).ok().filter(|_| is_json && !self.quoted);
                let value = text.map_or(value.into_vec(), String::into_bytes);
                print(|out| write_line(out, &value)).map(|()| ExitCode::SUCCESS)
            }
            Answer::NoSignal => Ok(TIMED_OUT.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }

    /// Inside another step's command, it is a part of that step.
    fn run_plainly(self) -> Result<ExitCode> {
        if self.receive.is_some() || self.policy != Policy::default() {
            return Err(Error::invalid(
                "a step inside another can only sleep, or run a command with no flags",
            ));
        } else if let Some(time) = self.sleep {
            thread::sleep(time);
            return Ok(ExitCode::SUCCESS);
        }
        let program = &self.command[0];
        Err(Command::new(program).args(&self.command[1..]).exec())
            .cannot(format_args!("run {program:?}"))
    }

    fn run_command(&self, owner: Owner) -> Result<u8> {
        let name = self.name.clone().unwrap_or_else(|| text::escape(self.command[0].as_bytes()));
        let arguments = self.command.join("\0".as_ref()).into_encoded_bytes().into();
        let stdin = Stdin::now().cannot("examine stdin")?;
        let (policy, truncated) = (self.policy, redirection::truncated_files());
        let mut request = Request::Command { name, arguments, policy, truncated };
        let (mut transcript, mut captured) = (Transcript::default(), [false; 2]);
        loop {
            request = match owner.ask(&request)? {
                Answer::Execute { attempt, idempotency_key, script } => {
                    let mut launch = Launch { words: self.command.clone(), ..Launch::default() };
                    launch.set("LQ_ATTEMPT", attempt.to_string());
                    launch.set("LQ_IDEMPOTENCY_KEY", idempotency_key);
                    launch.set(SOCKET_VARIABLE, INSIDE_A_STEP);
                    let outlets = Outlets::of(&script);
                    let (made, request) =
                        self.attempt(launch, &stdin, outlets, Watched::new(script.truncated))?;
                    (transcript, captured) = (made, outlets.captured);
                    request
                }
                Answer::Replay { transcript: recorded, script } => {
                    transcript = journal::decode(&recorded)?;
                    let is_due = |stream: Stream| !transcript.has_been_appended(stream);
                    let outlets = Outlets::of(&script);
                    captured = Stream::BOTH.map(|it| outlets.captured[it as usize] && is_due(it));
                    replay(&transcript, &stdin, outlets, &script.truncated)?
                }
                _ => break,
            };
        }
        match transcript.print(captured) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(error).cannot("print the step's output")
            }
            _ => Ok(transcript.status),
        }
    }

    /// Gives what to tell the owner too.
    fn attempt(
        &self,
        launch: Launch,
        stdin: &Stdin,
        outlets: Outlets,
        watched: Watched,
    ) -> Result<(Transcript, Request)> {
        let ((streams, ending), consumed) =
            cleaning_up(|stop| stdin.measure(|stdin| self.execute(launch, stdin, outlets, stop)))?;
        let mut recorder = streams.drain()?;
        if recorder.transcript.is_incomplete(outlets.captured) {
            return Ok((Transcript::default(), too_long()));
        }
        let (status, cause) = self.status_and_cause(ending);
        let preview = recorder.last_words.briefly_after(&cause);
        let mut note =
            |line: &str| recorder.take(Stream::Stderr, format!("lq: {line}\n").as_bytes());
        if ending.and_then(Ending::status).is_none() {
            note(&cause);
        }
        let may_retry = stdin.can_be_read_again(consumed);
        if status != 0 && !may_retry && self.policy.retries > Some(0) {
            note("no retry follows, since a pipe cannot be read twice; give the step a file");
        }
        let verdict = match (self.policy.timeout.filter(|_| ending.is_none()), status) {
            (Some(limit), _) => Verdict::TimedOut { limit, may_retry },
            (_, 0) => Verdict::Succeeded,
            _ if may_retry && i32::from(status) != BAD_INPUT => Verdict::Failed,
            _ => Verdict::FailedForGood,
        };
        let mut transcript = mem::take(&mut recorder.transcript);
        (transcript.status, transcript.stdin, transcript.changes) =
            (status, consumed, watched.changes());
        transcript.appended_at = Stream::BOTH.map(redirection::appends_at);
        let preview = if status == 0 { transcript.preview() } else { preview };
        let request =
            Request::Ended { transcript: journal::encode(&transcript).into(), preview, verdict };
        Ok((transcript, request))
    }

    /// Runs the command once. Like `$(...)`, it ends when that has exited and its stdout has closed.
    /// It has no ending if it took too long, or printed too much.
    fn execute(
        &self,
        launch: Launch,
        stdin: BorrowedFd,
        outlets: Outlets,
        stop: &Latch,
    ) -> Result<(Streams<Recorder>, Option<Ending>)> {
        let (streams, [stdout, stderr]) = Streams::new(Recorder::new(outlets))?;
        // After 2>&1, only one pipe keeps the two in order.
        let is_merged = FileId::of(io::stdout()) == FileId::of(io::stderr());
        let set_stop = || stop.set();
        let mut slot = Slot::in_the_foreground(&set_stop);
        let files = [stdin, stdout.as_fd(), if is_merged { &stdout } else { &stderr }.as_fd()];
        let mut process = slot.start(launch, files)?;
        drop((stdout, stderr));
        let deadline = self.policy.timeout.and_then(|limit| Instant::now().checked_add(limit));
        let has_ended =
            |it: &Process| it.ending.is_some() && streams.open(Stream::Stdout).is_none();
        let is_too_long = || streams.sink().transcript.is_incomplete(outlets.captured);
        process.watch(&streams, (Some(stop), deadline), |it| has_ended(it) || is_too_long())?;
        let ending = process.ending.filter(|_| has_ended(&process));
        if process::is_stopping(stop, ending.and_then(Ending::status))? {
            process.wind_up(&streams)?;
            return Err(Interruption::Stopping.into());
        } else if ending.is_some() {
            process.leave();
        } else {
            process.wind_up(&streams)?;
        }
        Ok((streams, ending))
    }

    /// `None` is a timeout.
    fn status_and_cause(&self, ending: Option<Ending>) -> (u8, String) {
        match ending {
            Some(Ending::Exited(exit)) => {
                (process::shell_status(exit.status()), describe(exit.status()))
            }
            Some(Ending::NotStarted(number)) => {
                let status = if number == libc::ENOENT { NOT_FOUND } else { NOT_EXECUTABLE };
                (status, why_not_started(&self.command[0], None, number))
            }
            None => {
                let late = Interruption::Timeout(self.policy.timeout.unwrap_or_default());
                (TIMED_OUT, Error::from(late).to_string())
            }
        }
    }
}

/// Does all of a replay but print what is captured, and gives what to tell the owner.
fn replay(
    transcript: &Transcript,
    stdin: &Stdin,
    outlets: Outlets,
    truncated: &[OsString],
) -> Result<Request> {
    if transcript.is_incomplete(outlets.needed) {
        return Ok(too_long());
    } else if let Err(cause) = transcript.changes.iter().try_for_each(|it| it.replay(truncated)) {
        return Ok(Request::GiveUp(cause));
    }
    stdin.replay(transcript.stdin).cannot("read stdin")?;
    transcript.print(outlets.captured.map(|it| !it)).cannot("print the step's output")?;
    Ok(Request::Replayed)
}

fn too_long() -> Request {
    Request::GiveUp(format!(
        "printed more than the {MAX_CAPTURED_BYTES} bytes that can be replayed; have its command \
         write to a file, as with `-- sh -c '... > FILE'`"
    ))
}

/// The connection to the owner of the script's run.
struct Owner(UnixStream);

impl Owner {
    fn ask(&self, request: &Request) -> Result<Answer> {
        let answer = link::send(&self.0, request, &[]).and_then(|()| link::receive(&self.0));
        match answer
            .map_err(|_| Error::invalid("the step is not over, and its run has ended here"))?
            .0
        {
            Answer::Invalid(cause) => Err(Error::invalid(cause)),
            answer => Ok(answer),
        }
    }
}
