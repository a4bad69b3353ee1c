//! Building and running C programs against the library as `make` stages it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use queue::{Filter, Store};
use tempfile::TempDir;

use crate::support::attempt;

pub const C99: &str = "-std=c99";
pub const WARNINGS: [&str; 5] = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"];

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

/// `make` for the debug build. It leaves `lq` to cargo, which has built it for this test run.
pub fn make() -> Command {
    let mut make = Command::new("make");
    make.current_dir(repository()).env_remove("MAKEFLAGS").env("CARGO_TARGET_DIR", target());
    make.arg("PROFILE=debug").arg("--old-file").arg(target().join("stage-debug/bin/lq"));
    make
}

/// Relative where it can be, since make cannot have a space in the name of a target.
fn target() -> &'static Path {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    target.strip_prefix(repository()).unwrap_or(target)
}

/// The folder with `bin`, `include` and `lib`, brought up to date.
pub static STAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    // Some test runners give each test a process of its own.
    let turn = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("stage.lock")).unwrap();
    turn.lock().unwrap();
    let built = make().arg("library").output().expect("cannot run make");
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let stage = repository().join(target()).join("stage-debug");
    let mut install = Command::new("install");
    run(install.args(["-D", "--compare", env!("CARGO_BIN_EXE_lq")]).arg(stage.join("bin/lq")));
    stage
});

/// Runs `command`, which must succeed, and returns its output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let (status, stdout, stderr) = attempt(command);
    assert!(status.success(), "{command:?} ended with {status}\n{stdout}{stderr}");
    stdout
}

/// A scratch directory, where programs are built and run, and keep their store in `spool`.
pub struct Workshop(TempDir);

impl Workshop {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn store(&self) -> Store {
        Store::open(self.path("spool")).unwrap()
    }

    /// The bodies of the unclaimed messages of `queue`, in order.
    pub fn bodies(&self, queue: &str) -> Vec<String> {
        let page = self.store().peek(queue, &Filter::new(), None, usize::MAX).unwrap();
        page.messages.into_iter().map(|message| String::from_utf8(message.body).unwrap()).collect()
    }

    /// Builds a C source file of the repository with the shared library.
    pub fn build(&self, source: impl AsRef<Path>) -> PathBuf {
        self.build_with("cc", source, &self.shared_library())
    }

    pub fn build_with(
        &self,
        compiler: &str,
        source: impl AsRef<Path>,
        libraries: &[OsString],
    ) -> PathBuf {
        let source = repository().join(source);
        let program = self.path(source.file_stem().unwrap());
        let mut command = Command::new(compiler);
        command.args(WARNINGS).args((compiler == "cc").then_some(C99)).args(["-g", "-pthread"]);
        command.arg("-I").arg(STAGE.join("include")).arg(source).args(libraries);
        run(command.arg("-o").arg(&program));
        program
    }

    pub fn shared_library(&self) -> Vec<OsString> {
        vec![STAGE.join("lib/libqueue.so").into()]
    }

    pub fn static_library(&self) -> Vec<OsString> {
        vec![STAGE.join("lib/libqueue.a").into(), "-ldl".into(), "-lm".into()]
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env("LQ_STORE", self.path("spool"));
        command.env("LD_LIBRARY_PATH", STAGE.join("lib"));
        command
    }

    /// Like `command`, but any bad access or leak makes the program fail.
    pub fn under_valgrind(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command("valgrind");
        command.args(["--quiet", "--error-exitcode=99", "--leak-check=full"]);
        // Rust's handle on the main thread lasts for ever, and looks "possibly lost".
        command
            .args(["--show-leak-kinds=definite", "--errors-for-leak-kinds=definite"])
            .arg(program);
        command
    }
}
