//! The pass over a `.trace` file, which is surveyed in parallel and put together in order.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hmtt_protocol::BusRecord;
use hmtt_protocol::packed::Packed;
use rayon::prelude::*;

use super::compressed;
use super::layout::Layout;
use super::place::Place;
use super::survey::{Finding, Survey, decode, survey};
use super::tag_list::TagList;
use crate::codec::BusEncoder;
use crate::error::{At, Damage, Error, Result};
use crate::frame::{BLOCK_RECORDS, Stream};
use crate::index::Block;
use crate::writer::Writer;

const CHUNK_BYTES: usize = BLOCK_RECORDS * Packed::SIZE;
/// For each thread.
const BATCH_CHUNKS: usize = 32;
/// Bounds the index of a trace that is all breaks. Further ones count as before their block.
const MAX_PIECES: usize = 16;

pub(super) struct Trace {
    pub tags: TagList,
    pub in_place: Option<InPlace>,
    pub notes: Vec<String>,
}

/// The accesses of a trace that is read where it lies.
pub(crate) struct InPlace {
    path: PathBuf,
    file: File,
    layout: Layout,
    pub blocks: Vec<Block>,
    pub lost: u64,
}

impl InPlace {
    pub fn read(
        &self,
        block: &Block,
        bytes: &mut Vec<u8>,
        records: &mut Vec<BusRecord>,
    ) -> Result<(), Damage> {
        bytes.resize(block.length as usize, 0);
        let read = self.file.read_exact_at(bytes, block.offset);
        decode(bytes.as_chunks().0, block.start, &self.layout, records);
        if read.is_ok() && records.len() == block.count as usize {
            return Ok(());
        }
        records.clear();
        let problem = read.map_or_else(|cause| cause.to_string(), |()| "it has changed".into());
        Err(Damage {
            path: self.path.clone(),
            problem: format!("cannot be read at byte {}: {problem}", block.offset),
            stream: Some(Stream::Bus),
            count: block.count.into(),
        })
    }
}

pub(super) fn read(
    path: &Path,
    layout: &Layout,
    may_stay: bool,
    writer: &Writer,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<Trace> {
    let mut opened = compressed::open(path, progress).at(path)?;
    let mut pass = Pass::new(path, layout)?;
    let in_place = if may_stay && !opened.is_compressed && path.is_file() {
        Some(pass.index()?)
    } else {
        pass.copy(&mut opened.contents, writer)?;
        None
    };
    if pass.cut_short && pass.bytes == 0 {
        return Err(Error::invalid(path, "is cut short before its first record"));
    }
    pass.tags.finish()?;
    Ok(Trace { notes: pass.notes(), tags: pass.tags, in_place })
}

struct Pass<'a> {
    path: &'a Path,
    layout: &'a Layout,
    tags: TagList,
    end: Place,
    last_sequence: Option<u8>,
    breaks: u64,
    bytes: u64,
    cut_short: bool,
}

impl<'a> Pass<'a> {
    fn new(path: &'a Path, layout: &'a Layout) -> Result<Self> {
        Ok(Self {
            path,
            layout,
            tags: TagList::new()?,
            end: Place::default(),
            last_sequence: None,
            breaks: 0,
            bytes: 0,
            cut_short: false,
        })
    }

    fn index(&mut self) -> Result<InPlace> {
        let (path, layout) = (self.path, self.layout);
        let file = File::open(path).at(path)?;
        let size = file.metadata().at(path)?.len();
        self.bytes = size;
        let mut trace =
            InPlace { path: path.into(), file, layout: *layout, blocks: Vec::new(), lost: 0 };
        let mut offsets = (0..size).step_by(CHUNK_BYTES);
        let (mut surveyed, mut lost_before) = (Vec::new(), 0);
        // Putting one batch's findings together takes one thread, so the others survey the next.
        loop {
            let batch: Vec<u64> =
                offsets.by_ref().take(BATCH_CHUNKS * rayon::current_num_threads()).collect();
            if batch.is_empty() && surveyed.is_empty() {
                return Ok(trace);
            }
            let put_together = || {
                for (offset, survey) in surveyed {
                    for piece in self.take(survey)? {
                        trace.lost += piece.lost_before;
                        lost_before += piece.lost_before;
                        if piece.places.end.access > piece.places.start.access {
                            trace.blocks.push(block(
                                &piece,
                                offset,
                                std::mem::take(&mut lost_before),
                            ));
                        }
                    }
                }
                Result::<()>::Ok(())
            };
            let (next, taken) =
                rayon::join(|| survey_chunks(&trace.file, size, &batch, layout), put_together);
            taken?;
            surveyed = next.at(path)?;
        }
    }

