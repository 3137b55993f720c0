//! Fits the daemon to the machine that it runs on: its marker window, its shim and its RAPL.

use std::ffi::OsString;

use hmtt_protocol::MarkerWindow;

use crate::module;
use crate::program::{Settings, ThreadMarkers};
use crate::{Detail, Error, Options, Rapl, Target, Tier, Window};

/// Readable by all, since a traced command may change its user.
const SHIM_FOLDER: &str = "/var/cache/hmtt";

/// What a user asks of a recording on this machine.
pub struct Setup {
    pub target: Target,
    /// The one that will be spawned, or empty.
    pub command: Vec<OsString>,
    pub detail: Detail,
    /// DMA is recorded anyway for the whole system, and where there are markers.
    pub dma: bool,
    pub tier: Option<Tier>,
    pub ring_size: Option<u64>,
    pub channel_mask: u64,
    /// Whether a card may be watching, so that a lack of markers deserves a warning.
    pub expects_card: bool,
}

impl Setup {
    pub fn options(&self) -> Result<Options, Error> {
        let mut options = Options::new(self.target.clone());
        let mut settings = Settings {
            by_hand: self.command.is_empty(),
            clients: self.target.clients(),
            ..Settings::default()
        };
        match module::open() {
            Ok(module) => {
                let layout = MarkerWindow::new(module.base, module.size, self.channel_mask)?;
                options.window =
                    Some(Window { layout, kernel_address: Some(module.kernel_address) });
                // The daemon holds the device open, which keeps the module loaded.
                settings.markers =
                    Some(ThreadMarkers { window: layout, file: module.device, offset: 0 });
            }
            Err(cause) if self.expects_card => {
                log::warn!("no markers, so a card's trace cannot be aligned: {cause}");
            }
            Err(cause) => log::info!("recording events without markers: {cause}"),
        }
        if self.detail.kernel_names && options.window.is_none() {
            log::warn!(
                "--kernel-names has no effect without markers: only a card sees the kernel's traffic"
            );
        }
        options.tier = self.tier;
        options.program = self.command.first().cloned();
        options.arguments = self.command.iter().skip(1).cloned().collect();
        options.ring_size = self.ring_size.unwrap_or(options.ring_size);
        options.dma = self.dma || self.target == Target::System || options.window.is_some();
        self.detail.apply(&mut options, SHIM_FOLDER.as_ref(), settings)?;
        options.sources.extend(Rapl::of_this_machine().map(|rapl| Box::new(rapl) as _));
        Ok(options)
    }
}
