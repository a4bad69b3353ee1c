//! The keeper: a small process between `lq` and a job, which sees that nothing outlives the job.
//!
//! It adopts the job's orphans, so every process that the job starts stays its descendant. When its
//! socket closes, because `lq` wants that or has died, it kills them all. It keeps one job at a time,
//! and takes another only if nothing is left of the last.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::flag;
use signal_hook::low_level::pipe;

use super::link;
use crate::sys::child::Tether;
use crate::sys::family::{Reaped, adopt_orphans, die_with_us, reap, signal_descendants};
use crate::sys::poll::await_readable;
use crate::sys::process::{Signal, set_name, signal_group};
use crate::sys::signal::is_ignored;

/// The first argument, which makes `lq` a keeper.
pub const ROLE: &str = "[keeper]";
/// A process that is stuck in the kernel ends when it comes out, and is not waited for.
const TIME_TO_DIE: Duration = Duration::from_secs(5);

/// How to start a job.
#[derive(Default, Serialize, Deserialize)]
pub struct Launch {
    /// The file to execute, unless the first word is to be looked up.
    pub program: Option<PathBuf>,
    pub words: Vec<OsString>,
    pub directory: Option<PathBuf>,
    /// Changes to `lq`'s own environment, in order. `None` removes a variable.
    pub environment: Vec<(OsString, Option<OsString>)>,
}

impl Launch {
    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> &mut Self {
        self.environment.push((name.into(), Some(value.into())));
        self
    }

    pub fn unset(&mut self, name: impl Into<OsString>) -> &mut Self {
        self.environment.push((name.into(), None));
        self
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.program.as_deref().unwrap_or(self.words[0].as_ref()));
        command.arg0(&self.words[0]).args(&self.words[1..]);
        self.directory.as_ref().map(|directory| command.current_dir(directory));
        for (name, value) in &self.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Its stdin, stdout and stderr come along.
    Start { launch: Launch, is_in_the_foreground: bool },
    /// Ask all its processes to end.
    Terminate,
    /// Exit, and let them live.
    Leave,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// With the number of the error.
    NotStarted(i32),
    Exited {
        exit: Exit,
        is_alone: bool,
    },
    /// The last of the processes that it left behind has ended.
    Alone,
    /// The keeper has had a signal to stop, as from a job that means it for `lq`, its parent.
    Signalled,
}

/// How the job's first process ended, and what all that have ended so far have used.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Exit {
    pub raw_status: i32,
    pub cpu: Duration,
    pub peak_memory_bytes: u64,
}

/// Runs a keeper, whose stdin is its socket.
pub fn keep() -> io::Result<()> {
    // So that `pkill -9 lq` leaves it to clean up.
    set_name(c"keeper");
    adopt_orphans()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let ((bell, ringer), is_signalled) = (UnixStream::pair()?, Arc::<AtomicBool>::default());
    // A job inherits what is ignored, as under `nohup`, and not what is caught.
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT].into_iter().filter(|&it| !is_ignored(it)) {
        flag::register(signal, is_signalled.clone())?;
        pipe::register(signal, ringer.try_clone()?)?;
    }
    pipe::register(SIGCHLD, ringer)?;
    let mut job: Option<Job> = None;
    loop {
        let [has_an_order, has_rung] =
            await_readable([Some(socket.as_fd()), Some(bell.as_fd())], None)?;
        if has_rung {
            let _rings = (&bell).read(&mut [0; 64])?;
        }
        let news = job.as_mut().and_then(Job::reap);
        // Asked after reaping, so that a signal which a job sent is told before its end.
        if is_signalled.swap(false, SeqCst) {
            job.iter_mut().for_each(|job| job.is_signalled = true);
            link::send(&socket, &Report::Signalled, &[])?;
        }
        job.take_if(|job| job.is_over);
        news.map_or(Ok(()), |news| link::send(&socket, &news, &[]))?;
        if !has_an_order {
            continue;
        }
        match link::receive(&socket)? {
            (Order::Start { launch, is_in_the_foreground }, streams) => {
                match Job::start(&launch, streams, is_in_the_foreground) {
                    Ok(started) => job = Some(started),
                    Err(error) => {
                        let number = error.raw_os_error().unwrap_or(libc::EINVAL);
                        link::send(&socket, &Report::NotStarted(number), &[])?;
                    }
                }
            }
            (Order::Terminate, _) => job.iter().for_each(Job::terminate),
            (Order::Leave, _) => return job.map_or(Ok(()), Job::leave),
        }
    }
}

/// Dropping it kills all its processes, unless it is over.
struct Job {
    /// Until it has been reaped.
    first: Option<Child>,
    /// In the background, it kills the job's own group even if the keeper gets `kill -9`.
    tether: Option<Tether>,
    exit: Exit,
    is_signalled: bool,
    is_over: bool,
}

impl Job {
    fn start(
        launch: &Launch,
        streams: Vec<OwnedFd>,
        is_in_the_foreground: bool,
    ) -> io::Result<Self> {
        let too_few = |_| io::Error::from_raw_os_error(libc::EMFILE);
        let [stdin, stdout, stderr] = streams.try_into().map_err(too_few)?;
        let mut command = launch.command();
        command.stdin::<OwnedFd>(stdin).stdout(stdout).stderr(stderr);
        let (first, tether) = match is_in_the_foreground {
            true => (die_with_us(&mut command).spawn()?, None),
            false => Tether::spawn(command).map(|(child, tether)| (child, Some(tether)))?,
        };
        let exit = Exit::default();
        Ok(Self { first: Some(first), tether, exit, is_signalled: false, is_over: false })
    }

    /// Reaps those that have ended, and gives what there is to tell.
    fn reap(&mut self) -> Option<Report> {
        let mut has_exited = false;
        self.is_over = loop {
            match reap() {
                Reaped::Child { pid, status, cpu, peak_memory_bytes } => {
                    self.exit.cpu += cpu;
                    self.exit.peak_memory_bytes =
                        self.exit.peak_memory_bytes.max(peak_memory_bytes);
                    if self.first.take_if(|first| first.id() == pid).is_some() {
                        (self.exit.raw_status, has_exited) = (status.into_raw(), true);
                    }
                }
                Reaped::AllAreAlive => break false,
                Reaped::NoneAreLeft => break true,
            }
        };
        match has_exited {
            true => Some(Report::Exited { exit: self.exit, is_alone: self.is_over }),
            false => self.is_over.then_some(Report::Alone),
        }
    }

    fn terminate(&self) {
        // What reached the keeper in the foreground has reached the job. Another might cut its
        // cleanup short.
        let has_been_told = self.is_signalled && self.tether.is_none();
        if !has_been_told && !signal_descendants(&[Signal::TERM, Signal::CONT]) {
            self.first.iter().for_each(|first| signal_group(first, Signal::TERM));
        }
    }

    fn leave(mut self) -> io::Result<()> {
        self.is_over = true;
        self.tether.take().map_or(Ok(()), Tether::cut)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        drop(self.tether.take());
        let began = Instant::now();
        // One may fork while the others are being found, and its child is found the next time.
        while !self.is_over && signal_descendants(&[Signal::KILL]) && began.elapsed() < TIME_TO_DIE
        {
            thread::sleep(Duration::from_millis(1));
            self.reap();
        }
    }
}
