//! The fields of Perfetto's `perfetto_trace.proto` that we write, under its names and numbers.

use prost::{Enumeration, Message};

/// The number of the field `packet` of `Trace`, which is the whole file.
pub const PACKET_FIELD: u32 = 1;

#[derive(Message)]
pub struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "60")]
    pub track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(string, optional, tag = "2")]
    pub name: Option<String>,
    #[prost(message, optional, tag = "3")]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, optional, tag = "5")]
    pub parent_uuid: Option<u64>,
    #[prost(message, optional, tag = "8")]
    pub counter: Option<CounterDescriptor>,
}

#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(int32, required, tag = "1")]
    pub pid: i32,
    #[prost(string, optional, tag = "6")]
    pub process_name: Option<String>,
}

#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(int32, required, tag = "1")]
    pub pid: i32,
    #[prost(int64, required, tag = "2")]
    pub tid: i64,
    #[prost(string, optional, tag = "5")]
    pub thread_name: Option<String>,
}

#[derive(Message)]
pub struct CounterDescriptor {
    #[prost(string, tag = "6")]
    pub unit_name: String,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    pub debug_annotations: Vec<DebugAnnotation>,
    #[prost(enumeration = "EventType", tag = "9")]
    pub r#type: i32,
    #[prost(uint64, tag = "11")]
    pub track_uuid: u64,
    #[prost(string, optional, tag = "23")]
    pub name: Option<String>,
    #[prost(double, optional, tag = "44")]
    pub double_counter_value: Option<f64>,
    #[prost(fixed64, optional, tag = "47")]
    pub flow_ids: Option<u64>,
    #[prost(fixed64, optional, tag = "48")]
    pub terminating_flow_ids: Option<u64>,
}

#[derive(Clone, Copy, Debug, Enumeration)]
pub enum EventType {
    Unspecified = 0,
    SliceBegin = 1,
    SliceEnd = 2,
    Instant = 3,
    Counter = 4,
}

#[derive(Message)]
pub struct DebugAnnotation {
    #[prost(uint64, optional, tag = "3")]
    pub uint_value: Option<u64>,
    #[prost(string, optional, tag = "6")]
    pub string_value: Option<String>,
    #[prost(uint64, optional, tag = "7")]
    pub pointer_value: Option<u64>,
    #[prost(string, tag = "10")]
    pub name: String,
}

impl TrackEvent {
    fn new(kind: EventType, name: Option<&str>) -> Self {
        Self { r#type: kind.into(), name: name.map(str::to_owned), ..Self::default() }
    }

    pub fn begin(name: &str) -> Self {
        Self::new(EventType::SliceBegin, Some(name))
    }

    pub fn end() -> Self {
        Self::new(EventType::SliceEnd, None)
    }

    pub fn instant(name: &str) -> Self {
        Self::new(EventType::Instant, Some(name))
    }

    pub fn counter(value: f64) -> Self {
        Self { double_counter_value: Some(value), ..Self::new(EventType::Counter, None) }
    }

    pub fn number(self, name: &str, value: u64) -> Self {
        self.with(name, DebugAnnotation { uint_value: Some(value), ..DebugAnnotation::default() })
    }

    pub fn address(self, name: &str, value: u64) -> Self {
        self.with(
            name,
            DebugAnnotation { pointer_value: Some(value), ..DebugAnnotation::default() },
        )
    }

    pub fn text(self, name: &str, value: String) -> Self {
        self.with(name, DebugAnnotation { string_value: Some(value), ..DebugAnnotation::default() })
    }

    pub fn thread(self, name: &str, tid: Option<u32>) -> Self {
        match tid {
            Some(tid) => self.number(name, tid.into()),
            None => self,
        }
    }

    fn with(mut self, name: &str, value: DebugAnnotation) -> Self {
        self.debug_annotations.push(DebugAnnotation { name: name.into(), ..value });
        self
    }
}
