//! `--repeat`, which makes a set of runs for `compare`.

use std::path::Path;
use std::process::ExitCode;
use std::{fs, io};

use anyhow::ensure;
use hmtt_capture::set;
use nix::sys::stat::fstat;
use nix::unistd::{Whence, lseek};

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct Repeat {
    /// Run the command N times, into DIR/run-001 and so on, as a set for `hmtt compare`
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,
}

impl Repeat {
    pub fn is_set(self) -> bool {
        self.repeat.is_some()
    }

    /// Stops at the first run that fails, and gives its status.
    pub fn run(
        self,
        output: &Path,
        mut run: impl FnMut(&Path) -> anyhow::Result<ExitCode>,
    ) -> anyhow::Result<ExitCode> {
        let Some(runs) = self.repeat else { return run(output) };
        let shown = output.display();
        hmtt_files::Folder::ensure(output, 0o777)?;
        let empty = fs::read_dir(output)?.next().is_none();
        ensure!(empty, "{shown} is not empty: remove it, or choose another -o");
        let input = Input::find();
        for number in 1..=runs {
            input.rewind()?;
            log::info!("run {number} of {runs}");
            let status = run(&set::run(output, number))?;
            if status != ExitCode::SUCCESS {
                log::warn!("run {number} failed, so it is the last: remove it before comparing");
                return Ok(status);
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Where standard input stood, if it is a file: every run should read the same.
struct Input(Option<i64>);

impl Input {
    fn find() -> Self {
        let is_pipe =
            fstat(io::stdin()).is_ok_and(|found| found.st_mode & libc::S_IFMT == libc::S_IFIFO);
        if is_pipe {
            log::warn!("only the first run can read a pipe: if the program has input, use < FILE");
        }
        Self(lseek(io::stdin(), 0, Whence::SeekCur).ok())
    }

    fn rewind(&self) -> nix::Result<()> {
        self.0.map_or(Ok(()), |start| lseek(io::stdin(), start, Whence::SeekSet).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_lists_its_runs_in_order_and_ends_at_a_failure() {
        let folder = tempfile::tempdir().unwrap();
        let mut made = Vec::new();
        let repeat = Repeat { repeat: Some(2000) };
        let status = repeat.run(folder.path(), |run| {
            fs::create_dir(run)?;
            fs::write(run.join("manifest.json"), "")?;
            made.push(run.to_owned());
            Ok(ExitCode::from(if made.len() == 1002 { 3 } else { 0 }))
        });
        assert_eq!((status.unwrap(), made.len()), (ExitCode::from(3), 1002));
        assert_eq!(set::runs(folder.path()), made);
        assert_eq!(set::runs(&made[0]), made[..1]);
        assert!(repeat.run(folder.path(), |_| unreachable!()).is_err());
    }
}
