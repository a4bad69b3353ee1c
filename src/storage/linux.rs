//! Everything that is particular to Linux, as safe functions.

use std::cell::Cell;
use std::fs::{self, File};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, Once};
use std::time::Duration;
use std::{io, mem, ptr};

use crate::mutex::lock;

fn check(status: libc::c_int) -> io::Result<libc::c_int> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec.max(0) as u64, time.tv_nsec as u32)
}

/// Time since 1970, which an operator can step either way.
pub fn wall_clock() -> Duration {
    read_clock(libc::CLOCK_REALTIME)
}

/// Time since boot, including suspension. It never steps.
pub fn boot_clock() -> Duration {
    read_clock(libc::CLOCK_BOOTTIME)
}

/// Bytes that differ from each boot to the next.
pub fn boot_id() -> io::Result<Vec<u8>> {
    fs::read("/proc/sys/kernel/random/boot_id")
}

/// Gives `range` real blocks, so that writing there cannot run out of space.
pub fn allocate(file: &File, range: Range<u64>) -> io::Result<()> {
    let length = range.end - range.start;
    loop {
        // SAFETY: takes only integers.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), range.start as _, length as _) } {
            0 => return Ok(()),
            libc::EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
}

/// Keeps a descriptor that somebody else opened from leaking into programs that we run.
pub fn close_on_exec(descriptor: RawFd) -> io::Result<()> {
    // SAFETY: takes only integers.
    check(unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) }).map(drop)
}

/// Fills whichever of stdin, stdout and stderr are closed, until the result is dropped.
///
/// A file of ours would otherwise get one of their numbers, and all that the program prints.
pub fn plug_closed_streams() -> Vec<File> {
    let plugs = std::iter::from_fn(|| File::open("/dev/null").ok());
    plugs.take_while(|plug| plug.as_raw_fd() <= libc::STDERR_FILENO).collect()
}

/// The name of the file system under `path`, if other machines may be using it too.
pub fn network_file_system(path: &Path) -> io::Result<Option<String>> {
    let file = File::open(path)?;
    // SAFETY: `statfs` is plain integers, for which zero is valid.
    let mut info: libc::statfs = unsafe { mem::zeroed() };
    // SAFETY: `info` is valid for the write.
    check(unsafe { libc::fstatfs(file.as_raw_fd(), &mut info) })?;
    let name = match info.f_type as u32 {
        0x6969 => "NFS",
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => "SMB",
        0x0102_1997 => "9P",
        0x00c3_6400 => "Ceph",
        0x5346_414f | 0x6b41_4653 => "AFS",
        0x7375_7245 => "Coda",
        0x0116_1970 => "GFS2",
        0x7461_636f => "OCFS2",
        0x0bd0_0bd0 => "Lustre",
        0x4750_4653 => "GPFS",
        0x1983_0326 => "BeeGFS",
        0x786f_4256 => "vboxsf",
        0x6573_5546 => return remote_fuse_type(file.metadata()?.dev()),
        _ => return Ok(None),
    };
    Ok(Some(name.into()))
}

/// FUSE can hide anything, so only the types that are known to be local pass.
fn remote_fuse_type(device: u64) -> io::Result<Option<String>> {
    let device = format!("{}:{}", libc::major(device), libc::minor(device));
    let mounts = fs::read("/proc/self/mountinfo")?;
    let mounts = String::from_utf8_lossy(&mounts);
    let name = (mounts.lines().find(|mount| mount.split(' ').nth(2) == Some(&device)))
        .and_then(|mount| mount.split_once(" - ")?.1.split(' ').next())
        .unwrap_or("fuse");
    Ok((!["fuseblk", "fuse.fuse-overlayfs"].contains(&name)).then(|| name.into()))
}

/// A word that processes can sleep on. The kernel compares its low 32 bits.
pub trait Futex {
    fn address(&self) -> *const u32;

    /// Sleeps while the word is `expected`, until a wake whose mask shares a bit with `mask`.
    /// May return early for no reason.
    fn sleep(&self, expected: u32, mask: u32, timeout: Duration) {
        let until = read_clock(libc::CLOCK_MONOTONIC) + timeout.min(Duration::from_secs(3600));
        let until =
            libc::timespec { tv_sec: until.as_secs() as _, tv_nsec: until.subsec_nanos() as _ };
        futex(self.address(), libc::FUTEX_WAIT_BITSET, expected, &until, mask);
    }

    /// Wakes at most `count` sleepers. Safe in a signal handler.
    fn wake(&self, count: i32, mask: u32) {
        futex(self.address(), libc::FUTEX_WAKE_BITSET, count as u32, ptr::null(), mask);
    }
}

/// The mask that every sleeper matches.
pub const ANYONE: u32 = u32::MAX;

/// Wakes the sleepers of `mask`, and changes the word for whoever is just about to sleep.
pub fn ring(bell: &AtomicU32, mask: u32) {
    bell.fetch_add(1, SeqCst);
    bell.wake(i32::MAX, mask);
}

fn futex(word: *const u32, call: i32, value: u32, until: *const libc::timespec, mask: u32) {
    // SAFETY: these two calls only read through the pointers, and the kernel checks both.
    unsafe { libc::syscall(libc::SYS_futex, word, call, value, until, ptr::null::<u32>(), mask) };
}

impl Futex for AtomicU32 {
    fn address(&self) -> *const u32 {
        self.as_ptr()
    }
}

impl Futex for AtomicU64 {
    fn address(&self) -> *const u32 {
        self.as_ptr().cast::<u32>().wrapping_add(usize::from(cfg!(target_endian = "big")))
    }
}

