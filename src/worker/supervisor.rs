//! Keeping a command-line worker's processes alive, and stopping them.
//!
//! Each process is the command started afresh, in a process group of its own, which the kernel kills
//! if the supervisor dies. Orders reach it through a socket and not as signals: a service manager
//! signals every process, and one SIGTERM would arrive as two.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};

use crate::backend::Backoff;
use crate::error::{IoContext, Result};
use crate::runtime::{Control, Logger, TIME_TO_HEED};
use crate::sys::child::{Tether, describe, pass_on};
use crate::sys::poll::await_any;
use crate::sys::signal::with_signals_blocked;

/// Tells a supervised process the descriptor of its socket.
pub const SUPERVISOR_VARIABLE: &str = "LQ_SUPERVISOR_SOCKET";
const STOP: u8 = b's';
const GIVE_BACK: u8 = b'g';
const READY: u8 = b'+';
const INTERRUPTED: i32 = 130;

/// Why a process is about to exit, if all is well.
#[derive(Clone, Copy)]
pub enum Farewell {
    Idle = b'i' as isize,
    /// It has had its share of runs.
    Retired = b'r' as isize,
    Stopped = b'x' as isize,
}

/// A supervised process's end of its socket.
pub struct Line(UnixStream);

impl Line {
    /// Says that the worker is ready, and obeys the supervisor from now on.
    pub fn open(socket: &UnixStream, control: &Arc<Control>) -> Result<Self> {
        let open = || {
            let (orders, control) = (socket.try_clone()?, Arc::downgrade(control));
            let obey = move || {
                for order in io::BufReader::new(orders).bytes().map_while(io::Result::ok) {
                    let Some(control) = control.upgrade() else { return };
                    if order == STOP { control.stop() } else { control.give_back() }
                }
            };
            with_signals_blocked(|| {
                thread::Builder::new().name("libqueue orders".into()).spawn(obey)
            })?;
            let mut line = socket.try_clone()?;
            line.write_all(&[READY]).map(|()| Self(line))
        };
        open().cannot("reach the supervisor")
    }

    pub fn say(&self, farewell: Farewell) {
        // If the supervisor has gone, this process is being killed.
        let _ = (&self.0).write_all(&[farewell as u8]);
    }
}

struct Process {
    child: Child,
    tether: Tether,
    socket: UnixStream,
    /// All that it has said.
    heard: Vec<u8>,
    has_hung_up: bool,
    /// Set once it has said farewell, since a thread that a job has left can keep it from exiting.
    kill_at: Option<Instant>,
}

impl Process {
    fn start(words: &[OsString]) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env(SUPERVISOR_VARIABLE, theirs.as_raw_fd().to_string());
        pass_on(&mut command, theirs.as_fd());
        let (child, tether) = Tether::spawn(command)?;
        socket.set_nonblocking(true)?;
        Ok(Self { child, tether, socket, heard: Vec::new(), has_hung_up: false, kill_at: None })
    }

    fn listen(&mut self) {
        let known = self.heard.len();
        let read = self.socket.read_to_end(&mut self.heard);
        if self.heard[known..].iter().any(|&word| word != READY) {
            self.kill_at = Some(Instant::now() + TIME_TO_HEED);
        }
        self.has_hung_up = !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
    }

    fn has_said(&self, word: u8) -> bool {
        self.heard.contains(&word)
    }
}

struct Supervisor<'s> {
    command: &'s [OsString],
    grace: Option<Duration>,
    processes: Vec<Process>,
    /// When each process that is wanted is to be started.
    vacancies: Vec<Instant>,
    /// How many are held back until the first is ready, so that a mistake is reported once.
    unstarted: usize,
    has_been_ready: bool,
    backoff: Backoff,
    is_stopping: bool,
    status: i32,
}

/// Keeps `count` processes of `command` alive, until they are idle or a signal stops them, and
/// gives the status to exit with. The first SIGTERM lets them finish, within `grace`. Another, or a
/// SIGINT, makes them give their work back.
///
/// The caller must catch those signals and SIGCHLD, and write the number of each to `signals`.
pub fn supervise(
    command: &[OsString],
    count: usize,
    grace: Option<Duration>,
    signals: &UnixStream,
) -> Result<i32> {
    let mut supervisor = Supervisor {
        command,
        grace,
        processes: Vec::new(),
        vacancies: vec![Instant::now()],
        unstarted: count.saturating_sub(1),
        has_been_ready: false,
        backoff: Backoff::default(),
        is_stopping: false,
        status: 0,
    };
    supervisor.run(signals).cannot("supervise the workers")?;
    Ok(supervisor.status)
}