    fn copy(&mut self, contents: &mut dyn Read, writer: &Writer) -> Result<()> {
        let (layout, batch_bytes) = (self.layout, CHUNK_BYTES * 4 * rayon::current_num_threads());
        let (mut bytes, mut coders) = (Vec::new(), Vec::<(Vec<BusRecord>, BusEncoder)>::new());
        while !self.cut_short && self.bytes.is_multiple_of(batch_bytes as u64) {
            bytes.clear();
            self.cut_short =
                compressed::read_some(contents, batch_bytes, &mut bytes).at(self.path)?;
            if bytes.is_empty() {
                break;
            }
            self.bytes += bytes.len() as u64;
            let chunks: Vec<_> = bytes.as_chunks().0.chunks(BLOCK_RECORDS).collect();
            let surveys: Vec<_> = chunks.par_iter().map(|chunk| survey(chunk, layout)).collect();
            let mut pieces = Vec::new();
            for (survey, chunk) in surveys.into_iter().zip(chunks) {
                pieces.extend(self.take(survey)?.into_iter().map(|piece| (chunk, piece)));
            }
            coders.resize_with(coders.len().max(pieces.len()), Default::default);
            pieces.par_iter().zip(&mut coders).for_each(|((chunk, piece), (records, encoder))| {
                decode(&chunk[piece.records.clone()], piece.places.start.cycle, layout, records);
                encoder.encode(records);
            });
            let mut bus = writer.bus();
            for ((_, piece), (_, encoder)) in pieces.iter().zip(&coders) {
                bus.lose(piece.lost_before)?;
                bus.append(encoder)?;
            }
        }
        Ok(())
    }

    /// Places the next chunk's findings in the whole trace, and cuts the chunk at its breaks.
    fn take(&mut self, survey: Survey) -> Result<Vec<Piece>> {
        let start = self.end;
        let placed =
            |at: Place| Place { access: start.access + at.access, cycle: start.cycle + at.cycle };
        self.end = placed(survey.end);
        let jump = self.last_sequence.zip(survey.sequences);
        let lost = jump.map_or(0, |(last, [first, _])| first.wrapping_sub(last).wrapping_sub(1));
        let leading = (lost > 0).then_some((Place::default(), Finding::Break { lost, record: 0 }));
        self.last_sequence = survey.sequences.map(|[_, last]| last);

        let mut pieces = Vec::new();
        let mut piece =
            Piece { records: 0..survey.records, places: start..self.end, lost_before: 0 };
        for (place, finding) in leading.into_iter().chain(survey.findings) {
            let place = placed(place);
            match finding {
                Finding::Tag(tag) => self.tags.push(tag, place)?,
                Finding::Break { lost, record } => {
                    self.breaks += 1;
                    self.tags.break_at(place);
                    if pieces.len() < MAX_PIECES {
                        pieces.push(piece.take_front(record, place));
                    }
                    piece.lost_before += u64::from(lost);
                }
            }
        }
        pieces.push(piece);
        Ok(pieces)
    }

    fn notes(&self) -> Vec<String> {
        let partial = self.bytes % Packed::SIZE as u64;
        let notes = [
            (self.breaks > 0).then(|| {
                format!(
                    "The trace's sequence numbers jump in {} places, where records were lost or \
                     traces spliced. Each loss is known only modulo 256.",
                    self.breaks
                )
            }),
            self.cut_short.then(|| "The compressed trace is cut short; its end is missing.".into()),
            (partial > 0)
                .then(|| format!("The trace ends in a partial record ({partial} of 6 bytes).")),
        ];
        notes.into_iter().flatten().collect()
    }
}

/// Surveys the chunks at `offsets` of a file that has `size` bytes.
fn survey_chunks(
    file: &File,
    size: u64,
    offsets: &[u64],
    layout: &Layout,
) -> io::Result<Vec<(u64, Survey)>> {
    let survey_at = |bytes: &mut Vec<u8>, &offset: &u64| {
        bytes.resize(CHUNK_BYTES.min((size - offset) as usize), 0);
        file.read_exact_at(bytes, offset)?;
        Ok((offset, survey(bytes.as_chunks().0, layout)))
    };
    offsets.par_iter().with_min_len(8).map_init(Vec::new, survey_at).collect()
}

/// Consecutive records of a chunk that become one block.
struct Piece {
    records: Range<usize>,
    places: Range<Place>,
    lost_before: u64,
}

impl Piece {
    fn take_front(&mut self, record: usize, place: Place) -> Self {
        Self {
            records: std::mem::replace(&mut self.records.start, record)..record,
            places: std::mem::replace(&mut self.places.start, place)..place,
            lost_before: std::mem::take(&mut self.lost_before),
        }
    }
}

fn block(piece: &Piece, chunk_offset: u64, lost_before: u64) -> Block {
    let (start, end) = (piece.places.start, piece.places.end);
    Block {
        first: start.access,
        count: (end.access - start.access) as u32,
        lost_before,
        start: start.cycle,
        end: end.cycle,
        segment: 0,
        offset: chunk_offset + (piece.records.start * Packed::SIZE) as u64,
        length: (piece.records.len() * Packed::SIZE) as u32,
    }
}
