//! A folder with a store, in which to run shell scripts that use `lq`.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use queue::{Filter, Message, Stats, Store};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Running, attempt, eventually};

pub struct Scratch {
    pub store: Store,
    folder: TempDir,
}

impl Scratch {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { store: Store::open(folder.path().join("store")).unwrap(), folder }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, script: &str) -> Command {
        let built = Path::new(env!("CARGO_BIN_EXE_lq")).parent().unwrap();
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(&self.folder)
            .env("PATH", format!("{}:{}", built.display(), env::var("PATH").unwrap()))
            .env("LQ_STORE", self.path("store"))
            .stdin(Stdio::null());
        command
    }

    /// Runs `script`, and returns its status, stdout and stderr.
    pub fn run(&self, script: &str) -> (Option<i32>, String, String) {
        let (status, stdout, stderr) = attempt(&mut self.command(script));
        (status.code(), stdout, stderr)
    }

    /// The stdout of `script`, which must succeed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let (status, stdout, stderr) = self.run(script);
        assert_eq!(status, Some(0), "{script}\n{stderr}");
        stdout
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.ok(script)).unwrap()
    }

    /// Checks that `script` exits with `status`, prints no data, and gives `cause`.
    #[track_caller]
    pub fn fails(&self, script: &str, status: i32, cause: &str) {
        let (actual, stdout, stderr) = self.run(script);
        assert_eq!((actual, &*stdout), (Some(status), ""), "{script}\n{stderr}");
        assert!(stderr.contains(cause), "{script}\nexpected {cause:?} in: {stderr}");
    }

    /// Starts one command in the background, with its stderr in the file `log`.
    pub fn start(&self, command: &str) -> Running {
        Running::start(&mut self.command(&format!("exec {command} 2>>log")))
    }

    /// The contents of a file, or nothing if it is missing.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into()
    }

    #[track_caller]
    pub fn await_text(&self, name: &str, text: &str) {
        eventually(&format!("{name} holds {text:?}"), || self.read(name).contains(text));
    }

    /// The names in a folder, hidden ones too.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let name =
            |entry: io::Result<fs::DirEntry>| entry.unwrap().file_name().display().to_string();
        let mut names: Vec<_> = fs::read_dir(self.path(folder)).unwrap().map(name).collect();
        names.sort();
        names
    }

    pub fn stats(&self, queue: &str) -> Stats {
        self.store.stats(queue).unwrap()
    }

    pub fn messages(&self, queue: &str) -> Vec<Message> {
        self.store.peek(queue, &Filter::new(), None, usize::MAX).unwrap().messages
    }

    pub fn bodies(&self, queue: &str) -> Vec<String> {
        let text = |message: Message| String::from_utf8(message.body).unwrap();
        self.messages(queue).into_iter().map(text).collect()
    }

    /// The attempt that each unclaimed message would be on next.
    pub fn attempts(&self, queue: &str) -> Vec<u32> {
        self.messages(queue).iter().map(|message| message.attempt).collect()
    }
}

/// The letter that `ps` shows for a process, if there is one.
pub fn state_of(pid: impl std::fmt::Display) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

/// Stops `process` at a moment when it does not hold the store's lock, and so holds nobody up.
pub fn freeze(process: &Running, store: &Path) {
    let pid = process.id();
    // The lock is the first word of the index.
    let is_locked = || {
        let mut word = [0; 8];
        File::open(store.join("index")).unwrap().read_exact(&mut word).unwrap();
        word != [0; 8]
    };
    eventually("it stops outside the lock", || {
        process.signal(libc::SIGCONT);
        std::thread::yield_now();
        process.signal(libc::SIGSTOP);
        eventually("it stops", || state_of(pid) == Some('T'));
        !is_locked()
    });
}

/// Makes the kernel kill `command` outright at the first of these system calls: a crash on cue.
pub fn crash_at<'c>(command: &'c mut Command, calls: &[libc::c_long]) -> &'c mut Command {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, k, jt: 0, jf };
    let mut program = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &call in calls {
        program.push(step(BPF_JMP | BPF_JEQ, call as u32, 1));
        program.push(step(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0));
    }
    program.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let install = move || {
        let filter = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
        // SAFETY: the pointers are valid throughout the calls.
        let failed = unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) != 0
                || libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
                || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) != 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: `install` makes only system calls, and does not allocate.
    unsafe { command.pre_exec(install) }
}

/// The system calls that rename a file, and those that unlink one.
#[cfg(target_arch = "x86_64")]
pub const RENAME_AND_UNLINK: [&[libc::c_long]; 2] =
    [&[libc::SYS_rename, libc::SYS_renameat2], &[libc::SYS_unlink]];
#[cfg(not(target_arch = "x86_64"))]
pub const RENAME_AND_UNLINK: [&[libc::c_long]; 2] =
    [&[libc::SYS_renameat, libc::SYS_renameat2], &[libc::SYS_unlinkat]];
