//! `cargo xtask package`: a Debian package, laid out in `target/package/root` and then packed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::install;
use crate::shell::{build_hmtt, output, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/hmtt"),
    ("fish", "usr/share/fish/vendor_completions.d/hmtt.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_hmtt"),
];
/// They keep their paths, so that the manual's links work.
const MANUAL: [&str; 4] = ["README.md", "docs", "examples", "export/spark"];

struct Root(PathBuf);

pub fn build() -> Result<()> {
    install::packages(&[install::BASE, &["default-jdk-headless"]].concat())?;
    let hmtt = build_hmtt()?;
    let folder = std::path::absolute("target/package")?;
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let root = Root(folder.join("root"));
    root.add_command(&hmtt)?;
    root.add_libraries()?;
    root.add_manual()?;
    root.add_control(&folder)?;

    run(Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(&root.0))?;
    let package = folder.join(format!("hmtt_{VERSION}_amd64.deb"));
    let mut pack = Command::new("dpkg-deb");
    output(pack.args(["--root-owner-group", "-Zzstd", "--build"]).arg(&root.0).arg(&package))?;
    println!("{}", package.display());
    Ok(())
}

impl Root {
    /// Where a file goes, in a folder that then exists.
    fn place(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.0.join(path);
        fs::create_dir_all(path.parent().context("a file lies in a folder")?)?;
        Ok(path)
    }

    fn add_command(&self, hmtt: &Path) -> Result<()> {
        run(Command::new("install").arg("--strip").arg(hmtt).arg(self.place("usr/bin/hmtt")?))?;
        let unit = self.place("usr/lib/systemd/system/hmtt-record.service")?;
        fs::copy("sync-user/hmtt-record.service", unit)?;
        let module = self.place(format!("usr/src/hmtt-shim-{VERSION}"))?;
        run(Command::new(hmtt).args(["doctor", "--module-source"]).arg(module))?;

        let pages = self.0.join("usr/share/man");
        run(Command::new(hmtt).arg("man").arg(pages.join("man1")))?;
        run(Command::new("gzip").args(["--best", "--no-name", "--recursive"]).arg(pages))?;
        for (shell, path) in COMPLETIONS {
            fs::write(self.place(path)?, output(Command::new(hmtt).args(["completions", shell]))?)?;
        }
        Ok(())
    }

    fn add_libraries(&self) -> Result<()> {
        run(Command::new("hmtt-api/install.sh").args(["--java", "/usr"]).env("DESTDIR", &self.0))
    }

    fn add_manual(&self) -> Result<()> {
        fs::copy("LICENSE-MIT", self.place("usr/share/doc/hmtt/copyright")?)?;
        run(Command::new("cp")
            .args(["--recursive", "--parents"])
            .args(MANUAL)
            .arg(self.0.join("usr/share/doc/hmtt")))
    }

    fn add_control(&self, scratch: &Path) -> Result<()> {
        // `dpkg-shlibdeps` runs only beside a source package's control file.
        fs::create_dir(scratch.join("debian"))?;
        fs::write(scratch.join("debian/control"), "Source: hmtt\n")?;
        let mut needs = Command::new("dpkg-shlibdeps");
        needs.args(["-O", "--warnings=0", "root/usr/bin/hmtt", "root/usr/lib/libhmtt_api.so"]);
        let needs = output(needs.current_dir(scratch))?;
        let libraries = needs.trim().trim_start_matches("shlibs:Depends=");
        let usage = output(Command::new("du").arg("-sk").arg(&self.0))?;
        let size = usage.split('\t').next().unwrap_or_default();

        for source in ["control", "prerm.sh", "postrm.sh"] {
            let template = Path::new("xtask/debian").join(source);
            let text = fs::read_to_string(&template)?.replace("@VERSION@", VERSION);
            let file = self.place(format!("DEBIAN/{}", source.trim_end_matches(".sh")))?;
            fs::write(&file, text.replace("@LIBRARIES@", libraries).replace("@SIZE@", size))?;
            fs::set_permissions(file, fs::metadata(template)?.permissions())?;
        }
        Ok(())
    }
}
