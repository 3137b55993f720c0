//! The `hmtt` command: arguments in, results on standard output, the rest on standard error.

mod accuracy;
mod commands;
mod detail;
mod exit;
mod findings;
mod guest;
mod hardware;
mod input;
mod lab;
mod live;
mod repeat;
mod running;
mod setting;
mod signals;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// The tree of commands and flags, which the system tests walk.
pub fn command() -> clap::Command {
    commands::Hmtt::command()
}

pub fn main() -> ExitCode {
    terminal::init_logging();
    match commands::Hmtt::parse().run() {
        Ok(status) => status,
        Err(error) if terminal::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            log::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