impl Supervisor<'_> {
    fn run(&mut self, mut signals: &UnixStream) -> io::Result<()> {
        while !self.processes.is_empty() || !self.vacancies.is_empty() {
            let now = Instant::now();
            for _ in self.vacancies.extract_if(.., |at| *at <= now).collect::<Vec<_>>() {
                self.processes.push(Process::start(self.command)?);
            }
            for process in &mut self.processes {
                if process.kill_at.take_if(|at| *at <= now).is_some() {
                    log(&format!(
                        "worker process {} does not exit, and is killed",
                        process.child.id()
                    ));
                    process.child.kill()?;
                }
            }
            let kills = self.processes.iter().filter_map(|process| process.kill_at.as_ref());
            let next = self.vacancies.iter().chain(kills).min();
            let sockets =
                self.processes.iter().filter(|it| !it.has_hung_up).map(|it| it.socket.as_fd());
            let watched = Vec::from_iter([signals.as_fd()].into_iter().chain(sockets));
            if await_any(&watched, next.map(|at| at.saturating_duration_since(now)))?[0] {
                let mut numbers = [0; 64];
                let count = signals.read(&mut numbers)?;
                numbers[..count].iter().for_each(|&number| self.heed(number.into()));
            }
            self.look_at_the_processes()?;
        }
        Ok(())
    }

    fn heed(&mut self, signal: i32) {
        let (order, time) = match signal {
            SIGTERM if !self.is_stopping => (STOP, self.grace),
            SIGTERM | SIGINT => {
                self.status = if signal == SIGINT { INTERRUPTED } else { 1 };
                (GIVE_BACK, Some(Duration::ZERO))
            }
            _ => return,
        };
        log(if order == STOP {
            "stopping; signal again to give the work back"
        } else {
            "giving the work back"
        });
        self.is_stopping = true;
        self.vacancies.clear();
        let kill_at =
            time.and_then(|time| Instant::now().checked_add(time.saturating_add(TIME_TO_HEED)));
        for process in &mut self.processes {
            process.kill_at = process.kill_at.into_iter().chain(kill_at).min();
            // One that has gone needs no order.
            let _ = process.socket.write_all(&[order]);
        }
    }

    fn look_at_the_processes(&mut self) -> io::Result<()> {
        for mut process in std::mem::take(&mut self.processes) {
            let ended = process.child.try_wait()?;
            process.listen();
            if process.has_said(READY) && !self.is_stopping {
                self.has_been_ready = true;
                self.vacancies.extend(vec![Instant::now(); std::mem::take(&mut self.unstarted)]);
            }
            match ended {
                Some(status) => self.follow_up(process, status)?,
                None => self.processes.push(process),
            }
        }
        Ok(())
    }

    /// Dropping the process's tether kills whatever it has left running.
    fn follow_up(&mut self, process: Process, status: ExitStatus) -> io::Result<()> {
        let (pid, was_ready) = (process.child.id(), process.has_said(READY));
        let [is_idle, has_retired] =
            [Farewell::Idle, Farewell::Retired].map(|it| process.has_said(it as u8));
        if status.success() && (is_idle || has_retired || self.is_stopping) {
            process.tether.cut()?;
        }
        if self.is_stopping || is_idle {
            return Ok(());
        } else if !self.has_been_ready {
            if status.code().is_none() {
                log(&format!("the worker was {} as it started", describe(status)));
            }
            self.status = status.code().unwrap_or(1);
            return Ok(());
        } else if !has_retired {
            log(&format!(
                "worker process {pid} ended ({}), and is being replaced",
                describe(status)
            ));
        }
        // A run that kills its process backs off by itself, and must not hold up the others.
        let mut start_at = Instant::now();
        if was_ready {
            self.backoff = Backoff::default();
        } else {
            start_at += self.backoff.next_pause();
        }
        self.vacancies.push(start_at);
        Ok(())
    }
}

fn log(line: &str) {
    Logger::default().0(line);
}
