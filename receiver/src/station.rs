//! A running receiver: it follows orders, and decides when the capture is over and if it is whole.

use std::net::TcpListener;
use std::ops::Range;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use hmtt_capture::{CardKind, Manifest};
use hmtt_card::{Config, Overruns, Registers, Ring};
use hmtt_link::ReceiverKeys;
use hmtt_protocol::event::CardRequest;

use crate::{Daemon, Error, Listener, Progress, Receiver, Result};

const TICK: Duration = Duration::from_millis(10);
/// How long a card that was told to stop may give nothing before it counts as stuck.
const CARD_PATIENCE: Duration = Duration::from_secs(30);
/// For the events that belong with the card's last records.
const LAST_EVENTS: Duration = Duration::from_secs(1);

/// What the operator asks of a running receiver.
pub enum Order {
    Start,
    Pause,
    Stop,
    Filter(Range<u64>),
    Quit,
}

/// Waits so long for the operator's next order.
pub type Orders<'a> = &'a dyn Fn(Duration) -> Option<Order>;

/// What became of a capture.
pub struct Closed {
    pub totals: Progress,
    pub is_finished: bool,
    /// Whether it ended because the daemon stayed away for too long.
    pub gave_up: bool,
}

struct RunningCard {
    config: Config,
    registers: Registers,
    overruns: Overruns,
}

impl RunningCard {
    fn configure(
        config: Config,
        registers: Registers,
        ring: Ring,
        receiver: &mut Receiver,
    ) -> Result<Self> {
        let card = Self { config, registers, overruns: ring.overruns() };
        if card.config.is_filtered() {
            card.note_filter(receiver)?;
        }
        receiver.attach(Box::new(ring));
        card.registers.configure(&card.config);
        Ok(card)
    }

    fn note_filter(&self, receiver: &Receiver) -> Result<()> {
        let Config { filter_start: start, filter_end: end, .. } = self.config;
        let records = receiver.progress().records;
        let text = format!(
            "After {records} records the card's filter was set to {start:#x}..{end:#x}; \
             it passes no access and no marker outside that."
        );
        note(receiver, text)
    }
}

/// However the receiver ends, the card must not go on writing.
impl Drop for RunningCard {
    fn drop(&mut self) {
        self.registers.stop();
    }
}

pub struct Station {
    receiver: Receiver,
    listener: Listener,
    card: Option<RunningCard>,
}

impl Station {
    /// Creates the capture, sets the card up if there is one, and listens for the daemon. Unless
    /// `paused`, the daemon is to start the card when it connects.
    pub fn start(
        output: &Path,
        card: Option<Config>,
        socket: TcpListener,
        keys: ReceiverKeys,
        paused: bool,
    ) -> Result<Self> {
        let (receiver, card) = match card {
            Some(config) => {
                let (registers, ring) = (Registers::open(&config)?, Ring::open(&config)?);
                let Config { cycle_ns, share_seen, .. } = config;
                let manifest = Manifest { cycle_ns, share_seen, ..Manifest::new(CardKind::Real) };
                let mut receiver = Receiver::create(output, manifest)?;
                let card = RunningCard::configure(config, registers, ring, &mut receiver)?;
                (receiver, Some(card))
            }
            None => (Receiver::create(output, Manifest::new(CardKind::None))?, None),
        };
        let first_request = (card.is_some() && !paused).then_some(CardRequest::Start);
        let listener =
            Listener::start(socket, keys, &receiver, first_request).map_err(Error::Listen)?;
        Ok(Self { receiver, listener, card })
    }

    /// `patience` is for a daemon whose link is down. `show` is called often, and dropped before
    /// the capture is closed.
    pub fn run(
        mut self,
        next_order: Orders,
        mut show: impl FnMut(Progress, Daemon),
        patience: Duration,
    ) -> Result<Closed> {
        let gave_up = loop {
            self.receiver.check()?;
            let daemon = self.listener.daemon();
            show(self.receiver.progress(), daemon);
            match daemon {
                Daemon::Done => break false,
                // It may have missed the last answer, and would then ask again.
                Daemon::Leaving(time) if time > patience.min(hmtt_link::TIMEOUT) => break false,
                Daemon::Away(time) if time > patience => break true,
                Daemon::Awaited if self.card.is_some() && !self.receiver.is_draining() => {
                    break false;
                }
                _ => {}
            }
            match next_order(TICK) {
                Some(Order::Quit) => break false,
                Some(order) => self.obey(order)?,
                None => {}
            }
        };
        let card_ended = self.stop_card(next_order)?;
        drop(show);
        self.close(card_ended, gave_up)
    }

    fn obey(&mut self, order: Order) -> Result<()> {
        match (order, &mut self.card) {
            (Order::Start, Some(_)) => self.ask_card(CardRequest::Start),
            (Order::Pause, Some(_)) => self.ask_card(CardRequest::Pause),
            (Order::Stop, Some(card)) => card.registers.stop(),
            (Order::Filter(range), Some(card)) => {
                card.config = card.config.clone().filtered(Some(range));
                card.registers.set_filter(&card.config);
                card.note_filter(&self.receiver)?;
            }
            _ => log::warn!("there is no card; see --card"),
        }
        Ok(())
    }

    fn ask_card(&self, request: CardRequest) {
        self.listener.ask_card(request);
        if self.listener.daemon() != Daemon::Connected {
            log::warn!("only the machine under test can do that; its daemon will, once connected");
        }
    }

    /// Says whether the card gave all its records. A signal ends the wait for them.
    fn stop_card(&mut self, next_order: Orders) -> Result<bool> {
        let Some(card) = self.card.take() else { return Ok(true) };
        let overruns = card.overruns.clone();
        drop(card);
        let mut last = (Instant::now(), self.receiver.progress());
        while self.receiver.is_draining() && last.0.elapsed() < CARD_PATIENCE {
            if matches!(next_order(TICK), Some(Order::Quit)) {
                break;
            }
            let progress = self.receiver.progress();
            if progress.records > last.1.records {
                last = (Instant::now(), progress);
            }
        }
        if overruns.count() > 0 {
            let text = format!(
                "Times that the card overtook the receiver: {}. The bus time that each loss took \
                 is missing, and its size is a lower bound if the receiver was not running at all.",
                overruns.count()
            );
            note(&self.receiver, text)?;
        }
        Ok(!self.receiver.is_draining())
    }

    fn close(self, card_ended: bool, gave_up: bool) -> Result<Closed> {
        let Self { receiver, listener, .. } = self;
        if listener.daemon() == Daemon::Connected {
            thread::sleep(LAST_EVENTS);
        }
        let daemon = listener.close();
        let daemon_ended = matches!(daemon, Daemon::Done | Daemon::Awaited);
        let notes = [
            (!card_ended, "The card did not end its trace, so its last records are missing."),
            (!daemon_ended, "The daemon did not end its run, so its last events are missing."),
            (daemon == Daemon::Awaited, "No daemon connected, so no access has an owner."),
        ];
        for (_, text) in notes.into_iter().filter(|(applies, _)| *applies) {
            note(&receiver, text.into())?;
        }
        let is_finished = card_ended && daemon_ended;
        let totals = if is_finished { receiver.finish() } else { receiver.abandon() }?;
        Ok(Closed { totals, is_finished, gave_up })
    }
}

fn note(receiver: &Receiver, text: String) -> Result<()> {
    log::warn!("{text}");
    receiver.amend(|manifest| manifest.notes.push(text))
}
