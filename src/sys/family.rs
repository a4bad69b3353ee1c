//! All the processes that descend from this one, whatever group or session they have joined.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{io, mem};

use rustix::fs::{Mode, OFlags, openat};
use rustix::process::{self, Signal};

/// Makes this process the parent of each descendant that loses its own.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Has the kernel kill the process of `command` when the thread that starts it ends.
pub fn die_with_us(command: &mut Command) -> &mut Command {
    let tie = || Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: `tie` is one system call, and does not allocate.
    unsafe { command.pre_exec(tie) }
}

/// What a look at our children has found.
pub enum Reaped {
    /// One has ended. Its use of the machine includes that of the children that it waited for.
    Child {
        pid: u32,
        status: ExitStatus,
        cpu: Duration,
        peak_memory_bytes: u64,
    },
    AllAreAlive,
    NoneAreLeft,
}

/// Reaps any child that has ended, without waiting.
pub fn reap() -> Reaped {
    // SAFETY: all zeros is a valid `rusage`.
    let (mut status, mut usage) = (0, unsafe { mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are valid throughout the call.
    let pid = unsafe { libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage) };
    let time = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
    match pid {
        ..0 => Reaped::NoneAreLeft,
        0 => Reaped::AllAreAlive,
        pid => Reaped::Child {
            pid: pid as u32,
            status: ExitStatus::from_raw(status),
            cpu: time(usage.ru_utime) + time(usage.ru_stime),
            peak_memory_bytes: usage.ru_maxrss as u64 * 1024,
        },
    }
}

/// Sends `signals` to each descendant, parents first, and says whether it reached any.
///
/// A process is signalled through its directory in /proc, so that a number which has passed to
/// another does no harm. That also works with the /proc of an outer namespace.
pub fn signal_descendants(signals: &[Signal]) -> bool {
    let number = |name: &std::ffi::OsStr| name.to_str()?.parse::<u32>().ok();
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    for pid in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(pid) = number(&pid.file_name())
            && let Some((_, parent)) = open(pid)
        {
            children.entry(parent).or_default().push(pid);
        }
    }
    let ours = fs::read_link("/proc/self").ok().and_then(|link| number(link.as_os_str()));
    let (mut family, mut at) = (Vec::from_iter(ours), 0);
    while let Some(parent) = family.get(at) {
        family.extend(children.remove(parent).unwrap_or_default());
        at += 1;
    }
    let (members, mut has_reached_any) = (HashSet::<&u32>::from_iter(&family), false);
    let still_ours = |&pid: &u32| open(pid).filter(|(_, parent)| members.contains(parent));
    for (directory, _) in family.iter().skip(1).filter_map(still_ours) {
        for &signal in signals {
            has_reached_any |= process::pidfd_send_signal(&directory, signal).is_ok();
        }
    }
    has_reached_any
}

/// A process's directory, and its parent.
fn open(pid: u32) -> Option<(File, u32)> {
    let directory = File::open(format!("/proc/{pid}")).ok()?;
    let stat = openat(&directory, "stat", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut line = [0; 512];
    let length = rustix::io::read(stat, &mut line).ok()?;
    // The name before it can hold anything.
    let fields = line[..length].rsplit(|&byte| byte == b')').next()?;
    Some((directory, str::from_utf8(fields).ok()?.split_whitespace().nth(1)?.parse().ok()?))
}
