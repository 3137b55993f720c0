//! `hmtt analyze`

mod questions;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgMatches, Command, FromArgMatches, Subcommand};
use hmtt_analysis::{Extent, Findings, Grouping, Question, UnsureShare};
use hmtt_annotate::{Key, Keys, Trust};
use serde::Serialize;

use self::questions::Asked;
use crate::input::{self, Input};
use crate::terminal::{self, print_line};

pub struct Args {
    question: Question,
    common: Common,
    others: Vec<PathBuf>,
}

#[derive(clap::Args)]
struct Common {
    /// process, cgroup, thread, mapping, object, site, region, function, page, source, line, symbol or
    /// field; or a list, such as site,line [default: site; object with --json]
    #[arg(long, value_name = "KEY")]
    by: Option<Keys>,
    /// Print every figure and table as JSON
    #[arg(long)]
    json: bool,
    /// How many rows of each ranking to print; 0 for all
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,
    #[command(flatten)]
    input: Input,
}

#[derive(clap::Args)]
struct Others {
    /// Captures from other machines
    #[arg(value_name = "CAPTURE", help_heading = None)]
    others: Vec<PathBuf>,
}

// By hand, because each question gets the common arguments added.
impl clap::Args for Args {
    fn augment_args(command: Command) -> Command {
        Asked::augment_subcommands(command)
            .mut_subcommands(Common::augment_args)
            .mut_subcommand("sharing", Others::augment_args)
            .about("Answer one question: rows, cache, TLB, locks, DMA, power, placement, phases or sharing")
            .subcommand_required(true)
            .arg_required_else_help(true)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let question = Asked::from_arg_matches(matches)?.into();
        let (_, matches) = matches.subcommand().expect("a question was just found");
        let others = match question {
            Question::Sharing(_) => Others::from_arg_matches(matches)?.others,
            _ => Vec::new(),
        };
        Ok(Self { question, common: Common::from_arg_matches(matches)?, others })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

#[derive(Serialize)]
struct Output<'a> {
    #[serde(flatten)]
    findings: &'a Findings,
    trust: &'a Trust,
    /// That of each further capture.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    other_trust: &'a [Trust],
}

pub fn run(Args { question, common, others }: Args) -> anyhow::Result<ExitCode> {
    let grouping = match (common.json, common.by) {
        (true, None) => Grouping::Objects,
        (true, Some(key)) => Grouping::ByAndObjects(key),
        (false, key) => Grouping::By(key.unwrap_or(Key::Site.into())),
    };
    let (findings, trusts) = if others.is_empty() {
        let trace = common.input.open()?;
        let _spinner = terminal::progress("Analysing", None);
        let (mut answers, trust) = hmtt_analysis::answer(&trace, &[question], grouping)?;
        (answers.remove(0)?, vec![trust])
    } else {
        let open =
            |path: &PathBuf| Ok((path.display().to_string(), common.input.selection.open(path)?));
        let captures = [&common.input.capture].into_iter().chain(&others).map(open);
        let captures = captures.collect::<anyhow::Result<Vec<_>>>()?;
        let _spinner = terminal::progress("Analysing", None);
        hmtt_analysis::sharing_across(&captures, grouping)?
    };
    if common.json {
        terminal::print_json(&Output {
            findings: &findings,
            trust: &trusts[0],
            other_trust: &trusts[1..],
        })?;
    } else {
        print(&findings, common.top)?;
        trusts.iter().try_for_each(|trust| match trust.accesses {
            0 => {
                input::left_out(trust).as_deref().map_or(Ok(()), print_line)?;
                input::print_completeness(trust)
            }
            _ => input::print_trust(trust),
        })?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print(findings: &Findings, top: usize) -> io::Result<()> {
    findings.summary.iter().try_for_each(|sentence| print_line(sentence))?;
    for table in &findings.tables {
        let shown = match table.extent {
            Extent::Detail => 0,
            Extent::Top if top > 0 => top.min(table.rows.len()),
            Extent::Top | Extent::Whole => table.rows.len(),
        };
        if shown == 0 {
            continue;
        }
        print_line("")?;
        print_line(&match table.rows.len() {
            all if all > shown => format!("{} (first {shown} of {all})", table.title),
            _ => table.title.clone(),
        })?;
        let rows =
            table.rows[..shown].iter().map(|row| row.iter().map(ToString::to_string).collect());
        let headers = table.headers();
        let headers: Vec<&str> = headers.iter().map(String::as_str).collect();
        terminal::print_table(&headers, &rows.collect::<Vec<_>>())?;
    }
    print_line("")?;
    findings.notes.iter().try_for_each(|sentence| print_line(sentence))?;
    match findings.unsure {
        Some(UnsureShare { key, part, whole: whole @ 1.. }) => {
            input::print_unsure(key, part, whole)
        }
        _ => Ok(()),
    }
}
