//! Which kernel a guest gets.
//!
//! The default comes from the cache, else from the host, else from apt. For a series that the user
//! names, apt comes before the host, so that it means the same kernel on every machine.

use std::path::Path;

use hmtt_distribution::{Distribution, KERNEL};

use super::apt::{self, Offer};
use super::image::Kernel;
use super::release::{as_series, pick, usable_series};
use super::{cache, installed};
use crate::error::{Error, Result};
use crate::host::{Interrupted, cache_folder, lock};

enum Found {
    Ready(Kernel),
    Offered(Offer),
}

impl Kernel {
    /// `choice` is a series such as `6.12` or `7`, or the path of an image. Changes nothing.
    pub fn find(choice: Option<&Path>) -> Result<Self> {
        match look_for(choice)? {
            Found::Ready(kernel) => Ok(kernel),
            Found::Offered(Offer { release, .. }) => {
                Err(Error::KernelNotFetched { release, command: setup(choice.and_then(as_series)) })
            }
        }
    }

    /// Like [`Self::find`], but downloads a kernel that is missing. That needs no root.
    pub fn fetch(choice: Option<&Path>, interrupted: Interrupted) -> Result<Self> {
        let kernel = match look_for(choice)? {
            Found::Ready(kernel) => kernel,
            Found::Offered(offer) => {
                let folder = cache_folder("kernels")?;
                let _alone = lock(&folder, interrupted)?;
                let image = cache::image_in(&folder, &offer.release);
                if !image.exists() {
                    offer.download(&folder, interrupted)?;
                }
                Self::open(&image)?
            }
        };
        if choice.is_none() {
            cache::keep_as_default(&cache_folder("kernels")?, &kernel);
        }
        Ok(kernel)
    }
}

fn look_for(choice: Option<&Path>) -> Result<Found> {
    let series = choice.and_then(as_series);
    if let (Some(image), None) = (choice, series) {
        return Kernel::open(image).map(Found::Ready);
    }
    if let Some(kernel) = cache::find(&cache_folder("kernels")?, series)? {
        return Ok(Found::Ready(kernel));
    }
    let mut search = Search { series, reasons: Vec::new(), other_series: None };
    let places = match series {
        None => [Search::on_host, Search::in_apt],
        Some(_) => [Search::in_apt, Search::on_host],
    };
    let found = places.into_iter().find_map(|place| place(&mut search).transpose());
    found.unwrap_or_else(|| Err(search.failure()))
}

struct Search<'a> {
    series: Option<&'a str>,
    /// Why nothing has fitted so far.
    reasons: Vec<String>,
    /// The newest that apt offers instead.
    other_series: Option<String>,
}

impl Search<'_> {
    fn on_host(&mut self) -> Result<Option<Found>> {
        Ok(installed::find(self.series, &mut self.reasons)?.map(Found::Ready))
    }

    fn in_apt(&mut self) -> Result<Option<Found>> {
        let Some(offers) = apt::offers()? else {
            self.reasons.push("there is no apt".into());
            return Ok(None);
        };
        let releases: Vec<&str> = offers.iter().map(|offer| offer.release.as_str()).collect();
        if let Some(release) = pick(&releases, self.series).map(String::from) {
            return Ok(offers.into_iter().find(|it| it.release == release).map(Found::Offered));
        }
        let usable = usable_series(&releases);
        self.other_series = usable.last().map(|&series| series.into());
        self.reasons.push(match usable[..] {
            [] => "apt offers none".into(),
            _ => format!("apt offers only {}", usable.join(", ")),
        });
        Ok(None)
    }

    fn failure(self) -> Error {
        let fix = match (self.other_series, Distribution::of_host()) {
            (Some(other), _) => format!("take one of those, as with `--kernel {other}`"),
            (None, Distribution::Debian | Distribution::Ubuntu) => {
                format!("run `sudo apt-get update` and then `{}`", setup(self.series))
            }
            // Its package would be of whichever series it has today.
            (None, _) if self.series.is_some() => "leave out `--kernel`".into(),
            (None, distribution) => distribution.advice(&[KERNEL]),
        };
        let wanted = self.series.unwrap_or("6.1 or later").into();
        Error::NoKernel { wanted, reasons: self.reasons, fix }
    }
}

fn setup(series: Option<&str>) -> String {
    series.map_or("hmtt setup".into(), |series| format!("hmtt setup --kernel {series}"))
}
