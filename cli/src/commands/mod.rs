//! One module a command. Each has `Args`, whose comment is the command's help, and `run`.

mod analyze;
mod boot;
mod card;
mod compare;
mod completions;
mod counters;
mod doctor;
mod events;
mod export;
mod findings;
mod guest;
mod import;
mod info;
mod keys;
mod man;
mod probe;
mod receive;
mod record;
mod region;
mod report;
mod run;
mod setup;
mod source;
mod watch;
mod who;

use std::process::ExitCode;

use clap::CommandFactory;

use crate::signals;

macro_rules! commands {
    ($($(#[$attribute:meta])* $variant:ident => $module:ident $(($more:expr))?,)*) => {
        /// Shows what a program does to DRAM
        #[derive(clap::Parser)]
        #[command(name = "hmtt", version)]
        #[allow(clippy::large_enum_variant, reason = "there is one, for the life of the process")]
        pub enum Hmtt {
            $($(#[$attribute])* $variant($module::Args),)*
        }

        impl Hmtt {
            pub fn run(self) -> anyhow::Result<ExitCode> {
                signals::survive_file_size_limit()?;
                if self.ends_on_interrupt() {
                    signals::tidy_up_on_interrupt()?;
                }
                match self {
                    $(Self::$variant(args) => $module::run(args $(, $more)?),)*
                }
            }
        }
    };
}

commands! {
    Run => run,
    Record => record,
    Region => region,
    Receive => receive,
    Card => card,
    Keys => keys,
    Import => import,
    Info => info,
    Findings => findings,
    Report => report,
    Source => source,
    Analyze => analyze,
    Export => export,
    Events => events,
    Who => who,
    Watch => watch,
    Counters => counters,
    Compare => compare,
    Probe => probe,
    Doctor => doctor,
    Setup => setup,
    Completions => completions(Hmtt::command()),
    Man => man(Hmtt::command()),
    #[command(hide = true)]
    Boot => boot,
    #[command(hide = true)]
    Guest => guest,
}

impl Hmtt {
    /// The others wind a recording or a guest down, or write no file.
    fn ends_on_interrupt(&self) -> bool {
        use Hmtt::*;
        matches!(self, Import(_) | Info(_) | Report(_) | Analyze(_) | Export(_) | Events(_))
            || matches!(self, Source(_) | Who(_) | Counters(_) | Compare(_) | Keys(_) | Man(_))
            || matches!(self, Findings(_))
    }
}

#[cfg(test)]
mod tests {
    use clap::{Command, CommandFactory};

    fn undescribed(command: &Command) -> Vec<String> {
        let name = command.get_name();
        let mut found = Vec::from_iter(command.get_about().is_none().then(|| name.to_string()));
        let flags =
            command.get_arguments().filter(|it| !it.is_hide_set() && it.get_help().is_none());
        found.extend(flags.map(|flag| format!("{name} {}", flag.get_id())));
        found
            .extend(command.get_subcommands().filter(|it| !it.is_hide_set()).flat_map(undescribed));
        found
    }

    #[test]
    fn each_command_and_flag_is_described() {
        assert_eq!(undescribed(&super::Hmtt::command()), [""; 0]);
    }
}
