//! Pairs the API's sends with their receives, across any number of captures.

use std::collections::BTreeMap;

use itertools::Itertools;
use rangemap::RangeSet;

use super::clocks::Clocks;
use super::party::{Edge, End, Party};
use crate::questions::prelude::*;

/// A send or a receive waits for its other half during at least this many further messages.
const REMEMBERED: usize = 250_000;

type Key<'a> = (&'a str, u64);

#[derive(Clone, Copy)]
struct Half {
    end: End,
    /// Nanoseconds since 1970, by its own machine's clock.
    time: i64,
    bytes: u64,
    selected: bool,
}

#[derive(Default)]
struct Message {
    send: Option<Half>,
    /// Who received that send last.
    receiver: Option<End>,
    /// Receives that came before their send, as they do when clocks differ.
    early: Vec<Half>,
}

#[derive(Default)]
struct Link {
    count: u64,
    bytes: u64,
    /// Sums of the times of sending, and of the delays by the two clocks.
    times: i128,
    delays: i128,
}

#[derive(Default)]
pub(super) struct Messages<'a> {
    /// The newer and the older generation.
    waiting: [FxHashMap<Key<'a>, Message>; 2],
    links: BTreeMap<([End; 2], &'a str), Link>,
    pub clocks: Clocks,
    /// The selected sends and receives, in all and with their other half.
    seen: [u64; 2],
    paired: [u64; 2],
}

impl<'a> Messages<'a> {
    /// Each trace comes with the numbers of its selected sends and receives.
    pub fn pair(
        traces: impl Iterator<Item = (&'a Trace, &'a RangeSet<u64>)>,
    ) -> Result<Self, Error> {
        let time = |half: &Result<(bool, Key, Half), Error>| {
            half.as_ref().map_or(i64::MIN, |half| half.2.time)
        };
        let streams =
            traces.enumerate().map(|(machine, (trace, selected))| halves(machine, trace, selected));
        let mut messages = Self::default();
        for half in streams.kmerge_by(|a, b| time(a) < time(b)) {
            let (is_send, key, half) = half?;
            messages.add(is_send, key, half);
        }
        Ok(messages)
    }

    fn add(&mut self, is_send: bool, key: Key<'a>, half: Half) {
        self.seen[usize::from(!is_send)] += u64::from(half.selected);
        let mut message =
            self.waiting.iter_mut().find_map(|waiting| waiting.remove(&key)).unwrap_or_default();
        if is_send {
            (message.send, message.receiver) = (Some(half), None);
            for receive in std::mem::take(&mut message.early) {
                self.link(key.0, &mut message, half, receive);
            }
        } else {
            // Several may receive one message, but one that receives it again got a later one.
            match message.send.filter(|_| message.receiver != Some(half.end)) {
                Some(send) => self.link(key.0, &mut message, send, half),
                None if message.early.len() < REMEMBERED => message.early.push(half),
                None => {}
            }
        }
        self.waiting[0].insert(key, message);
        if self.waiting[0].len() >= REMEMBERED {
            self.waiting.swap(0, 1);
            self.waiting[0].clear();
        }
    }

    fn link(&mut self, channel: &'a str, message: &mut Message, send: Half, receive: Half) {
        self.paired[0] +=
            u64::from(message.receiver.replace(receive.end).is_none() && send.selected);
        self.paired[1] += u64::from(receive.selected);
        let delay = receive.time.saturating_sub(send.time);
        self.clocks.add((send.end.0, send.time), (receive.end.0, receive.time));
        if send.selected || receive.selected {
            let link = self.links.entry(([send.end, receive.end], channel)).or_default();
            link.count += 1;
            link.bytes = link.bytes.saturating_add(receive.bytes);
            link.times += i128::from(send.time);
            link.delays += i128::from(delay);
        }
    }

    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        self.links.iter().map(|(&(ends, channel), link)| {
            let (count, delay) = (link.count, link.delays as f64 / link.count as f64);
            let sent = (link.times / i128::from(count)) as i64;
            let offset = self
                .clocks
                .between((ends[0].0, sent), (ends[1].0, sent.saturating_add(delay as i64)));
            let latency = offset.map(|offset| (delay - offset.ahead, offset.error));
            Edge {
                ends,
                kind: "message",
                channel: Some(channel.into()),
                count,
                bytes: Some(link.bytes),
                latency,
            }
        })
    }

    pub fn report_unmatched(&self, findings: &mut Findings) {
        let [sends, receives] = [0, 1].map(|kind| self.seen[kind] - self.paired[kind]);
        findings.figure("messages", self.links.values().map(|link| link.count).sum::<u64>());
        findings.figure("unmatched_sends", sends);
        findings.figure("unmatched_receives", receives);
        if sends + receives > 0 {
            findings.note(format!(
                "{sends} sends and {receives} receives have no other half; if that is on another \
                 machine, name its capture too."
            ));
        }
    }
}

fn halves<'a>(
    machine: usize,
    trace: &'a Trace,
    selected: &'a RangeSet<u64>,
) -> impl Iterator<Item = Result<(bool, Key<'a>, Half), Error>> {
    let catalogue = trace.catalogue();
    let offset = catalogue.session().map_or(0, |session| session.unix_offset_ns);
    let mut numbers = 0..;
    let events = trace.earlier_events().chain(trace.events()).map(|placed| Ok(placed?));
    events.filter_map_ok(move |placed| {
        if placed.process.is_some_and(|id| catalogue.process(id).tracer) {
            return None;
        }
        let (is_send, channel, message, bytes) = match placed.event.body {
            Body::Program(ProgramEvent::Send { channel, message, bytes }) => {
                (true, channel, message, bytes)
            }
            Body::Program(ProgramEvent::Receive { channel, message, bytes }) => {
                (false, channel, message, bytes)
            }
            _ => return None,
        };
        let time = offset.saturating_add_unsigned(placed.event.time.0);
        let half = Half {
            end: (machine, Party::of(&placed)),
            time,
            bytes,
            selected: selected.contains(&numbers.next()?),
        };
        Some((is_send, (catalogue.name(channel), message), half))
    })
}
