//! Questions, progress and Ctrl-C, at a real pseudo-terminal.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;

use crate::scratch::Scratch;
use crate::support::{Running, eventually};
use crate::work::GATED;

/// One command, in the foreground of a terminal of its own.
struct Terminal {
    process: Running,
    keyboard: File,
    screen: Vec<u8>,
}

impl Terminal {
    fn run(lq: &Scratch, command: &str) -> Self {
        let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
        let keyboard =
            File::options().read(true).write(true).custom_flags(flags).open("/dev/ptmx").unwrap();
        // SAFETY: the calls take only integers, and the new descriptor has no other owner.
        let device = unsafe {
            assert_eq!(libc::unlockpt(keyboard.as_raw_fd()), 0);
            let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
            let device = libc::ioctl(keyboard.as_raw_fd(), libc::TIOCGPTPEER, flags);
            assert!(device >= 0);
            OwnedFd::from_raw_fd(device)
        };
        let mut command = lq.command(&format!("exec {command}"));
        let copy = || device.try_clone().unwrap();
        command.env("TERM", "xterm").stdin(copy()).stdout(copy()).stderr(copy());
        // SAFETY: makes only system calls, which take integers.
        unsafe {
            command.pre_exec(|| {
                match libc::setsid() >= 0 && libc::ioctl(0, libc::TIOCSCTTY, 0) == 0 {
                    true => Ok(()),
                    false => Err(io::Error::last_os_error()),
                }
            })
        };
        Self { process: Running::start(&mut command), keyboard, screen: Vec::new() }
    }

    #[track_caller]
    fn await_text(&mut self, text: &str) {
        eventually(&format!("the terminal shows {text:?}"), || {
            // It ends in an error either way: nothing more for now, or the command has gone.
            let _ = self.keyboard.read_to_end(&mut self.screen);
            String::from_utf8_lossy(&self.screen).contains(text)
        });
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    fn status(mut self) -> Option<i32> {
        self.process.finish().code()
    }
}

#[test]
fn destroying_data_takes_a_yes() {
    for command in ["lq purge q", "lq rm q", "lq table delete t k"] {
        let lq = Scratch::new();
        let fill = || lq.ok("lq enqueue q; lq table put t k v");
        let is_whole = || lq.stats("q").ready > 0 && !lq.store.tables().unwrap().is_empty();
        fill();
        for (answer, status) in [("\n", 1), ("no\n", 1), ("\x04", 1), ("Y\n", 0)] {
            let mut terminal = Terminal::run(&lq, command);
            terminal.await_text("? [y/N] ");
            terminal.press(answer);
            assert_eq!((terminal.status(), is_whole()), (Some(status), status == 1), "{command}");
        }
        fill();
        assert_eq!(Terminal::run(&lq, &format!("{command} --yes")).status(), Some(0));
        assert!(!is_whole());
    }
}

#[test]
fn long_work_shows_progress_on_a_terminal_and_nowhere_else() {
    let lq = Scratch::new();
    lq.ok("seq 3 | lq enqueue q --lines; lq enqueue other");
    let _unseen = lq.start("lq work other --to r -- cat");
    eventually("the other worker is at work", || lq.stats("r").ready == 1);
    Terminal::run(&lq, "lq work q --to r -- cat").await_text("3 done");
    Terminal::run(&lq, "lq dequeue r --watch --into out").await_text("4 dequeued");
    assert_eq!(lq.read("log"), "");
}

#[test]
fn the_first_ctrl_c_lets_running_jobs_finish() {
    let lq = Scratch::new();
    lq.ok("seq 2 | lq enqueue q --lines");
    let mut terminal = Terminal::run(&lq, &format!("lq work q --to r -- {GATED}"));
    lq.await_text("runs", "started");
    terminal.press("\x03");
    terminal.await_text("finishing the running jobs");
    lq.ok("touch go");
    assert_eq!(terminal.status(), Some(0));
    assert_eq!((lq.bodies("r"), lq.attempts("q")), (vec!["1".into()], vec![1]));
}

#[test]
fn a_job_that_reads_the_terminal_fails_instead_of_hanging() {
    let lq = Scratch::new();
    lq.ok("lq enqueue q; lq config q max_attempts=1");
    assert_eq!(Terminal::run(&lq, "lq work q --until-empty -- cat /dev/tty").status(), Some(0));
    assert_eq!(lq.stats("q.dead").ready, 1);
}

#[test]
fn a_body_shown_on_a_terminal_ends_its_line() {
    let lq = Scratch::new();
    lq.ok(r"printf 'one\ntwo' | lq enqueue q");
    Terminal::run(&lq, "lq dequeue q").await_text("one\r\ntwo\r\n");
}

#[test]
fn prune_asks_first_and_a_result_cannot_steer_the_terminal() {
    let lq = Scratch::new();
    let result = queue::Value::new(queue::Encoding::Bytes, "\x1b[2Jgone");
    crate::runs::own(&lq, "r").finish(&queue::Outcome::Done(result)).unwrap();
    Terminal::run(&lq, "lq runs result r").await_text(r"\u{1b}[2Jgone");
    for (answer, is_kept) in [("n\n", true), ("y\n", false)] {
        let mut terminal = Terminal::run(&lq, "lq runs prune");
        terminal.await_text("Delete every run that has finished");
        terminal.press(answer);
        terminal.process.finish();
        assert_eq!(lq.store.run_info("r").is_ok(), is_kept);
    }
}
