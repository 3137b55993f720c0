//! Whose code a source file of Python or Java is, by its path.

/// The lowest in a stack says most to the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Authorship {
    User,
    /// It has no file: `python -c`, or text that a library has made and compiled.
    Text,
    Package,
    /// The language's own library.
    Standard,
}

const PACKAGE_FOLDERS: [&str; 2] = ["/site-packages/", "/dist-packages/"];
const STANDARD_FOLDERS: [&str; 2] = ["/lib/python3", "/lib64/python3"];
const STANDARD_STARTS: [&str; 6] = ["<frozen ", "java/", "javax/", "jdk/", "sun/", "com/sun/"];

impl Authorship {
    /// Python keeps a path in letters of one, two or four bytes.
    pub fn of<Letter: Copy + Into<u32>>(path: &[Letter]) -> Self {
        let is_at = |start: usize, text: &str| {
            let letters = path[start..].iter().take(text.len());
            letters.map(|&letter| letter.into()).eq(text.bytes().map(u32::from))
        };
        let slashes = || (0..path.len()).filter(|&at| path[at].into() == u32::from(b'/'));
        let has = |all: [&str; 2]| slashes().any(|at| all.iter().any(|folder| is_at(at, folder)));
        if has(PACKAGE_FOLDERS) || is_at(0, "<__array_function__") {
            Self::Package
        } else if has(STANDARD_FOLDERS) || STANDARD_STARTS.iter().any(|start| is_at(0, start)) {
            Self::Standard
        } else if is_at(0, "<") {
            Self::Text
        } else {
            Self::User
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Authorship::{self, *};

    #[test]
    fn a_path_tells_whose_code_it_is() {
        for (path, expected) in [
            ("/home/ada/site-packages.py", User),
            ("/srv/java/job.py", User),
            ("javalike/Tables.java", User),
            ("", User),
            ("<string>", Text),
            ("/opt/env/lib/python3.12/site-packages/numpy/_core/numeric.py", Package),
            ("/usr/lib/python3/dist-packages/pandas/core/frame.py", Package),
            ("/usr/lib64/python3.13/json/decoder.py", Standard),
            ("<frozen importlib._bootstrap>", Standard),
            ("java/util/Arrays.java", Standard),
        ] {
            assert_eq!(Authorship::of(path.as_bytes()), expected, "{path}");
        }
        assert_eq!(Authorship::of(&['表', '/', 'x'].map(u32::from)), User);
    }
}
