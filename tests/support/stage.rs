//! Running part of a test in other processes.
//!
//! An actor is this same test, started again: there `Stage::new` plays the part and never returns.

#![allow(dead_code, reason = "each test program uses only some of this")]

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, thread};

use queue::{OpenOptions, Store};
use tempfile::TempDir;

use crate::support::{Running, eventually};

/// What marks a line that a child says, among the output of the test harness.
pub const CUE: &str = "cue: ";

/// Words of the shared file, by their offsets.
#[derive(Clone, Copy)]
pub enum Word {
    SyncLock = 64,
    Dirty = 128,
    Written = 152,
}

pub struct Stage {
    scratch: TempDir,
    /// These tests fill the machine, and some promise progress: they take turns.
    _turn: MutexGuard<'static, ()>,
}

impl Stage {
    /// `part` is given the store's path and its actor's role.
    pub fn new(part: fn(&Path, &str)) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        if let (Some(path), Ok(role)) = (env::var_os("ACTOR_STORE"), env::var("ACTOR_ROLE")) {
            part(path.as_ref(), &role);
            std::process::exit(0);
        }
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Self { scratch: tempfile::tempdir().unwrap(), _turn }
    }

    pub fn path(&self) -> PathBuf {
        self.scratch.path().join("store")
    }

    /// Lets the next test begin. The store lasts as long as the result.
    pub fn step_aside(self) -> TempDir {
        self.scratch
    }

    pub fn store(&self) -> Store {
        unsynced(&self.path())
    }

    pub fn actor(&self, role: impl ToString) -> Actor {
        self.actor_under(&["env"], role)
    }

    /// Starts an actor through another program, such as `unshare`.
    pub fn actor_under(&self, wrapper: &[&str], role: impl ToString) -> Actor {
        let mut process = Running::start(
            Command::new(wrapper[0])
                .args(&wrapper[1..])
                .arg(env::current_exe().unwrap())
                .args(["--exact", "--nocapture", thread::current().name().unwrap()])
                .env("ACTOR_STORE", self.path())
                .env("ACTOR_ROLE", role.to_string())
                .stdin(Stdio::piped())
                .stdout(Stdio::piped()),
        );
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Actor { process, lines }
    }

    pub fn read(&self, word: Word) -> u64 {
        let mut bytes = [0; 8];
        File::open(self.path().join("index"))
            .unwrap()
            .read_exact_at(&mut bytes, word as u64)
            .unwrap();
        u64::from_ne_bytes(bytes)
    }

    /// Stops `victim` again and again, until `word` stays set because it has stopped, and kills it.
    pub fn kill_while_set(&self, victim: Actor, word: Word) {
        let threads = PathBuf::from(format!("/proc/{}/task", victim.process.id()));
        let is_stopped = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("status"))
                .is_ok_and(|status| status.contains("stopped"))
        };
        eventually("the victim is caught in the act", || {
            victim.process.signal(libc::SIGSTOP);
            eventually("it stops", || fs::read_dir(&threads).unwrap().flatten().all(is_stopped));
            let seen = (self.read(word), self.read(Word::Written));
            let is_caught = seen.0 != 0
                && (0..20).all(|_| {
                    thread::sleep(std::time::Duration::from_millis(5));
                    (self.read(word), self.read(Word::Written)) == seen
                });
            if !is_caught {
                victim.process.signal(libc::SIGCONT);
            }
            is_caught
        });
    }
}

/// Dropping one kills it with -9.
pub struct Actor {
    pub process: Running,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Actor {
    /// The next thing that the actor gives to `say`.
    #[track_caller]
    pub fn hear(&mut self) -> String {
        self.try_to_hear().expect("the actor ended without a word")
    }

    pub fn try_to_hear(&mut self) -> Option<String> {
        self.lines.by_ref().flatten().find_map(|line| Some(line.split_once(CUE)?.1.to_owned()))
    }

    /// Ends the actor's `await_dismissal`.
    pub fn dismiss(&mut self) {
        self.process.stdin.take();
    }

    #[track_caller]
    pub fn finish(mut self) {
        self.dismiss();
        assert!(self.process.finish().success(), "the actor failed");
    }
}

pub fn say(words: impl std::fmt::Display) {
    println!("{CUE}{words}");
}

pub fn await_dismissal() {
    std::io::stdin().lines().count();
}

/// Calls `work` over and over until the actor is dismissed.
pub fn until_dismissed(mut work: impl FnMut()) {
    let dismissal = thread::spawn(await_dismissal);
    while !dismissal.is_finished() {
        work();
    }
}

pub fn unsynced(path: &Path) -> Store {
    OpenOptions::new().sync(false).open(path).unwrap()
}
