//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, and shares gdb's cache of them.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, io};

use tempfile::NamedTempFile;
use ureq::tls::TlsConfig;

/// In seconds: for a server to begin its answer, and for a whole file.
const TIMEOUT: (&str, u64) = ("DEBUGINFOD_TIMEOUT", 10);
const MAX_TIME: (&str, u64) = ("DEBUGINFOD_MAXTIME", 120);
const MAX_SIZE: (&str, u64) = ("DEBUGINFOD_MAXSIZE", 8 << 30);

pub struct Servers {
    /// Each with whether it has failed, after which it is not asked again.
    urls: Vec<(String, AtomicBool)>,
    agent: ureq::Agent,
    cache: Option<PathBuf>,
}

fn setting((name, default): (&str, u64)) -> u64 {
    let value = env::var(name).ok().and_then(|text| text.trim().parse().ok());
    value.filter(|value| *value > 0).unwrap_or(default)
}

fn seconds(limit: (&str, u64)) -> Option<Duration> {
    Some(Duration::from_secs(setting(limit).min(u32::MAX.into())))
}

impl Servers {
    pub fn from_environment() -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok().filter(|urls| !urls.trim().is_empty())?;
        // The other words, such as `ima:enforcing`, are settings for elfutils.
        let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let urls = urls.map(|url| {
            let scheme = if url.contains("://") { "" } else { "http://" };
            (format!("{scheme}{}", url.trim_end_matches('/')), AtomicBool::new(false))
        });
        #[allow(deprecated, reason = "only a large C library offers the post-quantum key exchange")]
        let ciphers = Arc::new(rustls::crypto::ring::default_provider());
        let agent = ureq::Agent::config_builder()
            .tls_config(TlsConfig::builder().unversioned_rustls_crypto_provider(ciphers).build())
            .timeout_resolve(seconds(TIMEOUT))
            .timeout_connect(seconds(TIMEOUT))
            .timeout_per_read(seconds(TIMEOUT))
            .timeout_global(seconds(MAX_TIME));
        let folder = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let caches = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
        let cache =
            folder("DEBUGINFOD_CACHE_PATH").or(caches.map(|it| it.join("debuginfod_client")));
        Some(Self { urls: urls.collect(), agent: agent.build().into(), cache })
    }

    /// The first debug file for that build id that passes `check`.
    pub fn fetch<T>(
        &self,
        id: &str,
        module: &Path,
        check: impl Fn(File) -> Option<T>,
    ) -> Option<T> {
        let cached = self.cache.as_ref().map(|cache| cache.join(id).join("debuginfo"));
        if let Some(found) =
            cached.as_ref().and_then(|it| check(super::open_regular(it, |_| true)?))
        {
            return Some(found);
        }
        let mut working = self.urls.iter().filter(|(_, failed)| !failed.load(Ordering::Relaxed));
        working.find_map(|(url, failed)| {
            let file = match self.download(&format!("{url}/buildid/{id}/debuginfo"), module) {
                Ok(file) => file,
                Err(ureq::Error::StatusCode(404)) => return None,
                Err(cause) => {
                    if !failed.swap(true, Ordering::Relaxed) {
                        log::warn!("giving up on the debuginfod server {url}: {cause}");
                    }
                    return None;
                }
            };
            let found = check(file.reopen().ok()?)?;
            if let Some(cached) = cached.as_ref().filter(|_| self.own_cache().is_some())
                && fs::create_dir_all(cached.parent()?).is_ok()
            {
                file.persist(cached).ok();
            }
            Some(found)
        })
    }

    fn download(&self, url: &str, module: &Path) -> Result<NamedTempFile, ureq::Error> {
        let body = self.agent.get(url).call()?.into_body();
        log::info!("downloading the debug information of {module:?}");
        let mut file = self.own_cache().map_or_else(NamedTempFile::new, NamedTempFile::new_in)?;
        io::copy(&mut body.into_with_config().limit(setting(MAX_SIZE)).reader(), &mut file)?;
        Ok(file)
    }

    /// Under `sudo -E` it is the user's, whose gdb could not write to folders that root has made.
    fn own_cache(&self) -> Option<&Path> {
        let cache = self.cache.as_deref()?;
        let owner = cache.ancestors().find_map(|folder| folder.metadata().ok())?.uid();
        (owner == nix::unistd::geteuid().as_raw() && fs::create_dir_all(cache).is_ok())
            .then_some(cache)
    }
}
