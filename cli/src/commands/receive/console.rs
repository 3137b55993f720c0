//! What the operator asks of a running receiver, by typing or with a signal.

use std::io::{self, BufRead, Read};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use hmtt_files::quantity::address_range;
use hmtt_receiver::Order;
use nix::sys::signal::SigSet;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

const MAX_LINE: u64 = 4096;

pub struct Console(mpsc::Receiver<Order>);

impl Console {
    pub fn open() -> Result<Self> {
        let (typed, orders) = mpsc::channel();
        let (mut signals, signalled) = (Signals::new([SIGINT, SIGTERM])?, typed.clone());
        thread::spawn(move || signals.forever().try_for_each(|_| signalled.send(Order::Quit)));
        // A capture of many hours outlives the terminal that started it.
        signal_hook::flag::register(SIGHUP, Default::default())?;
        thread::spawn(move || read_orders(&typed));
        Ok(Self(orders))
    }

    pub fn next(&self, wait: Duration) -> Option<Order> {
        self.0.recv_timeout(wait).ok()
    }
}

fn read_orders(orders: &mpsc::Sender<Order>) -> Result<()> {
    // In the background, reading a terminal then fails instead of stopping the whole process.
    SigSet::from(nix::sys::signal::SIGTTIN).thread_block()?;
    let mut line = String::new();
    while io::stdin().lock().take(MAX_LINE).read_line(&mut line)? > 0 {
        match parse(std::mem::take(&mut line).trim()) {
            Ok(order) => order.into_iter().try_for_each(|order| orders.send(order))?,
            Err(error) => log::warn!("{error:#}"),
        }
    }
    Ok(())
}

fn parse(line: &str) -> Result<Option<Order>> {
    let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    Ok(Some(match (word.to_lowercase().as_str(), rest) {
        ("", _) => return Ok(None),
        ("start", "") => Order::Start,
        ("pause", "") => Order::Pause,
        ("stop", "") => Order::Stop,
        ("filter", range) => Order::Filter(address_range(range)?),
        _ => bail!("{line:?} is none of start, pause, stop and filter START..END"),
    }))
}
