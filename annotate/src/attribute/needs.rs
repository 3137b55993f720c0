//! What a consumer asks of a pass, and the details that must be read for that.

use hmtt_capture::{CardKind, Detail, Manifest};

/// What a pass needs beyond process, address, mapping, thread, region and function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Fill in [`Batch::objects`](crate::Batch), and keep objects in the view.
    pub objects: bool,
    /// Hand out the events too.
    pub events: bool,
    /// Begin at the start of the trace, and hand out what precedes the time range as not selected.
    /// For models, which must see it.
    pub earlier: bool,
    /// Read all that the capture has for [`Batch::details`](crate::Batch::details).
    pub details: bool,
    /// Of those, the instructions: for rows by line and by symbol, and for better actors.
    pub code: bool,
    /// All that rows by field take, apart from `objects`.
    pub fields: bool,
    /// Of the details, the bytes used and what samples have measured.
    pub measures: bool,
    /// Of the details, the stalls and the kinds.
    pub stalls: bool,
    /// Show each batch's records first, and find their owners only on request: see
    /// [`Preview`](crate::Preview).
    pub previews: bool,
}

impl Needs {
    pub const OBJECTS: Self = Self {
        objects: true,
        events: false,
        earlier: false,
        details: false,
        code: false,
        fields: false,
        measures: false,
        stalls: false,
        previews: false,
    };
    pub const OBJECTS_AND_EVENTS: Self = Self { events: true, ..Self::OBJECTS };

    /// With one CPU it says nothing which made an access.
    pub(crate) fn wanted(self, manifest: &Manifest, has_several_cpus: bool) -> Vec<Detail> {
        let is_wanted = |detail: &Detail| match detail {
            Detail::Cpu => has_several_cpus && manifest.card != CardKind::Samples,
            Detail::SampledSpace
            | Detail::SampledThread
            | Detail::SampledAddress
            | Detail::StoredAfter => true,
            Detail::Byte => self.objects,
            Detail::Code | Detail::Instruction | Detail::InKernel => self.code || self.fields,
            Detail::Kind => self.code || self.fields || self.stalls,
            Detail::Stall => self.measures || self.stalls,
            Detail::BytesUsed | Detail::Latency | Detail::Weight | Detail::Level => self.measures,
        };
        manifest.details.iter().copied().filter(|it| self.details || is_wanted(it)).collect()
    }
}
