//! Cases that are skipped, with the reason, where they cannot run; and the command under test.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// Notes its arguments for `command_tree`, and then becomes [`HMTT_BINARY`].
pub const HMTT: &str = concat!(env!("CARGO_BIN_EXE_hmtt"), "-witness/hmtt");
/// For a test that needs the file itself. Calls of this do not count as tests of a flag.
pub const HMTT_BINARY: &str = env!("CARGO_BIN_EXE_hmtt");

#[derive(Clone, Copy)]
pub enum Need {
    Root,
    /// QEMU and a guest kernel of this series, such as "6.1".
    Guest(&'static str),
    /// What building a module for that guest takes.
    Headers(&'static str),
    Program(&'static str),
    PythonModule(&'static str),
    /// How long the test takes on a slow machine. Such tests start first.
    Seconds(u64),
    /// Returns what is missing. Some machines never have it, so `command_tree` does not wait for
    /// such a test: each of its flags needs another.
    Custom(fn() -> Option<String>),
}

impl Need {
    pub fn missing(self) -> Option<String> {
        let works = |command: &mut Command| command.output().is_ok_and(|out| out.status.success());
        match self {
            Self::Root => (!nix::unistd::geteuid().is_root()).then(|| "needs root".into()),
            Self::Guest(series) => {
                (!works(Command::new(HMTT_BINARY).args(["setup", "--check", "--kernel", series])))
                    .then(|| format!("needs a guest: hmtt setup --kernel {series}"))
            }
            Self::Headers(series) => kbuild(series)
                .is_none()
                .then(|| format!("needs headers: cargo xtask matrix --fetch linux-{series}")),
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

    pub fn seconds(self) -> Option<u64> {
        if let Self::Seconds(seconds) = self { Some(seconds) } else { None }
    }
}

/// The `make` for the modules of a guest's kernel, which xtask has put into the cache.
pub fn kbuild(series: &str) -> Option<PathBuf> {
    let kernel = hmtt_vm::Kernel::find(Some(Path::new(series))).ok()?;
    let make = format!("debian/headers-{}/make", kernel.release);
    kernel.image.ancestors().map(|folder| folder.join(&make)).find(|make| make.exists())
}

pub struct Case {
    pub name: String,
    /// Gets an empty folder of its own, and fails by panicking.
    pub body: Box<dyn Fn(&Path) + Send>,
    pub needs: Vec<Need>,
}

/// The newest release of this series is the newest kernel that is tested.
pub const NEWEST_KERNEL: &str = "7";

/// A case for each series in `HMTT_TEST_KERNELS`, or else for the oldest and the newest kernel.
/// `body` gets the series too. Each case needs that guest, and what `needs` adds for it.
pub fn on_each_kernel(
    name: &str,
    body: fn(&Path, &str),
    needs: impl Fn(&'static str) -> Vec<Need>,
) -> Vec<Case> {
    let all = std::env::var("HMTT_TEST_KERNELS").unwrap_or(format!("6.1,{NEWEST_KERNEL}")).leak();
    let case = |series: &'static str| Case {
        name: name_on_kernel(name, series),
        body: Box::new(move |folder| body(folder, series)),
        needs: [vec![Need::Guest(series)], needs(series)].concat(),
    };
    all.split(',').map(case).collect()
}

pub fn name_on_kernel(name: &str, series: &str) -> String {
    format!("{name}_on_linux_{}", series.replace('.', "_"))
}

/// `cases![plain_function, another: [Need::Root]]`
macro_rules! cases {
    ($($body:ident $(: [$($need:expr),*])?),* $(,)?) => {
        vec![$($crate::support::Case {
            name: stringify!($body).into(),
            body: Box::new($body),
            needs: vec![$($($need),*)?],
        }),*]
    };
}
pub(crate) use cases;

pub fn hmtt() -> Command {
    Command::new(HMTT)
}

/// A file of the repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The number of the first line of a file of the repository that has this text.
pub fn line_of(file: &str, text: &str) -> usize {
    let all = std::fs::read_to_string(source(file)).unwrap();
    1 + all.lines().position(|line| line.contains(text)).unwrap()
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

pub fn compile_with_api(folder: &Path, file: &str) -> PathBuf {
    // Cargo builds the library beside the tests.
    let library = std::env::current_exe().unwrap().with_file_name("libhmtt_api.a");
    compile(
        folder,
        file,
        &[Path::new("-fno-builtin"), Path::new("-I"), &source("hmtt-api/include"), &library],
    )
}

pub struct Capture(pub PathBuf);

impl Capture {
    /// `words` follow `hmtt run -o NAME`.
    pub fn of(folder: &Path, name: &str, words: &str) -> Self {
        succeeds(hmtt().current_dir(folder).args(["run", "-o", name]).args(words.split(' ')));
        Self(folder.join(name))
    }

    pub fn ask(&self, words: &str) -> serde_json::Value {
        json(hmtt().args(words.split(' ')).arg(&self.0))
    }

    pub fn text(&self, words: &str) -> String {
        succeeds(hmtt().args(words.split(' ')).arg(&self.0))
    }
}
