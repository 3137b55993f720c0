//! The analyses. Each has `Options`, whose `start` gives what takes part in the pass.

pub mod cache;
pub mod dma;
pub mod locks;
mod memory;
pub mod phases;
pub mod placement;
pub mod power;
mod prelude;
pub mod rows;
pub mod sharing;
pub mod tlb;

use hmtt_annotate::{Trace, Trust};

pub use self::memory::Memory;
pub(crate) use self::memory::machine_of;
use crate::pass::{Running, Setting, Stage, pass};
use crate::{Cell, Error, Findings, Grouping};

macro_rules! questions {
    ($($variant:ident => $module:ident, $title:literal;)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Question {
            $($variant($module::Options),)*
        }

        $(impl From<$module::Options> for Question {
            fn from(options: $module::Options) -> Self {
                Self::$variant(options)
            }
        })*

        impl Question {
            /// Every question, with its default options.
            pub fn defaults() -> Vec<Self> {
                vec![$(Self::$variant(Default::default())),*]
            }

            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($module),)*
                }
            }

            pub fn title(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $title,)*
                }
            }

            fn start(&self, setting: &Setting) -> Result<Box<dyn Stage>, Error> {
                Ok(match self {
                    $(Self::$variant(options) => Box::new(Running::new(options.start(setting)?)),)*
                })
            }
        }
    };
}

questions! {
    Rows => rows, "Row buffers";
    Cache => cache, "Last-level cache";
    Tlb => tlb, "Page walks";
    Locks => locks, "Locks";
    Dma => dma, "DMA";
    Power => power, "Power";
    Placement => placement, "Placement";
    Phases => phases, "Phases";
    Sharing => sharing, "Sharing";
}

/// Answers all the questions in one pass. One that the trace cannot answer does not stop the rest.
pub fn answer(
    trace: &Trace,
    questions: &[Question],
    grouping: Grouping,
) -> Result<(Vec<Result<Findings, Error>>, Trust), Error> {
    let setting = Setting::new(trace, grouping)?;
    let mut started: Vec<_> = questions.iter().map(|question| question.start(&setting)).collect();
    let mut stages: Vec<&mut dyn Stage> = Vec::new();
    for stage in started.iter_mut().flatten() {
        stages.push(stage.as_mut());
    }
    let run = pass(&setting, &mut stages)?;
    let finish = |stage: Result<Box<dyn Stage>, Error>| {
        let mut findings = stage?.finish(&run)?;
        findings.figure("counted_ns", Cell::nanos(run.counted.total()));
        findings.figure("paused_ns", Cell::nanos(run.counted.total_paused()));
        Ok(findings)
    };
    Ok((started.into_iter().map(finish).collect(), run.trust))
}
