//! Annotates on the calling thread, and shares the models out among the other threads.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::{mem, thread};

use hmtt_annotate::{Batch, Needs};

use super::analysis::Wants;
use super::columns::Columns;
use super::numbering::{Numbering, Optional};
use super::run::{Run, Setting};
use super::stage::{Job, Stage};
use crate::Error;

/// How many accesses and events go to the models at once.
const AT_ONCE: usize = 1 << 14;
/// How many of those may wait for a thread.
const WAITING: usize = 8;

type Worker = SyncSender<(Arc<Columns>, Vec<Job>)>;

struct Pipeline {
    /// With none, the models run on the annotating thread.
    workers: Vec<Worker>,
    /// Columns that have been handed over, the oldest first, to be filled again.
    sent: VecDeque<Arc<Columns>>,
}

impl Pipeline {
    /// Leaves `columns` empty. A model always goes to the same thread, which keeps its jobs in order.
    fn hand_over(&mut self, columns: &mut Columns, stages: &mut [&mut dyn Stage]) {
        if self.workers.is_empty() {
            stages.iter_mut().for_each(|stage| stage.job()(columns));
            return columns.clear();
        }
        let used = self.sent.pop_front_if(|sent| Arc::strong_count(sent) == 1);
        let mut spare = used.and_then(Arc::into_inner).unwrap_or_default();
        spare.clear();
        spare.ns_per_cycle = columns.ns_per_cycle;
        let full = Arc::new(mem::replace(columns, spare));
        for (number, worker) in self.workers.iter().enumerate() {
            let own = stages.iter_mut().skip(number).step_by(self.workers.len());
            // Only a panic closes the other end, and the scope passes that on.
            _ = worker.send((Arc::clone(&full), own.map(|stage| stage.job()).collect()));
        }
        self.sent.push_back(full);
    }
}

pub(crate) fn pass<'a>(
    setting: &Setting<'a>,
    stages: &mut [&mut dyn Stage],
) -> Result<Run<'a>, Error> {
    let (trace, key) = (setting.trace, setting.grouping.key());
    trace.check_keys(key)?;
    let any = |wanted: fn(Wants) -> bool| stages.iter().any(|stage| wanted(stage.wants()));
    let optional = Optional {
        objects: setting.grouping.has_objects() || any(|wants| wants.objects),
        pages: any(|wants| wants.pages),
        threads: any(|wants| wants.threads),
        stalls: any(|wants| wants.stalls) && trace.manifest().has_stalls(),
    };
    let needs = Needs {
        objects: optional.objects || key.needs().objects,
        events: any(|wants| wants.events),
        earlier: any(|wants| wants.earlier),
        stalls: optional.stalls,
        ..key.needs()
    };
    let reads_bus = any(|wants| wants.accesses);
    let mut numbering = Numbering::new(key, optional);
    if stages.is_empty() {
        return Ok(Run::new(setting, trace.trust(), numbering));
    }
    let trust = thread::scope(|scope| {
        let start_worker = |_| {
            let (worker, waiting): (Worker, _) = mpsc::sync_channel(WAITING);
            scope.spawn(move || {
                for (columns, jobs) in waiting {
                    jobs.into_iter().for_each(|job| job(&columns));
                }
            });
            worker
        };
        let workers = (0..stages.len().min(trace.threads() - 1)).map(start_worker).collect();
        let mut pipeline = Pipeline { workers, sent: VecDeque::new() };
        let mut columns = Columns { ns_per_cycle: trace.ns_per_cycle(), ..Columns::default() };
        let mut gathered = 0;
        let take = |batch: &Batch| {
            stages.iter_mut().for_each(|stage| stage.look(batch, setting, columns.len()));
            if !batch.records.is_empty() {
                numbering.append(batch, &mut columns);
            }
            gathered += batch.records.len() + batch.events.len();
            if gathered >= AT_ONCE {
                pipeline.hand_over(&mut columns, stages);
                gathered = 0;
            }
            Ok::<_, Error>(())
        };
        let trust =
            if reads_bus { trace.visit(needs, take) } else { trace.visit_events(needs, take) };
        pipeline.hand_over(&mut columns, stages);
        trust
    })?;
    Ok(Run::new(setting, trust, numbering))
}
