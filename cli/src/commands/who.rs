//! `hmtt who`

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use hmtt_annotate::{Tenure, Trace};
use hmtt_files::quantity;
use hmtt_protocol::PhysAddr;
use serde::Serialize;

use crate::input::Input;
use crate::terminal;

/// Show the owners of a physical address
#[derive(clap::Args)]
#[command(mut_arg("capture", |capture| capture.index(1)))]
pub struct Args {
    /// A physical address, such as 0x1f000
    #[arg(index = 2, value_parser = quantity::address)]
    address: u64,
    /// Only the owners at this time from the start, with the object [default: all of them]
    #[arg(long, value_name = "TIME", value_parser = quantity::duration)]
    #[arg(conflicts_with_all = ["from", "to", "shard"])]
    at: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

#[derive(Serialize)]
struct Answer {
    paddr: String,
    owners: Vec<Owner>,
    /// What the kernel used the frame for.
    kernel: Option<String>,
}

#[derive(Serialize)]
struct Owner {
    name: String,
    pid: u32,
    cgroup: Option<String>,
    vaddr: String,
    mapping: String,
    object: Option<String>,
    from_ns: Option<u64>,
    to_ns: Option<u64>,
    sure: bool,
    /// It has given up the frame, but a write-back of the line may still be its own.
    former: bool,
    /// Of the mapped file, at a moment.
    file_offset: Option<u64>,
    build_id: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (trace, address) = (args.input.open()?, PhysAddr(args.address));
    if trace.filter().regions().next().is_some() {
        log::warn!("a region selects accesses, so it does not change who owns an address");
    }
    if trace.filter().has_objects() && args.at.is_none() {
        log::warn!("--site and --object need --at: only a moment has objects");
    }
    let ownership = match args.at {
        Some(time) => trace.owners_at(address, time)?,
        None => trace.owners(address)?,
    };
    let answer = Answer {
        paddr: address.to_string(),
        owners: ownership.tenures.iter().map(|tenure| Owner::of(tenure, &trace)).collect(),
        kernel: ownership.kernel.map(|group| trace.catalogue().label(group).name),
    };
    match (args.json, &answer.owners[..], &answer.kernel) {
        (true, ..) => terminal::print_json(&answer)?,
        (_, [], Some(kind)) => terminal::print_line(&format!("{address} is in {kind}"))?,
        (_, [], None) => terminal::print_line(&format!("no known process maps {address}"))?,
        (_, owners, _) if args.at.is_some() => print_moment(owners)?,
        (_, owners, _) => print_history(owners)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Owner {
    fn of(tenure: &Tenure, trace: &Trace) -> Self {
        let catalogue = trace.catalogue();
        let process = catalogue.process(tenure.process);
        let mapping = &catalogue.mapping(tenure.mapping).name;
        let file = tenure.area.filter(|_| mapping.starts_with('/'));
        let build_id = tenure.area.and_then(|area| area.build_id);
        Self {
            name: process.name.clone(),
            pid: process.pid,
            cgroup: tenure.cgroup.map(|id| catalogue.cgroup(id).into()),
            vaddr: tenure.vaddr.to_string(),
            mapping: mapping.clone(),
            object: tenure.object.map(|object| catalogue.object_name(object)),
            from_ns: tenure.from.map(|cycle| trace.nanos(cycle)),
            to_ns: tenure.to.map(|cycle| trace.nanos(cycle)),
            sure: tenure.is_sure,
            former: tenure.is_former,
            file_offset: file.map(|area| area.offset_of(tenure.vaddr)),
            build_id: build_id.map(|id| hex::encode(catalogue.build_id(id))),
        }
    }

    fn cells(&self) -> [String; 4] {
        let remark = match (self.former, self.sure) {
            (true, _) => " (formerly)",
            (_, false) => " (perhaps)",
            _ => "",
        };
        let name = format!("{}{remark}", self.name);
        [self.pid.to_string(), name, self.vaddr.clone(), self.mapping.clone()]
    }
}

fn print_moment(owners: &[Owner]) -> io::Result<()> {
    let row = |owner: &Owner| {
        owner.cells().into_iter().chain([owner.object.clone().unwrap_or_default()]).collect()
    };
    print_owners(&["pid", "process", "address", "mapping", "object"], owners, row)
}

fn print_history(owners: &[Owner]) -> io::Result<()> {
    let seconds = |time: Option<u64>| {
        time.map_or("-".into(), |ns| format!("{}.{:09}s", ns / 1_000_000_000, ns % 1_000_000_000))
    };
    let row = |owner: &Owner| {
        [owner.from_ns, owner.to_ns].map(seconds).into_iter().chain(owner.cells()).collect()
    };
    print_owners(&["from", "to", "pid", "process", "address", "mapping"], owners, row)
}

/// With a last column for the cgroup, if any is known.
fn print_owners(
    headers: &[&str],
    owners: &[Owner],
    row: impl Fn(&Owner) -> Vec<String>,
) -> io::Result<()> {
    let (mut headers, mut rows) = (headers.to_vec(), owners.iter().map(row).collect::<Vec<_>>());
    if owners.iter().any(|owner| owner.cgroup.is_some()) {
        headers.push("cgroup");
        for (row, owner) in rows.iter_mut().zip(owners) {
            row.push(owner.cgroup.as_deref().unwrap_or("[unknown]").into());
        }
    }
    terminal::print_table(&headers, &rows)
}
