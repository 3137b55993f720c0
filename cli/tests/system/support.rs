//! Cases that are skipped, with the reason, where they cannot run; and the command under test.

use std::cmp::Reverse;
use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

pub const HMTT: &str = env!("CARGO_BIN_EXE_hmtt");

#[derive(Clone, Copy)]
pub enum Need {
    Root,
    /// QEMU and a guest kernel of this series, such as "6.1".
    Guest(&'static str),
    Program(&'static str),
    PythonModule(&'static str),
    /// How long the test takes on a slow machine. Such tests start first.
    Seconds(u64),
    /// Returns what is missing.
    Custom(fn() -> Option<String>),
}

impl Need {
    fn missing(self) -> Option<String> {
        let works = |command: &mut Command| command.output().is_ok_and(|out| out.status.success());
        match self {
            Self::Root => (!nix::unistd::geteuid().is_root()).then(|| "needs root".into()),
            Self::Guest(series) => (!works(hmtt().args(["setup", "--check", "--kernel", series])))
                .then(|| format!("needs a guest: hmtt setup --kernel {series}")),
            Self::Program(name) => {
                (!works(Command::new("which").arg(name))).then(|| format!("needs {name}"))
            }
            Self::PythonModule(name) => {
                let find =
                    "import importlib.util as u, sys; sys.exit(not u.find_spec(sys.argv[1]))";
                (!works(Command::new("python3").args(["-c", find, name])))
                    .then(|| format!("needs the Python module {name}"))
            }
            Self::Seconds(_) => None,
            Self::Custom(missing) => missing(),
        }
    }

    fn seconds(self) -> Option<u64> {
        if let Self::Seconds(seconds) = self { Some(seconds) } else { None }
    }
}

pub struct Case {
    pub name: &'static str,
    /// Gets an empty folder of its own, and fails by panicking.
    pub body: fn(&Path),
    pub needs: Vec<Need>,
}

/// `cases![plain_function, another: [Need::Root]]`
macro_rules! cases {
    ($($body:ident $(: [$($need:expr),*])?),* $(,)?) => {
        vec![$($crate::support::Case {
            name: stringify!($body),
            body: $body,
            needs: vec![$($($need),*)?],
        }),*]
    };
}
pub(crate) use cases;

pub fn run(areas: impl IntoIterator<Item = (&'static str, Vec<Case>)>) -> ! {
    let mut arguments = Arguments::from_args();
    // A spare thread uses the core of a test that sleeps, or waits for another's guest to boot.
    let cores = std::thread::available_parallelism().unwrap().get();
    arguments.test_threads.get_or_insert(if arguments.exact { 1 } else { cores + 1 });
    let mut all = Vec::new();
    for (area, cases) in areas {
        all.extend(cases.into_iter().map(|case| (format!("{area}::{}", case.name), case)));
    }
    // The longest come first, so that the short ones fill the gaps and all threads end together.
    all.sort_by_key(|(_, case)| Reverse(case.needs.iter().find_map(|need| need.seconds())));
    let is_alone = arguments.exact;
    let trials = all.into_iter().map(|(name, case)| {
        Trial::ignorable_test(name.clone(), move || attempt(&name, &case, is_alone))
    });
    libtest_mimic::run(&arguments, trials.collect()).exit()
}

fn attempt(full_name: &str, case: &Case, is_alone: bool) -> Result<Completion, Failed> {
    if let Some(reason) = case.needs.iter().find_map(|need| need.missing()) {
        return Ok(Completion::ignored_with(reason));
    }
    // A daemon follows all children of its process, so other tests must not start any there.
    if !is_alone && case.needs.iter().any(|need| matches!(need, Need::Root)) {
        let mut alone = Command::new(env::current_exe()?);
        let output = succeeds(alone.args(["--exact", full_name]));
        assert!(output.contains("ok. 1 passed"), "{output}");
    } else {
        // A failure leaves its files to be looked at.
        let folder = tempfile::TempDir::with_prefix(format!("hmtt-{}-", case.name))?.keep();
        (case.body)(&folder);
        std::fs::remove_dir_all(folder)?;
    }
    Ok(Completion::Completed)
}

pub fn hmtt() -> Command {
    Command::new(HMTT)
}

/// A file of the repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn output(command: &mut Command, should_succeed: bool) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert_eq!(
        output.status.success(),
        should_succeed,
        "{command:?}: {}\n{}{}",
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    output
}

/// The standard output of a command that must succeed.
pub fn succeeds(command: &mut Command) -> String {
    String::from_utf8_lossy(&output(command, true).stdout).into_owned()
}

/// The standard error of a command that must fail.
pub fn fails(command: &mut Command) -> String {
    String::from_utf8_lossy(&output(command, false).stderr).into_owned()
}

pub fn json(command: &mut Command) -> serde_json::Value {
    serde_json::from_str(&succeeds(command.arg("--json"))).unwrap()
}

/// Builds a C or C++ file of the repository into `folder`.
pub fn compile<A: AsRef<OsStr>>(folder: &Path, file: &str, flags: &[A]) -> PathBuf {
    let program = folder.join(Path::new(file).file_stem().unwrap());
    let mut compiler = Command::new(if file.ends_with(".c") { "cc" } else { "c++" });
    compiler.args(["-O2", "-g", "-pthread", "-o"]).arg(&program).arg(source(file)).args(flags);
    succeeds(&mut compiler);
    program
}

/// The limit is generous, as no test may depend on the machine's speed.
pub fn wait_until(what: &str, mut has_happened: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !has_happened() {
        assert!(start.elapsed().as_secs() < 300, "gave up waiting for {what}");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}