/// A descriptor that `poll` finds readable while its count is above zero.
pub fn event_counter() -> io::Result<File> {
    // SAFETY: takes only integers.
    let descriptor = check(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) })?;
    // SAFETY: it was just made, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

/// Runs `start` with signals blocked. A thread made there never takes the host program's signals.
pub fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: zero is a valid `sigset_t`, and both sets outlive the calls that use them.
    unsafe {
        let (mut all, mut before) = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        started
    }
}

/// Whether the other end of `socket` has closed it, even if bytes are still to be read.
pub fn has_hung_up(socket: &impl AsRawFd) -> bool {
    let mut watched = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLRDHUP, revents: 0 };
    // SAFETY: `watched` is one valid entry.
    unsafe { libc::poll(&mut watched, 1, 0) > 0 }
}

/// Keeps the terminal's Ctrl-C from `command`, which can still ask there for a password.
pub fn shield_from_ctrl_c(command: &mut Command) -> &mut Command {
    // SAFETY: `signal` is async-signal-safe, and installs no handler here.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_IGN);
            Ok(())
        })
    }
}

static FORK_DEPTH: AtomicU32 = AtomicU32::new(0);
/// The descriptors of every `Uninherited` that this copy of the library has open.
static UNINHERITED: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    /// Holds `UNINHERITED` across a fork, so that the child gets the whole list.
    static FORKING: Cell<Option<MutexGuard<'static, Vec<RawFd>>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    let _ = FORKING.try_with(|forking| forking.set(Some(lock(&UNINHERITED))));
}

extern "C" fn after_fork_in_parent() {
    let _ = FORKING.try_with(Cell::take);
}

extern "C" fn after_fork_in_child() {
    FORK_DEPTH.fetch_add(1, Relaxed);
    if let Ok(Some(mut descriptors)) = FORKING.try_with(Cell::take) {
        for descriptor in descriptors.drain(..) {
            // SAFETY: its `Uninherited` sees the new fork depth, and never uses it again.
            unsafe { libc::close(descriptor) };
        }
    }
}

/// Tells the process that made a value from the children that inherit it, with no system call.
#[derive(Clone, Copy, Debug)]
pub struct Birthplace(u32);

impl Birthplace {
    pub fn here() -> Self {
        Self(FORK_DEPTH.load(Relaxed))
    }

    pub fn is_here(self) -> bool {
        self.0 == FORK_DEPTH.load(Relaxed)
    }
}

/// A descriptor that a forked child closes at once, so that it can neither use nor keep alive
/// what the descriptor stands for.
pub struct Uninherited<T: AsRawFd> {
    owner: ManuallyDrop<T>,
    birthplace: Birthplace,
}

impl<T: AsRawFd> Uninherited<T> {
    /// No thread can fork while `open` runs.
    pub fn new(open: impl FnOnce() -> io::Result<T>) -> io::Result<Self> {
        static HANDLERS: Once = Once::new();
        // SAFETY: the handlers do not unwind, and the C library forgets them at `dlclose`.
        HANDLERS.call_once(|| unsafe {
            libc::pthread_atfork(
                Some(before_fork),
                Some(after_fork_in_parent),
                Some(after_fork_in_child),
            );
        });
        let mut descriptors = lock(&UNINHERITED);
        let owner = ManuallyDrop::new(open()?);
        descriptors.push(owner.as_raw_fd());
        Ok(Self { owner, birthplace: Birthplace::here() })
    }

    pub fn get(&self) -> io::Result<&T> {
        match self.birthplace.is_here() {
            true => Ok(&self.owner),
            false => Err(io::Error::from_raw_os_error(libc::EBADF)),
        }
    }
}

impl<T: AsRawFd> Drop for Uninherited<T> {
    fn drop(&mut self) {
        if self.birthplace.is_here() {
            let mut descriptors = lock(&UNINHERITED);
            descriptors.retain(|&other| other != self.owner.as_raw_fd());
            // SAFETY: nothing uses it afterwards, and it is off the list that a child closes.
            unsafe { ManuallyDrop::drop(&mut self.owner) };
        }
    }
}

/// One open description of a file, whose byte locks last until it is dropped or the process ends.
/// A forked child can neither end the locks nor keep them alive.
pub struct LockFile(Uninherited<File>);

impl LockFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        Uninherited::new(|| File::options().read(true).write(true).open(path)).map(Self)
    }

    /// Locks `bytes`, unless another description holds one of them.
    pub fn try_lock(&self, bytes: Range<u64>) -> io::Result<bool> {
        match self.request(libc::F_OFD_SETLK, libc::F_WRLCK, bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub fn unlock(&self, bytes: Range<u64>) -> io::Result<()> {
        self.request(libc::F_OFD_SETLK, libc::F_UNLCK, bytes).map(drop)
    }

    /// The end of some lock that another description holds among `bytes`.
    pub fn end_of_lock_in(&self, bytes: Range<u64>) -> io::Result<Option<u64>> {
        let found = self.request(libc::F_OFD_GETLK, libc::F_RDLCK, bytes)?;
        let end = if found.l_len == 0 { i64::MAX } else { found.l_start + found.l_len };
        Ok((i32::from(found.l_type) != libc::F_UNLCK).then_some(end as u64))
    }

    fn request(&self, command: i32, kind: i32, bytes: Range<u64>) -> io::Result<libc::flock> {
        let mut lock = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: bytes.start as _,
            l_len: (bytes.end - bytes.start) as _,
            l_pid: 0,
        };
        // SAFETY: `lock` is what these commands take, and is valid for reading and writing.
        check(unsafe { libc::fcntl(self.0.get()?.as_raw_fd(), command, &mut lock) })?;
        Ok(lock)
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // A child that is between fork and exec shares the description for a moment.
        let _ = self.unlock(0..0);
    }
}
