//! Shell completions and man pages, both made from the definitions that `--help` prints.

use std::path::PathBuf;

use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;

use super::{Cli, output};
use crate::Result;
use crate::error::IoContext;

/// Print a script that lets a shell complete commands and flags
#[derive(Args)]
#[command(after_help = "\
`make install` installs those for bash, zsh and fish.

Example:
  lq completions bash > lq.bash")]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "lq", &mut script);
        output::print(|out| out.write_all(&script))
    }
}

/// Write a man page for lq and for each of its commands
#[derive(Args)]
#[command(after_help = "\
`make install` installs them.

Example:
  lq man-pages man/man1")]
pub struct ManPages {
    /// Where to put them
    directory: PathBuf,
}

impl ManPages {
    pub fn run(self) -> Result<()> {
        let (directory, mut lq) = (&self.directory, Cli::command().disable_help_subcommand(true));
        lq.build();
        (std::fs::create_dir_all(directory))
            .and_then(|()| clap_mangen::generate_to(with_usage_of_help(lq), directory))
            .cannot(format_args!("write in {directory:?}"))
    }
}

/// The synopsis that `clap_mangen` makes by itself leaves out a `--` that a command needs.
fn with_usage_of_help(mut command: Command) -> Command {
    let usage = command.render_usage().to_string();
    command.override_usage(usage.replacen("Usage:", "", 1)).mut_subcommands(with_usage_of_help)
}
